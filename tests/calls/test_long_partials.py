"""Snapshots of long lists and dicts reuse their copies, and no reader can tell."""

import json
import random

import pytest

from asyncsdk.schemas.constraint import constraint_for
from asyncsdk.schemas.partial import copies

MEMBERS = ", ".join(f'"k{number % 50}": ["text", {number}]' for number in range(70))
NESTED = f'{{"rows": [{"[1], " * 30}{{{MEMBERS}}}, {list(range(40))}], "end": "word"}}'


def snapshots(text):
    parser = constraint_for({}).structure.new_parser()
    for start in range(0, len(text), 3):
        parser.feed(text[start : start + 3])
        yield parser.snapshot().data


@pytest.mark.parametrize("share_kept", [0, 0.1, 1])
def test_what_a_reader_keeps_never_changes(monkeypatch, share_kept):
    expected = list(map(json.dumps, snapshots(NESTED)))
    monkeypatch.setattr(copies, "_MIN_MEMBERS", 1)
    chance, kept = random.Random(0), []
    for data, text in zip(snapshots(NESTED), expected, strict=True):
        assert json.dumps(data) == text
        if chance.random() < share_kept:
            part = data
            while part and isinstance(part, list | dict) and chance.random() < 0.6:
                part = part[-1 if isinstance(part, list) else next(reversed(part))]
            kept.append((part, json.dumps(part)))
    assert all(json.dumps(part) == text for part, text in kept)


@pytest.mark.parametrize("members", [list(range(3000)), dict.fromkeys(map(str, range(3000)), 0)])
def test_a_long_container_is_copied_a_few_times(monkeypatch, members):
    made = []
    make = copies._Copy
    monkeypatch.setattr(copies, "_Copy", lambda members: made.append(None) or make(members))
    for data in snapshots(json.dumps({"members": members})):
        last = data
    assert last == {"members": members}
    assert len(made) == 2
