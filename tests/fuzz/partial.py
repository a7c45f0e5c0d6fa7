"""The partial parser agrees with `json.loads` however the text is cut, and never raises."""

import itertools
import json

from asyncsdk.schemas.constraint import constraint_for
from asyncsdk.support.json_text import JsonScanner

SEEDS = [
    b"\x01\x03" + seed.encode()
    for seed in (
        '[{"a": [1, -2.5e3, true], "b": null}, "x\\n\\u00e9", []]',
        '{"k": "\\ud83c\\udf29\\ud83c \\\\ é", "": {}}',
        '[ "ab" , [1], false ]',
        "12",
        '["\\x", tru]',
    )
]
WORDS = r'true null NaN \ud83c \udf29 \u0041 \" \\ "a": 1e5 [] {}'.split()

_SCHEMAS = ({}, {"items": {"anyOf": [{"enum": ["ab", [1]]}, {}]}})


def check(data):
    text = data[2:].decode(errors="ignore")
    sizes = itertools.cycle([1 + byte % 8 for byte in data[:2]] or [1])
    parser = constraint_for(_SCHEMAS[sum(data[:1]) // 128]).structure.new_parser()
    scanner, marks, shown, position = JsonScanner(), [], [], 0
    while position < len(text):
        piece = text[position : (position := position + next(sizes))]
        marks += scanner.feed(piece)
        parser.feed(piece)
        shown += [parser.snapshot().data] if parser.changed else []
    parser.finish()
    shown += [parser.snapshot().data] if parser.changed else []
    try:
        whole = json.loads(text, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError):
        return
    assert repr(shown[-1]) == repr(whole), text
    assert all(_leads_to(part, whole) for part in shown), text
    if isinstance(whole, list):
        items = [mark for mark in marks if mark.kind != "open" and len(mark.path) == 1]
        assert repr([json.loads(text[item.start : item.end]) for item in items]) == repr(whole)


def _without_repeats(pairs):
    if len(dict(pairs)) < len(pairs):
        raise ValueError("A later value replaces one that was shown.")
    return dict(pairs)


def _leads_to(part, whole):
    if isinstance(part, dict):
        return all(_leads_to(value, whole[key]) for key, value in part.items())
    if isinstance(part, list):
        return len(part) <= len(whole) and all(map(_leads_to, part, whole))
    return whole.startswith(part) if isinstance(part, str) else repr(part) == repr(whole)
