from typing import Literal

import pytest
from pydantic import BaseModel

from asyncsdk.decoding.drafts.candidates import Candidate, CandidateSet, PromptText
from asyncsdk.decoding.drafts.drafter import AcceptanceRates, Drafter, Effort
from tests.decoding.harness import EOS, guide_for, vocabulary


class Visit(BaseModel):
    name: str
    year: int
    city: str


PROMPT = "Maria Silva, our guest, came in 1987 from Porto Alegre."
ANSWER = '{"name": "Maria Silva", "year": 1987, "city": "Porto Alegre"}'


def drafter_for(prompt, guide, rates=None, **keywords):
    tokens = vocabulary().encode(prompt.encode())
    return Drafter(vocabulary(), rates or AcceptanceRates(), tokens, guide, greedy=True, **keywords)


def draft_after(text, batch_size=1, **keywords):
    guide = guide_for(Visit)
    guide.consume(vocabulary().encode(text.encode()))
    tokens = drafter_for(PROMPT, guide, **keywords).draft(
        guide.answer, 32, Effort.for_batch(batch_size)
    )
    return vocabulary().tokenizer.decode_str(tokens)


def steps_to_write(answer, prompt, rates):
    """Play a model that is set on one answer."""
    guide, wanted, steps = guide_for(Visit), vocabulary().encode(answer.encode()), 0
    drafter = drafter_for(prompt, guide, rates)
    while rest := wanted[len(guide.answer) :]:
        draft = drafter.draft(guide.answer, 32, Effort.for_batch(1))
        agreed = next(
            (n for n, token in enumerate(draft) if [token] != rest[n : n + 1]), len(draft)
        )
        guide.consume(rest[: agreed + 1])
        steps += 1
    return steps


def test_one_draft_crosses_a_values_end_and_the_next_key():
    assert draft_after('{"name": "Mar').startswith('ia Silva", "year": ')


def test_a_large_batch_gets_only_the_surer_part():
    assert draft_after('{"', batch_size=64) == 'name": "'
    assert len(draft_after('{"name": "Mar', batch_size=64)) < len('ia Silva"')


def test_without_guessing_only_forced_text_is_drafted():
    assert draft_after('{"', guessing=False) == 'name": "'
    assert draft_after('{"name": "Mar', guessing=False) == ""


def test_practice_carries_over_to_other_prompts():
    rates = AcceptanceRates()
    first = steps_to_write(ANSWER, PROMPT, rates)
    for _ in range(5):
        steps_to_write(ANSWER, PROMPT, rates)
    prompt, answer = (
        text.replace("Maria", "John").replace("1987", "2004") for text in (PROMPT, ANSWER)
    )
    assert steps_to_write(answer, prompt, rates) < first


def test_guesses_that_keep_failing_are_given_up():
    rates, line = AcceptanceRates(), "one two three four five six seven eight nine ten"
    written = vocabulary().encode(line[:27].encode())
    lengths = []
    for _ in range(30):
        drafter = drafter_for(line, None, rates)
        lengths.append(len(drafter.draft(written, 32, Effort.for_batch(1))))
        drafter.draft([*written, *vocabulary().encode(b"!!!!!!!!")], 32, Effort.for_batch(1))
    assert lengths[0] > 0 == lengths[-1]


def test_a_certain_ending_needs_no_model():
    guide = guide_for({"enum": ["red apple", "green pear"]})
    guide.consume(vocabulary().encode(b'"'))
    assert guide.forced_ending() == []
    guide.consume(vocabulary().encode(b"green"))
    assert guide.forced_ending() == [*vocabulary().encode(b' pear"'), EOS]


def test_ids_beyond_the_vocabulary_are_skipped():
    line = vocabulary().encode(b"one two three four five six seven eight nine ten")
    placeholders = [vocabulary().size, -200]
    drafter = Drafter(vocabulary(), AcceptanceRates(), line + placeholders, None, greedy=True)
    assert drafter.draft(placeholders + line[:6], 1, Effort.for_batch(1)) == line[6:7]


def test_a_request_whose_masks_are_slow_gets_only_forced_text():
    guide = guide_for({"type": "array", "items": {"type": "string"}, "minItems": 1})
    prompt = vocabulary().encode(b"Harbour Road Trading Company")
    guide.consume(vocabulary().encode(b'["Harbour Road'))
    drafter = Drafter(vocabulary(), AcceptanceRates(), prompt, guide, greedy=True)
    assert drafter.draft([], 8, Effort(0.1))
    guide.mask_seconds = 5
    assert drafter.draft([], 8, Effort(0.1)) == []


class Meal(BaseModel):
    food: Literal["Chinese", "French", "Indian", "Italian"] | None


def draft_for(schema, prompt, written):
    guide = guide_for(schema)
    guide.consume(vocabulary().encode(written.encode()))
    turns = [[*vocabulary().encode(turn.encode()), EOS] for turn in prompt]
    tokens = [token for turn in turns for token in turn]
    drafter = Drafter(vocabulary(), AcceptanceRates(), tokens, guide, greedy=True)
    return vocabulary().decode(drafter.draft(guide.answer, 32, Effort.for_batch(1))).decode()


@pytest.mark.parametrize("food", ["French", "Italian"])
@pytest.mark.parametrize("header", [[], ["assistant", "\n\n"], ["assistant\n<think></think>"]])
def test_the_member_that_the_last_turn_names_is_drafted(food, header):
    prompt = ["food is one of: Chinese, French, Indian, Italian.", f"We want {food.lower()} food."]
    assert draft_for(Meal, prompt + header, '{"food": "').startswith(food)


@pytest.mark.parametrize("joint", [" ", "\\n"])
def test_copying_goes_on_after_a_line_break(joint):
    written = f'{{"name": "Old Mill{joint}Tra'
    assert draft_for(Visit, ["Old Mill\nTrading Company"], written).startswith("ding")


def test_copying_goes_on_after_the_model_has_changed_something():
    assert draft_for(Visit, ["Mssrs. Harbour Trading"], '{"name": "Messrs Harb').startswith("our")


def test_a_kind_is_judged_only_where_it_was_a_candidate():
    rates = AcceptanceRates()
    rare, usual = Candidate("rare", b"a", 0.1), Candidate("usual", b"b", 0.1)
    for turn in range(40):
        candidates, written = ((rare, usual), b"a") if turn % 5 == 0 else ((usual,), b"b")
        rates.learn(CandidateSet(("context",), candidates), written)
    assert rates.likeliest(CandidateSet(("context",), (rare, usual)))[0] == b"a"


def test_a_large_batch_on_a_gpu_gets_forced_text_and_no_slow_guess(monkeypatch):
    monkeypatch.setattr(PromptText, "unused_words", lambda *_: pytest.fail("It searched."))
    guide = guide_for(Visit)
    tokens = drafter_for(PROMPT, guide).draft([], 32, Effort.for_batch(1024, on_gpu=True))
    assert (vocabulary().decode(tokens), guide.failure) == (b'{"name": "', None)
