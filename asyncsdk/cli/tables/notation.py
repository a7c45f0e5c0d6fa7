"""Reads numbers and dates as people write them. A text may have one reading for each notation."""

import re
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from functools import cache
from typing import NamedTuple

POINT, COMMA = "a decimal point", "a decimal comma"
DAY_FIRST, MONTH_FIRST = "the day first", "the month first"

# The locales whose names of months and currencies are known.
_LOCALES = "en en_GB cs da de es fi fr hu it nb nl pl pt ro ru sv tr uk zh".split()
_NUMBER_LOCALES = (("en", POINT, ","), ("en_IN", POINT, ","), ("de", COMMA, "."))
_LONGEST = 80
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {ord("￥"): ord("¥")}
_AMOUNT = re.compile(r"(\D*?)((?:\d|(?<!\w)[.,](?=\d))(?:[\d.,'’\s]*\d)?(?:[eE][+-]?\d\d?)?)(\D*)")
_SPACING = re.compile(r"['’\s]")
_MINUS = re.compile("[-−–]")
_TIME = re.compile(r"(?:T|,?\s+)(\d\d?:\d\d(?::\d\d)?(?:\s*[AP]M)?)$", re.IGNORECASE)
_RANGE_OF_DAYS = re.compile(r"\b\d\d?(?:st|nd|rd|th|\.)?\s*[-–/&+]\s*\d\d(?!\d)")
_DATE_PART = re.compile(r"(\d+)(?:st|nd|rd|th|er|[年月日])?|\b(?:of|de|г|r)\b|([^\W\d_]+)")

MISSING = frozenset(("n/a", "n.a.", "n.a", "na", "nan", "null", "none", "nil", "-", "–", "—", "--"))
"""How people and programs write that there is no value, in lower case."""


class _Names(NamedTuple):
    currencies: set[str]
    months: dict[str, int]


def narrow(text: str) -> str:
    """Replace the full-width forms of East Asian keyboards. NFKC would also turn `5²` into `52`."""
    return text.translate(_FULL_WIDTH)


def numbers_in(text: str) -> dict[str, Decimal]:
    """Return what an amount such as `£54.20`, `1 250,00 €` or `(5)` is in each notation."""
    from babel.numbers import NumberFormatError, parse_decimal

    text = narrow(text)
    bracketed = text.startswith("(") and text.endswith(")")
    if len(text) > _LONGEST:
        return {}
    match = _AMOUNT.fullmatch(text[1:-1] if bracketed else text)
    if match is None:
        return {}
    before, digits, after = match.groups()
    currency, minuses = _MINUS.subn("", before.removeprefix("+") + after)
    currency, negations = currency.strip(), minuses + bracketed
    if negations > 1 or (currency and currency not in _names().currencies):
        return {}
    readings = {}
    for locale, notation, group in _NUMBER_LOCALES:
        if not (group in digits and _SPACING.search(digits)):  # Thousands have only one mark.
            with suppress(NumberFormatError, ArithmeticError):
                number = parse_decimal(_SPACING.sub(group, digits), locale, strict=True)
                readings[notation] = number.copy_negate() if negations else number
    return readings


def dates_in(text: str) -> dict[str, datetime]:
    """Return what a date such as `13/03/2026` or `Mar 13, 2026 2:30 PM` is in each notation."""
    from babel.dates import parse_time

    if len(text) > _LONGEST:
        return {}
    day, clock, *_ = *_TIME.split(narrow(text)), "0:00"
    with suppress(ValueError):
        time = parse_time(clock, "en_US")
        return {notation: datetime.combine(each, time) for notation, each in _days_in(day).items()}
    return {}


def _days_in(text: str) -> dict[str, date]:
    from babel.dates import parse_date

    parts = _DATE_PART.findall(text.casefold())
    numbers = [number for number, _ in parts if number]
    months = [_names().months.get(word, 0) for _, word in parts if word]
    if len(numbers) + len(months) != 3 or len(months) > 1:
        return {}
    if months and _RANGE_OF_DAYS.search(text):  # In `10-15 May`, 15 is no year.
        return {}
    is_year_first = len(numbers[0]) == 4
    year = numbers.pop(0 if is_year_first else -1)
    first, second = (*months, *map(int, numbers))
    orders = {MONTH_FIRST: (first, second), DAY_FIRST: (second, first)}
    if months or is_year_first:  # Either leaves only one order.
        orders[DAY_FIRST] = (first, second)
    readings = {}
    for notation, (month, day) in orders.items():
        if month <= 12 and len(year) in (2, 4):  # Babel would swap a larger month with the day.
            with suppress(ValueError, OverflowError):
                readings[notation] = parse_date(f"{day}/{month}/{year}", "en", format="d/M/y")
    return readings


@cache
def _names() -> _Names:
    from babel import Locale

    names = _Names(set(), {})
    for locale in map(Locale.parse, _LOCALES):
        names.currencies.update(locale.currencies, locale.currency_symbols.values())
        for context in ("format", "stand-alone"):
            for width in ("wide", "abbreviated"):
                for month, name in locale.months[context][width].items():
                    names.months.setdefault(name.casefold().rstrip("."), month)
    return names
