import json

from tests.calls.test_images import flag, pictures_in


def test_generate_shows_each_image_before_the_prompt(cli):
    flag().save("a.png")
    flag().resize((8, 8)).save("b.webp")
    run = cli("generate", "Same?", "--image", "a.png", "--image", "b.webp", replies=["No"])
    assert (run.code, run.out) == (0, "No\n")
    assert [picture.width for picture in pictures_in(run.engine.requests[0])] == [40, 8]
    missing = cli("generate", "Same?", "--image", "c.png")
    assert (missing.code, missing.started, "c.png" in missing.err) == (2, False, True)


def test_batch_reads_paths_beside_the_table_and_resumes(cli, tmp_path):
    (folder := tmp_path / "scans").mkdir()
    flag().save(folder / "a.png")
    (folder / "rows.csv").write_text("id;Scan\n1; a.png\n2;gone.png\n3;\n")
    command = ("batch", "scans/rows.csv", "-p", "Read it.", "--image-column", "scan")
    first = cli(*command, "-o", "out.jsonl", replies=["A flag"])
    rows = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert [picture.size for picture in pictures_in(first.engine.requests[0])] == [(40, 20)]
    assert rows[0]["result"] == "A flag"
    assert "gone.png" in rows[1]["error"]
    assert (rows[2]["result"], rows[2]["error"]) == (None, None)
    assert "0 computed, 1 restored, 1 failed, 1 skipped" in cli(*command, "-o", "out.jsonl").err

    shown = [json.loads(line) for line in cli(*command, "--dry-run").out.splitlines()]
    assert shown[0] == {"image": "scans/a.png", "prompt": "Read it."}
    assert "No such file" in shown[1]["error"]
    assert "Scan" in cli(*command[:-1], "photo").err


def test_a_row_that_has_text_and_no_image_fails(cli, tmp_path):
    (tmp_path / "rows.csv").write_text("id;Scan\n1;a.png\n2;\n")
    run = cli("batch", "rows.csv", "-p", "Read {{ id }}.", "--image-column", "scan")
    assert "no image path" in run.out.splitlines()[-1]
