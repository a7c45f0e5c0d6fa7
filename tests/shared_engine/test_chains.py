import json
from difflib import SequenceMatcher

from asyncsdk import Choice, RequestError
from tests.cli.ocr import example, sample_lines


async def test_an_over_long_row_in_the_middle_fails_alone(client, tmp_path):
    rows = [(key, text) for key in "ab" for text in ("Grass", "Blood", "Sky")]
    rows[1] = ("a", "word " * 5000)
    seen = {}

    def prompt(row, previous):
        seen[row] = previous
        return f"What colour is this? {row[1]}"

    async def run():
        options = {"schema": Choice(["red", "green", "blue"]), "checkpoint": tmp_path / "saved"}
        return [it async for it in client.chain(rows, prompt, key=lambda it: it[0], **options)]

    first = await run()
    assert [it.index for it in first if it.error] == [1]
    assert isinstance(first[1].error, RequestError)
    assert "too long" in str(first[1].error)
    assert seen["a", "Sky"] is first[0].result

    spent = (await client.stats()).completion_tokens
    assert [it.result for it in await run()] == [it.result for it in first]
    assert (await client.stats()).completion_tokens == spent


async def test_closing_a_run_empties_the_engine(client):
    long = {"max_tokens": 1500, "extra": {"ignore_eos": True}}
    run = client.map(["", "Tell a story.", "Tell another."], str, **long)
    assert (await anext(run)).error
    while (await client.stats()).in_flight < 2:
        pass
    await run.aclose()
    assert (await client.stats()).in_flight == 0


async def test_the_ocr_example_passes_on_only_corrections_that_are_like_their_lines(
    client, tmp_path, capsys
):
    lines = [line for line in sample_lines() if line.file.endswith(("1.png", "2.png", "3.png"))]
    failures = await example.correct(client, lines, None, tmp_path / "saved")
    records = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [record["file"] for record in records] == [line.file for line in lines]
    skipped = [record["text"] for record in records if not (record["result"] or record["error"])]
    assert skipped == [""]
    corrected = [(record["text"], record["result"]) for record in records if record["result"]]
    assert min(SequenceMatcher(None, *pair).ratio() for pair in corrected) >= 0.8
    assert len(corrected) + failures == len(lines) - 1
