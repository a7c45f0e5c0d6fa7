import pytest

from asyncsdk import Choice, RequestError
from asyncsdk.decoding.bans import Bans
from tests.decoding.harness import EOS, allowed, can_write, guide_for, vocabulary
from tests.models import BACKENDS


def banning(schema, *words, tokens=(), backend="auto"):
    bans = Bans(vocabulary(), [vocabulary().encode(word.encode()) for word in words], tokens)
    return guide_for(schema, backend, bans=bans)


def assert_dead_end(guide, message):
    assert not any(guide.consume([token]) for token in allowed(guide).tolist())
    with pytest.raises(RequestError, match=message):
        guide.enforcement().raise_if_failed()


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("options", [["a", "b"], ["yes", "no"], ["absolutely positive"]])
def test_bad_words_that_exclude_every_option_are_named(options, backend):
    guide = banning(Choice(options), *options, backend=backend)
    assert_dead_end(guide, "`bad_words`.*no token at its start")


def test_a_logit_bias_that_excludes_every_token_is_named():
    guide = banning(Choice(["a", "b"]), tokens=[EOS])
    guide.consume(vocabulary().encode(b"a"))
    assert_dead_end(guide, "`logit_bias`.*no token after 'a'")


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_bad_word_cannot_be_spelt_with_other_tokens(backend):
    options = ["no", "nothing", "red apple", "green pear"]
    writable = [
        option
        for option in options
        if can_write(banning(Choice(options), "no", "pear", backend=backend), option)
    ]
    assert writable == ["nothing", "red apple"]


def test_a_forced_ending_does_not_bypass_a_ban():
    guide = banning(Choice(["red apple", "green pear"]), " pear")
    guide.consume(vocabulary().encode(b"green"))
    assert guide.forced_ending() == []


def test_a_dead_end_in_a_rejected_draft_fails_nothing():
    guide = banning(Choice(["ab", "c"]), tokens=[vocabulary().ids[b"b"]])
    guide.consume(vocabulary().encode(b"a"))
    assert_dead_end(guide, "after 'a'")
    guide.rollback(1)
    assert can_write(guide, "c")
    assert guide.enforcement().error is None
