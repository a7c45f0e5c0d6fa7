"""`testing.writable`. tests/decoding/test_walks.py compares it with a real tokenizer's masks."""

import subprocess
import sys

import pytest

from asyncsdk import Choice, ConfigError, EngineError, Grammar, Regex, SchemaError
from asyncsdk.testing import writable
from tests.hard_types import Lamp, Span, Story
from tests.models import BACKENDS

each_backend = pytest.mark.parametrize("backend", ["auto", *BACKENDS])


@each_backend
def test_only_the_whole_text_in_the_fixed_layout_is_writable(backend):
    assert writable(Lamp, '{"lit": true, "dimmed": false}', backend) is True
    for text in (
        "",
        '{"lit": true, "dimmed": false',
        '{"lit": true, "dimmed": false}\n',
        '{"lit":true,"dimmed":false}',
        '{"dimmed": false, "lit": true}',
        '{"lit": 1, "dimmed": false}',
    ):
        assert writable(Lamp, text, backend) is False, text


@each_backend
def test_non_ascii_text(backend):
    assert writable(Story, '{"story": "Dégagé, 雨 🌩", "happy": true}', backend)
    assert writable(Choice(["né", "nè"]), "nè", backend)
    assert not writable(Choice(["né", "nè"]), "nê", backend)
    assert not writable(Choice(["né", "nè"]), "n", backend)


@each_backend
def test_an_answer_does_not_depend_on_earlier_texts(backend):
    schema = {"type": "string", "pattern": "^[^x]+$"}
    for text in ('"a"', '"é"', '"雨"'):
        assert writable(schema, text, backend), text
    assert not writable(schema, '"éx"', backend)


@each_backend
def test_the_limits_on_runs_count(backend):
    assert writable(list[int], f"[{'7' * 200}]", backend)
    assert writable(list[float], f"[0.{'7' * 32}]", backend)
    assert not writable(list[float], f"[0.{'7' * 33}]", backend)
    assert writable(Regex("a *b"), f"a{' ' * 64}b", backend)
    assert not writable(Regex("a *b"), f"a{' ' * 65}b", backend)


@each_backend
def test_json_stays_on_one_line(backend):
    schema = {"type": "string", "maxLength": 9}
    assert writable(schema, '"a b"', backend)
    assert not writable(schema, '"a\tb"', backend)
    assert writable(Regex("a\nb"), "a\nb", backend)


@each_backend
def test_an_empty_text_is_writable_where_the_constraint_allows_it(backend):
    assert writable(Regex("a*"), "", backend)


def test_the_stop_token_cannot_be_spelt():
    assert not writable(Regex("a"), "a<eos>")
    assert writable(Regex("a.*b"), "a<eos>b")


def test_a_text_that_breaks_only_a_validator_is_writable():
    assert writable(Span, '{"low": 3, "high": 1}')


def test_a_refused_schema_is_an_error():
    grammar = Grammar('root ::= "(" root ")" | "x"')
    assert writable(grammar, "((x))")
    with pytest.raises(SchemaError, match="outlines cannot enforce a grammar"):
        writable(grammar, "((x))", "outlines")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((None, "a"), "needs a schema"),
        ((Lamp, {"lit": True}), "as a string"),
        ((str, '"\ud800"'), "not valid Unicode"),
        ((Lamp, "{}", "guidance"), "backend"),
        ((Lamp, "{}", None), "backend"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ConfigError, match=message):
        writable(*arguments)


def test_a_backends_failure_is_not_taken_for_a_refusal(monkeypatch):
    def fail(matcher, mask):
        raise RuntimeError("out of fuel")

    monkeypatch.setattr("asyncsdk.decoding.backends.llguidance.LlguidanceMatcher.fill", fail)
    with pytest.raises(EngineError, match="out of fuel"):
        writable(Regex("a"), "a")


def test_backends_load_on_first_use_and_a_missing_one_is_named():
    script = """
import sys
from asyncsdk import ConfigError
from asyncsdk.testing import writable
heavy = {"numpy", "llguidance", "jsonschema", "lark"} & sys.modules.keys()
assert not heavy, heavy
for library, backend in (("llguidance", "auto"), ("outlines_core", "outlines")):
    sys.modules[library] = None
    try:
        writable(int, "1", backend)
    except ConfigError as error:
        assert library in str(error) and "asyncsdk[cpu]" in str(error), error
    else:
        raise AssertionError(backend)
    del sys.modules[library]
assert writable(int, "1")
assert not {"vllm", "torch", "transformers"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)
