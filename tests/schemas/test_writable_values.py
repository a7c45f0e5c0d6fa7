"""Valid values that a careless rewriting would mask, and invalid ones that it would let through."""

import json
import random
import re
from fractions import Fraction
from typing import Annotated

import jsonschema
import lark
import pytest
from pydantic import Field, TypeAdapter

from asyncsdk import Grammar, Regex, SchemaError
from asyncsdk.schemas.constraint import constraint_for
from asyncsdk.schemas.json import dumps, formats
from asyncsdk.testing import writable
from tests.decoding.harness import admits, closed_walk, closing, compiled, guide_for
from tests.fuzz.inputs import accepts, short_texts
from tests.models import BACKENDS

INT, TEXT = {"type": "integer"}, {"type": "string"}
FIVES = INT | {"multipleOf": 5}
NULLABLE = {"nullable": True}
DRAFT7 = {"$schema": "http://json-schema.org/draft-07/schema#"}


def assert_exact(schema, good, bad, backend="auto"):
    """Both the masks and validation take the good texts, and neither takes the bad ones."""
    constraint = constraint_for(schema)
    assert [text for text in good + bad if writable(schema, text, backend)] == good
    assert [text for text in good + bad if accepts(constraint, text)] == good


MULTIPLES = {
    "bare": (FIVES, [-15, 0, 15, -1000005], [-14, 14]),
    "only negative": (FIVES | {"maximum": -1}, [-5], [0, 5, -1]),
    "too few below zero": (FIVES | {"minimum": -3}, [0, 5], [-5, -3]),
    "beside another range": (
        {"anyOf": [FIVES, INT | {"minimum": -12, "maximum": -1}]},
        [-1, -12, -15],
        [-13, 1],
    ),
    "optional keys": (
        {
            "properties": {"a": TEXT, "b": FIVES, 'c"é': {}},
            "required": ["b"],
            "additionalProperties": False,
        },
        [{"b": -5}, {"a": "x\n", "b": -5, 'c"é': {"x": [1, None]}}],
        [{}, {"a": "x"}, {"b": -4}, {"b": 5, "d": 1}],
    ),
    "further keys": (
        {"properties": {"a": TEXT, "b": False}, "additionalProperties": FIVES},
        [{}, {"a": "", "ab": -5, 'é"': 0}, {"c": -5}],
        [{"a": 5}, {"b": 5}, {"c": -4}],
    ),
    "patterned keys": (
        {"patternProperties": {"^x": FIVES}, "additionalProperties": TEXT},
        [{"xy": -5, "y": ""}],
        [{"xy": ""}, {"y": 5}],
    ),
    "counted keys": (
        {"additionalProperties": FIVES, "minProperties": 1, "maxProperties": 2},
        [{"a": -5}, {"a": -5, "b": 5}],
        [{}, {"a": 5, "b": 5, "c": 5}],
    ),
    "counted items": (
        {"prefixItems": [TEXT], "items": FIVES, "minItems": 2, "maxItems": 3},
        [["", -5], ["", 0, -10]],
        [[""], ["", -4], ["", 5, 5, 5]],
    ),
    "one item": ({"items": FIVES, "maxItems": 1}, [[], [-5]], [[5, 5]]),
    "recursion": (
        {"anyOf": [FIVES, {"type": "array", "items": {"$ref": "#"}}]},
        [[[-5], [], 10]],
        [[[-4]]],
    ),
}


@pytest.mark.parametrize("name", MULTIPLES)
def test_multiples_may_be_negative(name):
    schema, good, bad = MULTIPLES[name]
    assert compiled(schema).program.unenforced == ()
    assert_exact(schema, [*map(dumps, good)], [*map(dumps, bad)])
    assert all(admits(schema, dumps(value)) for value in good)
    constraint_for(schema).parse(
        closed_walk(guide_for(schema, **closing(24)), random.Random(0), 24, 0.3)
    )


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_short_range_of_multiples_works_on_every_backend(backend):
    assert_exact(FIVES | {"minimum": -20, "maximum": 20}, ["-15", "20"], ["-14", "-25"], backend)


