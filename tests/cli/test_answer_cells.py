"""Labels as people type them, read by the kind of their field and by the rest of their column."""

import csv
import json
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from babel.dates import format_date
from babel.numbers import format_currency
from hypothesis import given
from hypothesis import strategies as st
from pydantic import Field, create_model

from asyncsdk import ConfigError, Quote
from asyncsdk.cli.review.labels import LabelFile, read_labels
from asyncsdk.cli.tables.notation import dates_in, numbers_in
from asyncsdk.cli.templates import Templates

TEXT = "We paid staples for Ann's  paper, order N/A, in NEW york."
Code = Annotated[str, Field(pattern=r"^([A-Z]{2}|[0-9.]+)$")]


@pytest.fixture
def read(tmp_path):
    def read(kind, *cells, text="Any text", delimiter=";"):
        path = tmp_path / "labels.csv"
        with path.open("w", encoding="utf-8", newline="") as file:
            rows = [("text", "value"), *((text, cell) for cell in cells)]
            csv.writer(file, delimiter=delimiter).writerows(rows)
        schema = create_model("Answer", value=(kind, ...))
        (labels,) = read_labels([LabelFile(path)], Templates("{{ text }}"), schema, None)
        return [row.value["value"] for row in labels.rows]

    return read


@pytest.mark.parametrize(
    ("kind", "cells"),
    [
        (float, {"£54.20": 54.2, "$1,250.5": 1250.5, "1,250": 1250, "USD 3": 3, ".5": 0.5}),
        (float, {"1.250,00": 1250, "1.250": 1250, "2,125": 2.125, "7,5 zł": 7.5}),
        (float, {"1 250,5 €": 1250.5, "CHF 1’250.50": 1250.5, "₹1,25,000": 125000, "1e3": 1000}),
        (float, {"(5.00)": -5, "−3": -3, "-£2": -2, "£-1": -1, "4-": -4, "+6": 6}),
        (float, {"0.125": 0.125, "1.125": 1.125}),
        (int, {"1,250": 1250, "007": 7, "￥５４": 54}),
        (int, {"1.000.000": 1000000, "2.000": 2000, "3,00": 3}),
        (Decimal, {"£54.20": "54.20", "1,250.00": "1250.00"}),
        (Literal[1, 1000], {"1.0": 1, "1,000": 1000}),
        (date, {"13/03/2026": "2026-03-13", "03/04/2026": "2026-04-03", "1.2.26": "2026-02-01"}),
        (date, {"3/13/2026": "2026-03-13", "03/04/2026": "2026-03-04"}),
        (
            date,
            {"2026-03-04": "2026-03-04", "04/04/2026": "2026-04-04", "2026年3月5日": "2026-03-05"},
        ),
        (date, {"10-May-15": "2015-05-10", "May 10, 85": "1985-05-10"}),
        (date, {"3rd April 2026": "2026-04-03", "Mar 4, 2026": "2026-03-04"}),
        (date, {"4. März 2026": "2026-03-04", "2026-03-05 00:00:00": "2026-03-05"}),
        (datetime, {"13/03/2026 2:30 PM": "2026-03-13T14:30:00"}),
        (datetime, {"3/13/2026 12:05 AM": "2026-03-13T00:05:00"}),
        (datetime, {"2026-03-13T14:30:00+01:00": "2026-03-13T14:30:00+01:00"}),
        (bool, {"TRUE": True, "no": False, "WAHR": True, "0": False}),
        (float | None, {"N/A": None, "-": None, "": None, "none": None, "0": 0}),
        (date | None, {"n/a": None}),
        (Literal["N/A", "none"] | None, {"n/a": "N/A", "None": "none", "-": None}),
        (str | None, {"N/A": None, "NA": "NA", "None": "None", "1.250": "1.250"}),
        (str, {"N/A": "N/A", "£5": "£5", "13/03/2026": "13/03/2026"}),
        (Code | None, {"NA": "NA", "N/A": None, "1.250": "1.250", "007": "007"}),
        (Quote | None, {"N/A": None, "none": None}),
    ],
    ids=lambda it: f"{it!s:.30}",
)
def test_a_column_is_read_as_its_field(read, kind, cells):
    assert read(kind, *cells) == list(cells.values())


