from pathlib import Path

from mypy import api

ROOT = Path(__file__).parents[2]


def test_mypy_infers_values_and_rejects_mistakes(monkeypatch):
    monkeypatch.chdir(ROOT)
    output, _, status = api.run(["tests/typing/usage.py"])
    assert status == 0, output