@pytest.mark.parametrize(
    "rules",
    [
        {"multipleOf": 0.25},
        {"multipleOf": 0.125, "minimum": -1.555},
        {"multipleOf": 0.15, "exclusiveMaximum": 0.6},
        {"minimum": 0, "maximum": 0.55},
        {"exclusiveMinimum": -1.555, "exclusiveMaximum": 1.555},
        {"minimum": 1.505, "maximum": 1.575},
    ],
    ids=str,
)
def test_a_decimal_needs_no_trailing_zeros(rules):
    schema = {"type": "number", **rules}
    texts = [f"{float(Fraction(n, 40)):g}" for n in range(-64, 65)] + ["1.57"]
    valid = [text for text in texts if accepts(constraint_for(schema), text)]
    assert valid
    assert [text for text in texts if admits(schema, text)] == valid


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    "rules",
    [
        TEXT,
        TEXT | {"enum": ["a"]},
        {"const": "a"},
        {"$ref": "#/definitions/text"},
        {"allOf": [{"$ref": "#/definitions/text"}]},
        {"oneOf": [TEXT, {"type": "boolean"}]},
    ],
    ids=str,
)
@pytest.mark.parametrize("draft", [{}, DRAFT7], ids=["2020", "7"])
def test_nullable_allows_null(rules, draft, backend):
    schema = draft | {"properties": {"x": rules | NULLABLE}, "definitions": {"text": TEXT}}
    assert_exact(schema, ['{"x": null}', '{"x": "a"}'], ['{"x": 1}'], backend)


@pytest.mark.parametrize(
    "schema", [TEXT | {"nullable": False}, TEXT | {"allOf": [TEXT | NULLABLE]}]
)
def test_nullable_does_not_loosen_another_subschema(schema):
    assert_exact(schema, ['"a"'], ["null"])


@pytest.mark.parametrize("kind", ["string", ["string", "null"]])
def test_null_is_shown_once(kind):
    prompt = constraint_for({"type": kind} | NULLABLE).schema_prompt
    assert prompt.endswith(": string or null")


RUST_PATTERNS = [
    (r"^(?i)yes$", ["yes", "YeS"], ["no"]),
    (r"^(?:a(?i)b|c)d$", ["aBd", "Cd"], ["Abd", "cD"]),
    (r"(?i)^a(?-i)b$", ["Ab"], ["AB"]),
    (r"^[\x{4e00}-\x{9fff}]+$", ["中"], ["a"]),
    (r"^\u{e9}\U{41}\z", ["éA"], ["eA"]),
    (r"(?U)^a+$", ["aa"], ["b"]),
    (r"(?R)^a$", ["a"], ["b"]),
    (r"^(?-u)\w$", ["a"], ["é"]),
    ("^(?x) a # (b\n c$", ["ac"], ["a c"]),
    (r"^[a-z&&[^aeiou]]$", ["b"], ["a", "b]"]),
    (r"^[[a-f]--[cd]][[a-c][x-z]]$", ["ay"], ["cy", "ad"]),
    (r"^[[:alpha:]]$", ["a"], ["é"]),
    (r"^(?<a.b>a){2}{2}$", ["aaaa"], ["aa"]),
]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("pattern", "good", "bad"), RUST_PATTERNS)
def test_a_pattern_that_pydantic_takes_is_enforced(pattern, good, bad, backend):
    schema = Annotated[str, Field(pattern=pattern)]
    assert_exact(schema, [*map(dumps, good)], [*map(dumps, bad)], backend)
    assert all(accepts(constraint_for(Regex(pattern)), text) for text in good)


@pytest.mark.parametrize("pattern", [r"^\p{sc!=Greek}$", r"^\pl$", r"\b{start}a\b{end}"])
def test_rarer_syntax_is_validated_as_pydantic_does(pattern):
    by_type = constraint_for(Annotated[str, Field(pattern=pattern)])
    by_schema = constraint_for(TypeAdapter(Annotated[str, Field(pattern=pattern)]).json_schema())
    for text in map(dumps, ["a", "λ", "1", "ab", "b a"]):
        assert accepts(by_schema, text) == accepts(by_type, text)
        assert writable(TEXT | {"pattern": pattern}, text) or not accepts(by_type, text)


