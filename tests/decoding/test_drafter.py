from pydantic import BaseModel

from asyncsdk.decoding.drafts.drafter import Drafter, least_chance
from asyncsdk.decoding.drafts.odds import Odds
from tests.decoding.harness import EOS, guide_for, vocabulary


class Visit(BaseModel):
    name: str
    year: int
    city: str


PROMPT = "Maria Silva, our guest, came in 1987 from Porto Alegre."
ANSWER = '{"name": "Maria Silva", "year": 1987, "city": "Porto Alegre"}'


def drafter_for(prompt, guide, odds=None, **keywords):
    tokens = vocabulary().encode(prompt.encode())
    return Drafter(vocabulary(), odds or Odds(), tokens, guide, greedy=True, **keywords)


def draft_after(text, batch_size=1, **keywords):
    guide = guide_for(Visit)
    guide.consume(vocabulary().encode(text.encode()))
    tokens = drafter_for(PROMPT, guide, **keywords).draft(
        guide.answer, 32, least_chance(batch_size)
    )
    return vocabulary().tokenizer.decode_str(tokens)


def steps_to_write(answer, prompt, odds):
    """Play a model that is set on one answer."""
    guide, wanted, steps = guide_for(Visit), vocabulary().encode(answer.encode()), 0
    drafter = drafter_for(prompt, guide, odds)
    while rest := wanted[len(guide.answer) :]:
        draft = drafter.draft(guide.answer, 32, least_chance(1))
        agreed = next((n for n, it in enumerate(draft) if [it] != rest[n : n + 1]), len(draft))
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
    odds = Odds()
    first = steps_to_write(ANSWER, PROMPT, odds)
    for _ in range(5):
        steps_to_write(ANSWER, PROMPT, odds)
    prompt, answer = (
        it.replace("Maria", "John").replace("1987", "2004") for it in (PROMPT, ANSWER)
    )
    assert steps_to_write(answer, prompt, odds) < first


def test_guesses_that_keep_failing_are_given_up():
    odds, line = Odds(), "one two three four five six seven eight nine ten"
    written = vocabulary().encode(line[:27].encode())
    lengths = []
    for _ in range(30):
        drafter = drafter_for(line, None, odds)
        lengths.append(len(drafter.draft(written, 32, least_chance(1))))
        drafter.draft([*written, *vocabulary().encode(b"!!!!!!!!")], 32, least_chance(1))
    assert lengths[0] > 0 == lengths[-1]


def test_a_certain_ending_needs_no_model():
    guide = guide_for({"enum": ["red apple", "green pear"]})
    guide.consume(vocabulary().encode(b'"'))
    assert guide.only_ending() == []
    guide.consume(vocabulary().encode(b"green"))
    assert guide.only_ending() == [*vocabulary().encode(b' pear"'), EOS]
