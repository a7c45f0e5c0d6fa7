"""A template such as `{{ row }}` names no column, so the header is found from the file alone."""

import pytest

from asyncsdk.cli.tables import open_table


def read(folder, content, **how):
    (path := folder / "table.csv").write_text(content)
    with open_table(path, **how) as table:
        return table.columns, [list(row.values()) for row in table]


@pytest.mark.parametrize("header", ["text", "What they said"])
@pytest.mark.parametrize(
    "cells",
    [
        ["One, two", "Three, four"],
        ["One, two"],
        ["One", "Two, three", "Four, five", "Six, seven"],
        ["a,b", "c,d,e", "f,g", "h"],
        ["One; two", "Three; four"],
        ["Main Street, 5", "High Street, 7"],
        ["1,5", "2,25"],
        ["a, b; c | d\t e", "f, g; h | i\t j"],
    ],
    ids=str,
)
def test_no_row_of_one_column_is_lost(tmp_path, header, cells):
    content = "\n".join([header, *cells])
    assert read(tmp_path, content) == ([header], [[cell] for cell in cells])


def test_one_column_that_could_be_a_table_says_so(tmp_path, capsys):
    content = "colours\nred,green\nblue,white\n"
    assert read(tmp_path, content) == (["colours"], [["red,green"], ["blue,white"]])
    assert "one column, 'colours'. If that is the title" in capsys.readouterr().err
    assert read(tmp_path, content, header_line=2) == (["red", "green"], [["blue", "white"]])


@pytest.mark.parametrize(
    ("content", "row"),
    [
        ("Report\nname,city\nAna,7\n", ["Ana", "7"]),
        ("Report\nname, city\nAna, 7\n", ["Ana", "7"]),
        ('Report\nname,city\nAna,"Faro, PT"\n', ["Ana", "Faro, PT"]),
        ("Report\n\nname,city\nAna,Faro\n", ["Ana", "Faro"]),
        ("Report,\nname,city\nAna,Faro\n", ["Ana", "Faro"]),
        ("Our members\nname,city\nAna,Faro\n", ["Ana", "Faro"]),
    ],
)
def test_a_title_is_still_skipped_with_a_notice(tmp_path, capsys, content, row):
    assert read(tmp_path, content) == (["name", "city"], [row])
    assert "is no title, pass --header-line" in capsys.readouterr().err


@pytest.mark.parametrize(
    "table",
    ["region,2023,2024\nEU,1,2\nUS,3,4\n", "name,city,note\nAnn,Faro,x\nBob,Rome\nCy,Oslo,y\n"],
)
def test_a_title_above_three_columns_changes_nothing(tmp_path, table):
    assert read(tmp_path, f"Report\n{table}") == read(tmp_path, table)