@pytest.mark.parametrize(
    "pattern", [r"(?P<n>a)(?P=n)\Z", r"[[(]a+[])]", r"[$&]\$", r"a$\n", r"\\x{2}", r"\<a{,2}\>"]
)
@pytest.mark.filterwarnings("ignore:Possible nested set")
def test_pythons_syntax_keeps_its_meaning(pattern):
    for text in ["aa", "[a]", "$$", "a\n", "\\xx", "<a>"]:
        assert accepts(constraint_for(Regex(pattern)), text) == bool(re.fullmatch(pattern, text))


def test_javascripts_surrogate_pair_is_one_character():
    assert_exact(TEXT | {"pattern": r"^\ud83d\ude00$"}, ['"😀"'], ['"a"'])


@pytest.mark.parametrize(
    ("schema", "value", "valid"),
    [
        ({"pattern": "^a$"}, "a\n", False),
        ({"pattern": r"^a\Z"}, "a", True),
        ({"pattern": "(?m)^a$"}, "a\nb", True),
        ({"pattern": r"^[$]\$$"}, "$$", True),
        ({"patternProperties": {"^a$": {}}, "additionalProperties": False}, {"a\n": 1}, False),
        (Annotated[str, Field(pattern=re.compile("^a$"))], "a\n", True),
        ({"dependencies": {"a": ["b"]}}, {"a": 1}, False),
        ({"dependencies": {"a": {"required": ["b"]}}}, {"a": 1}, False),
        ({"dependencies": {"a": ["b"]}}, {"a": 1, "b": 1}, True),
        # A boolean `exclusiveMinimum` makes this draft 4, which has no `const`.
        ({"minimum": 0, "exclusiveMinimum": True, "not": {"const": 1}}, 2, True),
        ({"minimum": 0, "exclusiveMinimum": True, "not": {"const": 1}}, 1, False),
    ],
)
def test_validation_reads_a_schema_as_it_is_meant(schema, value, valid):
    assert accepts(constraint_for(schema), json.dumps(value)) == valid


@pytest.mark.parametrize("name", ["email", "idn-email"])
def test_a_broken_email_address_fails_validation(name):
    constraint = constraint_for({"format": name})
    broken = ["@", "a@", "@b.org", "a b@c.org", "a..b@c.org", "a@b@c.org", "a@b..org", "a@-b.org"]
    broken += ["A <a@b.org>", "a(b)@c.org", " a@b.org", "a@b.org\n", "a@[", '"@b.org', ""]
    assert not [text for text in broken if accepts(constraint, dumps(text))]
    rare = ['"a b"@c.org', "a@[127.0.0.1]", "root@localhost", "a@b.test"]
    assert all(accepts(constraint, dumps(text)) for text in rare)


