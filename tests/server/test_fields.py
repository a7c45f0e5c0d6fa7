import json

import pytest

from asyncsdk import ConfigError, RequestError
from asyncsdk.server.fields import read_schema, rewrite_body

DEFAULT = '{"type":"boolean"}'
TEXT = {"response_format": {"type": "text"}}


def test_older_fields_are_rewritten():
    given = {"guided_grammar": "root ::= [a]", "guided_decoding_backend": "guidance", "n": 2}
    body = rewrite_body(given | TEXT | {"guided_json": None, "vllm_xargs": {"own": 1}}, DEFAULT)
    assert json.loads(body["vllm_xargs"].pop("asyncsdk")) == {
        "options": {"backend": "llguidance"},
        "syntax": "gbnf",
    }
    expected = {"structured_outputs": {"grammar": "root ::= [a]"}, "vllm_xargs": {"own": 1}}
    assert body == expected | TEXT | {"n": 2}


def test_default_schema_is_for_requests_that_bring_no_format():
    assert rewrite_body({"response_format": None}, DEFAULT)["structured_outputs"] == {
        "json": DEFAULT
    }
    for body in (
        TEXT,
        {"structured_outputs": {"regex": "a"}},
        {"text": {"format": {"type": "json_object"}}},
        {"tools": [{"type": "function"}]},
    ):
        assert rewrite_body(body, DEFAULT) == body


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"guided_regex": "a", "guided_choice": ["a"]}, "guided_regex and guided_choice"),
        ({"guided_regex": "a", "response_format": {"type": "json_object"}}, "one constraint"),
        ({"guided_whitespace_pattern": " "}, "whitespace"),
        ({"guided_regex": "a", "use_beam_search": True}, "Beam search"),
        ({"guided_decoding_backend": ["outlines"]}, "guided_decoding_backend"),
        ({"vllm_xargs": "text"}, "vllm_xargs"),
        ({"vllm_xargs": {"asyncsdk": ["a"]}}, "vllm_xargs"),
        ({"vllm_xargs": {"asyncsdk": '{"options": {"on_limit": "yes"}}'}}, "on_limit"),
        ({"vllm_xargs": {"asyncsdk": '{"options": {"newer": 1}}'}}, "newer"),
    ],
)
def test_what_cannot_be_honoured_is_refused(body, message):
    with pytest.raises(RequestError, match=message):
        rewrite_body(body, None)


@pytest.mark.parametrize("content", [None, "{", '"text"', '{"type": "nonsense"}'])
def test_bad_default_schema_names_its_file(tmp_path, content):
    path = tmp_path / "default.json"
    if content is not None:
        path.write_text(content)
    with pytest.raises(ConfigError, match=r"default\.json"):
        read_schema(str(path))
