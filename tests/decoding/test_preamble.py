"""The masks for a thought and its markers, with the real tokenizer."""

import random
from dataclasses import replace

import pytest

from asyncsdk import Regex
from asyncsdk.decoding.preamble import Preamble
from asyncsdk.formats.framing import Framing
from tests.decoding.harness import EOS, allowed, closing, guide_for, text_of, vocabulary, walk
from tests.hard_types import Lamp

OPEN, CLOSE, CALL, WORD = 8, 10, 11, 500  # Three of its control tokens, and a word.
TOKENS = Framing("<open>", "<close>", tokens={"<open>": OPEN, "<close>": CLOSE})
OPENED = replace(TOKENS, opening="", is_open=True)
TEXT = Framing("<think>", "</think>", lead_after_thought="<response>", skips_lines=True)
CHANNELS = Framing(
    "<open>analysis<call>",
    "<close><open>model",
    lead="<open>final<call>",
    lead_after_thought="<open>final<call>",
    tokens={**TOKENS.tokens, "<call>": CALL},
)


def guide_with(framing, schema=Lamp, *, thinking_budget=None, banned=(), **keywords):
    preamble = Preamble(framing, vocabulary(), thinking_budget, banned)
    return guide_for(schema, preamble=preamble, **keywords)


def encode(text):
    return vocabulary().encode(text.encode())


def write(guide, tokens):
    for token in tokens:
        assert token in allowed(guide), vocabulary().pieces[token]
        assert guide.consume([token]) == 1


def test_the_constraint_starts_after_the_thought_and_rolls_back_into_it():
    guide = guide_with(TOKENS)
    write(guide, [OPEN, *encode("It is </think> or <close>.")])
    assert EOS not in allowed(guide)
    write(guide, [CLOSE, *encode('\n\n{"')])
    assert (text_of(guide), WORD in allowed(guide)) == ('{"', False)
    guide.rollback(len(encode('\n\n{"')) + 1)
    assert (text_of(guide), WORD in allowed(guide)) == ("", True)


def test_a_model_may_answer_with_no_thought():
    guide = guide_with(TOKENS)
    write(guide, [*encode('{"lit": true, "dimmed": false}'), EOS])
    assert guide.stopped


def test_an_answer_may_begin_as_a_marker_does():
    guide = guide_with(TEXT, Regex("<th(in)?"))
    write(guide, [*encode("<th"), EOS])
    assert guide.stopped


def test_a_space_that_the_template_writes_may_join_the_first_token():
    guide = guide_with(Framing(lead=" "), Regex("yes|no"))
    write(guide, encode(" yes"))
    assert (text_of(guide), list(allowed(guide))) == ("yes", [EOS])


def test_a_call_cannot_begin_inside_the_thought():
    tokens = allowed(guide_with(OPENED, banned=[CALL]))
    assert (CLOSE in tokens, CALL in tokens) == (True, False)


@pytest.mark.parametrize("budget", [0, 2, 9])
@pytest.mark.parametrize("ends_line", [False, True])
def test_a_budget_ends_the_thought_as_the_model_would_and_is_no_closing(budget, ends_line):
    guide = guide_with(replace(OPENED, ends_line=ends_line), thinking_budget=budget)
    line_break = encode("\n") if ends_line and budget else []
    guide.consume([WORD] * (budget - len(line_break)))
    for token in (*line_break, CLOSE):
        assert list(allowed(guide)) == [token]
        guide.consume([token])
    assert walk(guide, random.Random(0), 40).startswith('{"lit": ')
    assert not guide.enforcement().closed_early


@pytest.mark.parametrize(
    ("budget", "thinking_budget", "least"), [(30, None, 20), (400, None, 100), (400, 900, 20)]
)
def test_closing_keeps_room_for_more_than_the_shortest_answer(budget, thinking_budget, least):
    guide, written = guide_with(OPENED, thinking_budget=thinking_budget, **closing(budget)), 0
    while len(allowed(guide)) > 1:
        written += guide.consume([WORD])
    assert least <= budget - written - 1 <= least + 8


@pytest.mark.parametrize("framing", [TOKENS, OPENED, TEXT, CHANNELS], ids=range(4))
@pytest.mark.parametrize("budget", [14, 60])
@pytest.mark.parametrize("seed", range(8))
def test_any_walk_ends_in_time_with_the_answer_that_a_reader_finds(framing, budget, seed):
    rng, budget = random.Random(seed), budget + 8 * (framing is not TOKENS)
    guide = guide_with(framing, Regex("(ab|<t|\n)c{2}"), **closing(budget))
    place, answer = framing.start, b""
    near_markers = {
        *framing.pieces,
        *(x for text in "< </ think > >< >. \n".split(" ") for x in encode(text)),
    }
    for _ in range(budget):
        tokens = allowed(guide).tolist()
        token = rng.choice(
            [x for x in tokens if x in near_markers and rng.random() < 0.8] or tokens
        )
        assert guide.allowed_prefix([token]) == [token]
        guide.consume([token])
        piece = framing.pieces.get(token) or vocabulary().pieces[token]
        place, _, more = framing.advance(place, piece, is_last=guide.stopped)
        answer += more
        if guide.stopped:
            break
    assert guide.stopped
    assert answer in (b"abcc", b"<tcc", b"\ncc")
