import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from asyncsdk import EngineStartError, LoRA, __version__
from asyncsdk.cli import arguments
from asyncsdk.cli.flags import ModelFlags

ROOT = Path(__file__).parents[2]
TAGS = {"type": "array", "items": {"type": "string"}, "uniqueItems": True}


@pytest.fixture(autouse=True)
def files(cli):
    Path("tags.json").write_text(json.dumps(TAGS), encoding="utf-16")
    Path("sum.lark").write_text('start: "1" ("+" "1")*')
    Path("own_types.py").write_text("Numbers = list[int]")


@pytest.mark.parametrize(
    ("flags", "good"),
    [
        (("--schema", "tags.json"), '["a", "b"]'),
        (("--schema", "own_types:Numbers"), "[1, 2]"),
        (("--regex", "[0-9]+"), "42"),
        (("--choice", "yes", "--choice", "no"), "no"),
        (("--grammar", "sum.lark"), "1+1"),
    ],
)
def test_generate_holds_the_answer_to_its_constraint(cli, flags, good):
    run = cli("generate", "Hi", *flags, replies=[good])
    assert (run.code, run.out, run.err) == (0, f"{good}\n", "")
    run = cli("generate", "Hi", *flags, replies=["neither"])
    assert run.code == 1
    assert "not valid" in run.err


def test_generate_reads_standard_input_and_says_when_it_was_cut_off(cli):
    run = cli("generate", "-", "--max-tokens", "1", stdin="Olá mundo".encode())
    assert (run.code, run.out) == (1, "Olá \n")
    assert "cut off" in run.err


def test_flags_reach_the_request_and_the_engine(cli):
    Path("tuned").mkdir()
    Path("tuned/adapter_config.json").write_text('{"r": 24}')
    flags = "--raw --temperature 0 -O seed=7 -O stop=1 --lora tuned -e max-model-len=64"
    run = cli("generate", "Hi", *flags.split())
    assert run.arguments == {"max_model_len": 64, "enable_lora": True, "max_lora_rank": 32}
    expected = {"raw": True, "temperature": 0, "seed": 7, "stop": "1", "lora": LoRA("tuned")}
    assert expected.items() <= run.engine.requests[0].options.items()


def test_url_and_key_reach_the_remote_client(monkeypatch):
    monkeypatch.setattr(arguments.Client, "remote", lambda *given: given, raising=False)
    url = "http://127.0.0.1:1/v1"
    assert arguments.client_from(ModelFlags(url=url, api_key="key"), {}) == (url, None, "key")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--regex a --choice b", "cannot go together"),
        ("--regex (", "pattern"),
        ("--schema nope.json", "cannot be read"),
        ("--schema sum.lark", "is not JSON"),
        ("--schema own_types:Nope", "cannot be loaded"),
        ("-O temprature=0", "Did you mean 'temperature'"),
        ("-O seed", "NAME=VALUE"),
        ("-O temperature=1 --temperature 0", "twice"),
        ("-O stop=a --regex a", "cannot go with a schema"),
        ("-e max_model_length=9", "Did you mean 'max_model_len'"),
        ("--api-key k", "needs --url"),
    ],
)
def test_mistakes_are_reported_before_the_model_loads(cli, flags, cause):
    run = cli("generate", "Hi", *flags.split())
    assert (run.code, run.started, run.out) == (2, False, "")
    assert cause in run.err


def test_an_empty_prompt_is_refused_before_the_model_loads(cli):
    run = cli("generate", " ")
    assert (run.code, run.started, run.err) == (1, False, "Error: The prompt is empty.\n")


def test_a_flag_with_no_effect_gets_a_plain_notice(cli):
    run = cli("generate", "Hi", "--backend", "xgrammar")
    assert (run.code, run.err) == (0, "`backend` has no effect without a schema.\n")


def test_an_engine_failure_has_an_exit_code_of_its_own(cli):
    run = cli("generate", "Hi", replies=[EngineStartError("No memory.")])
    assert (run.code, run.err) == (3, "Error: No memory.\n")


@pytest.mark.parametrize("installed", [True, False])
def test_explain_names_the_rules_left_to_validation(cli, monkeypatch, installed):
    if not installed:
        monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    run = cli("explain", "--schema", "tags.json", "--json")
    rules = [{"path": "#", "keyword": "uniqueItems"}]
    assert json.loads(run.out) == {"backend": "llguidance", "unenforced": rules}
    assert bool(run.err) != installed
    assert "#  uniqueItems" in cli("explain", "--schema", "tags.json").out
    assert cli("explain", "--grammar", "sum.lark", "--backend", "outlines").code == 2


@pytest.mark.parametrize("command", [("explain", "--model"), ("generate", "Hi", "-m"), ("bench",)])
def test_the_model_is_no_engine_argument(cli, command):
    run = cli(*command, "one", "-e", "model=other")
    assert (run.code, "not with --engine" in run.err) == (2, True)


@pytest.mark.parametrize("command", ["generate", "batch", "explain"])
def test_help_has_examples(cli, command):
    assert f"  asyncsdk {command} " in cli(command, "--help").out


def test_the_version_is_printed_with_no_command(cli):
    run = cli("--version")
    assert (run.code, run.out, run.err) == (0, f"asyncsdk {__version__}\n", "")


@pytest.mark.parametrize(
    ("config", "limit"),
    [('{"r": 8, "rank_pattern": {"q_proj": 40}}', 64), ('{"r": 4}', 16), ("{}", None), ("[", None)],
)
def test_the_engine_has_room_for_the_highest_rank_of_an_adapter(cli, config, limit):
    Path("tuned").mkdir()
    Path("tuned/adapter_config.json").write_text(config)
    run = cli("generate", "Hi", "--lora", "tuned")
    if limit:
        assert run.arguments["max_lora_rank"] == limit
    else:
        assert (run.code, run.started) == (2, False)
        assert "adapter_config.json is missing or wrong" in run.err


def test_results_are_utf8_in_any_locale():
    argv = ["-m", "asyncsdk", "batch", "-", "-p", "{{ text }}", "--dry-run"]
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    out = subprocess.check_output(
        [sys.executable, *argv], input="text\nação".encode(), cwd=ROOT, env=environment
    )
    assert out.decode() == '{"prompt": "ação"}\n'


def test_the_module_runs_and_explain_loads_no_engine():
    argv = ["-X", "importtime", "-m", "asyncsdk", "explain", "--regex", "a+"]
    run = subprocess.run([sys.executable, *argv], cwd=ROOT, capture_output=True, text=True)
    assert run.stdout.startswith("Backend: llguidance\nEvery rule")
    assert not {"torch", "vllm"} & set(run.stderr.split())
