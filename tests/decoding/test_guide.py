import dataclasses

import numpy as np
import pytest

from asyncsdk import EngineError, Grammar, Regex
from asyncsdk.decoding import guide as guide_module
from asyncsdk.decoding.guide import Guide
from asyncsdk.decoding.vocabulary import unpack
from tests.decoding.harness import EOS, admits, allowed, compiled, guide_for, vocabulary
from tests.hard_types import Lamp, Story
from tests.models import ARITHMETIC_GBNF, ARITHMETIC_LARK, BACKENDS, LANGUAGES


def write(guide, text):
    tokens = vocabulary().encode(text.encode())
    assert guide.consume(tokens) == len(tokens)
    return {vocabulary().pieces[token] for token in allowed(guide)}


@pytest.mark.parametrize("backend", BACKENDS)
def test_layout_is_fixed(backend):
    assert admits(Lamp, '{"lit": true, "dimmed": false}', backend)
    for text in (
        '{"lit":true,"dimmed":false}',
        '{ "lit": true, "dimmed": false}',
        '{"lit": true,\n"dimmed": false}',
        '{"dimmed": false, "lit": true}',
        '{"lit": true, "dimmed": false, "more": 1}',
        '{"lit": true, "dimmed": false} ',
    ):
        assert not admits(Lamp, text, backend), text


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_option_that_begins_another_hides_none(backend):
    for language in ("C", "C++", "C#", "Java", "JavaScript"):
        assert admits(Regex(LANGUAGES), language, backend)


@pytest.mark.parametrize("backend", BACKENDS)
def test_all_stop_tokens_are_allowed_at_the_end_and_only_there(backend):
    stops = {EOS, 0, vocabulary().ids[b"."]}
    for stop in stops:
        guide = guide_for(Regex(r"a\.?b"), backend, stops)
        assert write(guide, "a") == {b"b"}
        assert not guide.consume([stop])
        write(guide, "b")
        assert set(allowed(guide)) == stops
        assert guide.consume([stop])
        assert guide.stopped


@pytest.mark.parametrize("backend", BACKENDS)
def test_requests_share_no_state(backend):
    first, second = guide_for(Story, backend), guide_for(Story, backend)
    write(first, '{"story": "Once')
    assert b'{"' in write(second, "")
    assert write(second, '{"story": "", "happy": true}') == {b""}
    assert b" upon" in write(first, "")


@pytest.mark.parametrize("backend", ["llguidance", "xgrammar"])
@pytest.mark.parametrize("text", [ARITHMETIC_LARK, ARITHMETIC_GBNF])
def test_a_number_has_one_point(backend, text):
    assert admits(Grammar(text), "-(111.9+2)*3", backend)
    assert not admits(Grammar(text), "111.9.", backend)


@pytest.mark.parametrize("backend", BACKENDS)
def test_only_decimals_cannot_run_on(backend):
    after = write(guide_for(list[float], backend), "[0." + "7" * guide_module.MOST_DECIMALS)
    assert b"]" in after
    assert b"7" not in after
    assert b"7" in write(guide_for(list[int], backend), "[" + "7" * 40)
    assert b"7" in write(guide_for(str, backend), '"0.' + "7" * 150)


def test_an_exponent_is_not_cut():
    assert b"0" in write(guide_for(float), "1e+31")


def test_blanks_cannot_run_on():
    grammar = Grammar('start: "a" "b"\n%ignore " "')
    after = write(guide_for(grammar), "a" + " " * guide_module.LONGEST_BLANK_RUN)
    assert b"b" in after
    assert not any(piece.isspace() for piece in after)


def test_control_characters_never_enter_a_json_string():
    after = write(guide_for({"type": "string", "maxLength": 9}, "xgrammar"), '"a')
    assert not any(byte < 0x20 for piece in after for byte in piece)


class Panic(BaseException):
    """Like the exception that a Rust panic turns into."""


@pytest.mark.parametrize("method", ["fill", "consume", "is_complete", "rollback", "forced"])
def test_a_panic_becomes_the_requests_own_error(method):
    healthy = compiled(Lamp)

    def panic(*_):
        raise Panic("index out of bounds")

    def new_matcher():
        matcher = healthy.new_matcher()
        setattr(matcher, method, panic)
        return matcher

    guide = Guide(dataclasses.replace(healthy, new_matcher=new_matcher), vocabulary(), [EOS])
    mask = np.zeros(vocabulary().mask_length, np.int32)
    guide.forced_ending()
    guide.rollback(guide.consume(vocabulary().encode(b'{"')))
    guide.fill(mask)
    assert list(np.flatnonzero(unpack(mask))) == [EOS]
    assert guide.consume([EOS]) == 0
    with pytest.raises(EngineError, match=r"llguidance backend failed.*index out of bounds"):
        guide.enforcement().raise_if_failed()