URIS = [
    *("https://example.org", "HTTP://EXAMPLE.ORG/", "https://a.org:8080/b%20c/d.txt?e=f&g=h#i"),
    *(
        "http://[::1]:80/",
        "http://10.0.0.1",
        "postgres://u:p%40s!@my_db/x",
        "https://1password.com",
    ),
    *("https://xn--bcher-kva.example", "file:///etc/hosts", "sqlite:///a.db", "about:blank"),
    *("mailto:a@b.org", "urn:isbn:0451450523", "doi:10.1000/182", "magnet:?xt=urn:btih:c12f"),
    *("jdbc:mysql://db:3306/a", "data:text/plain;base64,YQ==", "https://a.org//b/", "s3://a-1/b"),
    *("s3://2030-logs/a", "s3://2030/a", "gs://2030_logs", "http://10-0-0-1:80/", "s3://a.1-2/b"),
]
REFERENCES = [*URIS, "", "/", "/a/b", "../a.png", "//cdn.example.org/a", "#top", "?a=b", "a/b:c"]
EMAILS = ["o'clock@example.org", "a.b+c@mail.example.co.uk", "a&b=c%d@3m.com", "a@xn--bcher-kva.de"]
HOSTS = ["localhost", "a-b.example.org", "3f2a9c", "xn--bcher-kva.example"]
IPV6 = ["::", "::1", "2001:db8::8a2e:370:7334", "::ffff:192.0.2.1", "FE80:0:0:0:0:0:0:1"]
DURATIONS = ["P1D", "PT15M", "P1Y2M3DT4H5M6S", "P2W", "PT0S", "PT31536000S"]
ORDINARY = {
    "date": ["2024-02-29", "0001-01-01"],
    "time": ["23:59:59Z", "08:30:00.25-05:00"],
    "date-time": ["2024-02-29T23:59:59Z", "1999-12-31T08:30:00.123456+05:30"],
    "iso-time": ["08:30:00", "08:30:00Z"],
    "iso-date-time": ["2024-01-31T08:30:00", "2024-01-31T08:30:00Z"],
    "local-time": ["08:30:00.5"],
    "local-date-time": ["2024-01-31T08:30:00"],
    "duration": DURATIONS,
    "iso-duration": [*DURATIONS, "-PT1.5S"],
    "email": EMAILS,
    "idn-email": [*EMAILS, "josé@bücher.de", "用户@例子.中国"],
    "hostname": HOSTS,
    "idn-hostname": [*HOSTS, "bücher.de", "例子.中国"],
    "ipv4": ["0.0.0.0", "192.168.1.255"],
    "ipv6": IPV6,
    "ipvanyaddress": ["10.0.0.1", *IPV6],
    "ipv4interface": ["10.0.0.1/24"],
    "base64": ["", "YQ==", "a+/b"],
    "base64url": ["YQ==", "a-_b"],
    "fraction": ["-1/3", "2", "0.5"],
    "uri": URIS,
    "iri": [*URIS, "https://bücher.de/straße?q=中"],
    "uri-reference": REFERENCES,
    "iri-reference": [*REFERENCES, "../straße"],
    "json-pointer": ["", "/a/0", "/a~1b/c d"],
    "relative-json-pointer": ["0", "1/a", "2#"],
    "uuid": ["00000000-0000-0000-0000-000000000000", "123E4567-e89b-12d3-a456-426614174000"],
    **{f"uuid{n}": [f"123e4567-e89b-{n}2d3-a456-426614174000"] for n in range(1, 9)},
}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", formats.PATTERNS)
def test_ordinary_values_of_a_format_can_be_written(name, backend):
    values = ORDINARY[name]
    if backend in ("outlines", "lm-format-enforcer"):  # They get the smaller patterns.
        values = [value for value in values if value.isascii() and "[" not in value]
    assert_exact(TEXT | {"format": name}, [*map(dumps, values)], [], backend)


@pytest.mark.parametrize("name", ["date-time", "time", "hostname", "uri", "uri-reference"])
def test_a_format_does_not_end_in_a_line_break(name):
    assert not accepts(constraint_for({"format": name}), dumps(ORDINARY[name][0] + "\n"))


@pytest.mark.parametrize("backend", BACKENDS)
def test_contains_evaluates_the_items_that_it_fits(backend):
    schema = {"type": "array", "contains": TEXT, "unevaluatedItems": False}
    assert_exact(schema, ['["a"]', '["a", "b"]'], ["[]", '["a", 1]'], backend)


@pytest.mark.parametrize("rules", [{"prefixItems": [INT]}, {"unevaluatedItems": INT}], ids=str)
def test_an_array_has_room_for_what_it_must_contain(rules):
    schema = rules | {"contains": TEXT}
    assert jsonschema.Draft202012Validator(schema).is_valid([1, "a"])
    assert writable(schema, '[1, "a"]')


@pytest.mark.parametrize("backend", ["llguidance", "xgrammar"])
@pytest.mark.parametrize("rules", ['"go"', '"g" start? "o"', '"go"*', "WORD\nWORD: /[go]+/"])
def test_ignored_text_may_stand_wherever_lark_allows_it(rules, backend):
    grammar = f'start: {rules}\n%ignore " "'
    parser = lark.Lark(grammar)
    assert admits(Grammar(grammar), " go", backend)
    for text in short_texts("go ", 3, 4):
        try:
            parser.parse(text)
        except lark.LarkError:
            assert not admits(Grammar(grammar), text, backend), text
        else:
            assert admits(Grammar(grammar), text, backend), text


def test_a_range_with_no_multiple_is_refused():
    with pytest.raises(SchemaError, match="No value"):
        constraint_for({"type": "number", "multipleOf": 0.5, "minimum": 0.1, "maximum": 0.4})
