"""Later snapshots share the finished parts of earlier ones, and no reader can tell."""

import json

from asyncsdk.schemas.constraint import constraint_for

MEMBERS = ", ".join(f'"k{number % 50}": ["text", {number}]' for number in range(70))
NESTED = f'{{"rows": [{"[1], " * 30}{{{MEMBERS}}}, {list(range(40))}], "end": "word"}}'


def snapshots(text):
    parser = constraint_for({}).structure.new_parser()
    for start in range(0, len(text), 3):
        parser.feed(text[start : start + 3])
        yield parser.snapshot().data


def test_what_a_reader_keeps_never_changes():
    when_read = list(map(json.dumps, snapshots(NESTED)))
    assert list(map(json.dumps, list(snapshots(NESTED)))) == when_read
    assert json.loads(when_read[-1]) == json.loads(NESTED)
