from asyncsdk.decoding.drafts import phrases
from asyncsdk.decoding.drafts.phrases import CommonPhrases


def taught_by(*outputs):
    common = CommonPhrases()
    for output in outputs:
        common.learn(output, 0, set())
    return common


def test_what_two_requests_wrote_is_predicted():
    assert taught_by([1, 2, 3, 4], [1, 2, 3, 5]).predict([9, 1], 8, 0.1) == [2, 3]


def test_what_one_request_wrote_is_never_predicted():
    assert taught_by([1, 2] * 20).predict([1], 8, 0) == []


def test_only_new_tokens_are_learnt_with_the_old_ones_as_context():
    common = CommonPhrases()
    for _ in range(2):
        common.learn([1, 2, 3], 2, set())
    assert (common.predict([1], 1, 0), common.predict([2], 1, 0)) == ([], [3])


def test_two_tokens_of_context_outrank_one():
    common = taught_by(*[[1, 2, 3]] * 2, *[[7, 2, 4]] * 5)
    assert common.predict([1, 2], 1, 0) == [3]
    assert common.predict([9, 2], 1, 0) == [4]


def test_a_prediction_ends_at_the_limit_or_the_threshold():
    common = taught_by(*[[1, 2, 1, 2]] * 2)  # Each token has a probability of one half.
    assert common.predict([1], 5, 0) == [2, 1, 2, 1, 2]
    assert common.predict([1], 5, 0.2) == [2, 1]
    assert common.predict([1], 0, 0) == common.predict([1], 5, 0.6) == []


def test_recent_outputs_replace_old_ones():
    assert taught_by(*[[1, 2]] * 100, *[[1, 3]] * 9).predict([1], 1, 0) == [3]


def test_the_oldest_contexts_are_forgotten(monkeypatch):
    monkeypatch.setattr(phrases, "_MAX_CONTEXTS", 2)
    common = taught_by([1, 2], [1, 2], [3, 4], [3, 4], [5, 6])
    assert (common.predict([1], 1, 0), common.predict([3], 1, 0)) == ([], [4])