def test_a_quote_gets_the_spelling_of_the_text(read):
    cells = {"Staples": "staples", "ann’s Paper": "Ann's paper", "n/a": "N/A", "": None}
    assert read(Quote | None, *cells, text=TEXT) == list(cells.values())
    assert read(list[Quote], json.dumps(["New York"]), text=TEXT) == [["NEW york"]]
    assert read(Quote, "Bolt", "BOLT", text="Bolts by bolt and BOLT") == ["bolt", "BOLT"]


@pytest.mark.parametrize(
    ("kind", "cells", "cause"),
    [
        (float, ["1.250", "12"], "line 2: 1.250 in the column 'value' could be 1250 or 1.25"),
        (float, ["£1,250"], "could be 1250 or 1.25"),
        (float, ["1.5", "1,5", "1.250"], "line 4: 1.250 .* could be 1250 or 1.25"),
        (Decimal, ["1.250"], "could be 1250 or 1.25"),
        (int, ["1.000"], "could be 1000 or 1.0"),
        (float, ["-inf"], "is not a finite number"),
        (float, ["15%"], "is a percentage"),
        *((float, [cell], "does not fit") for cell in ("5k", "50¢", "1,2,3", "5-7", "5²", "N/A")),
        (date, ["03/04/2026", "2026-01-20"], "could be 2026-03-04 or 2026-04-03"),
        (date, ["13/03/2026", "03/13/2026", "03/04/2026"], "line 4: .* could be"),
        *(
            (date, [x], "does not fit")
            for x in ("31/02/2026", "2026-13-03", "March 2026", "3 x 26", "10-15 May", "May 3–12")
        ),
        (datetime, ["46094"], "is a number, and not a date"),
        (float | None, ["#N/A"], "is a formula with no result"),
        (str, ["#REF!"], "is a formula with no result"),
        (Quote, ["Tex"], "the row's text does not have those words"),
    ],
    ids=lambda it: f"{it!s:.30}",
)
def test_a_cell_in_doubt_is_refused(read, kind, cells, cause):
    with pytest.raises(ConfigError, match=cause):
        read(kind, *cells)


def test_between_commas_a_point_marks_decimals_and_a_notice_says_so(read, capsys):
    assert read(float, "1.250", "2.500", delimiter=",") == [1.25, 2.5]
    assert capsys.readouterr().err.count("could be") == 1


def test_a_file_that_is_mostly_unanswered_gets_a_notice(read, capsys):
    read(float | None, "1", "", "N/A")
    assert not capsys.readouterr().err
    read(float | None, "1", "", "")
    assert "2 of 3 rows have no answer" in capsys.readouterr().err


LOCALES = st.sampled_from(["en_US", "en_GB", "de", "de_CH", "fr", "es", "pl", "pt_BR", "ru", "zh"])


@given(st.decimals(-(10**9), 10**9, places=2), st.sampled_from(["EUR", "USD", "GBP"]), LOCALES)
def test_any_amount_has_only_its_own_reading(amount, currency, locale):
    assert set(numbers_in(format_currency(amount, currency, locale=locale)).values()) == {amount}


@given(st.dates(date(2000, 1, 1), date(2035, 1, 1)), st.sampled_from(["medium", "long"]), LOCALES)
def test_any_date_is_among_its_readings(day, form, locale):
    assert day in {each.date() for each in dates_in(format_date(day, form, locale)).values()}


@given(st.text("0123456789.,-/: 'e€()TPMar", max_size=20))
def test_no_text_has_more_than_two_readings_or_raises(text):
    assert len(numbers_in(text)) <= 2
    assert len(dates_in(text)) <= 2
