"""Checks string formats: jsonschema's checkers, made strict where they pass broken values."""

import re
from collections.abc import Callable
from email.errors import MessageError
from email.headerregistry import Address
from functools import partial

from jsonschema import Draft202012Validator, FormatChecker

_STOCK = Draft202012Validator.FORMAT_CHECKER
_MAY_END_A_LINE = ("regex", "json-pointer", "relative-json-pointer")
_NOT_ASCII = re.compile(r"[^\x00-\xa0]")


def _conforms(name: str, text: str) -> bool:
    # Several of the checkers use a pattern whose `$` lets a final line break through.
    return (name in _MAY_END_A_LINE or not text.endswith("\n")) and _STOCK.conforms(text, name)


def _is_email(text: str) -> bool:
    """Whether the text is one bare address. jsonschema only looks for an `@`."""
    try:
        address = Address(addr_spec=text)
    except (MessageError, ValueError, IndexError, AttributeError):  # Its parser raises all four.
        return False
    local_part, _, domain = text.rpartition("@")
    # The parser skips comments and blanks, which belong to a mail header and not to the address.
    is_bare = domain == address.domain and (
        local_part == address.username or local_part[0] == local_part[-1] == '"'
    )
    return text.isascii() and is_bare and (domain[0] == "[" or _conforms("hostname", domain))


def _conforms_in_ascii(check: Callable[[str], bool], stand_in: str, text: str) -> bool:
    """Check an international form, in which any character may take the place of `stand_in`."""
    return check(_NOT_ASCII.sub(stand_in, text))


def _check_string(check: Callable[[str], bool], value: object) -> bool:
    return not isinstance(value, str) or check(value)


def _format_checker() -> FormatChecker:
    checks: dict[str, Callable[[str], bool]] = {
        **{name: partial(_conforms, name) for name in _STOCK.checkers},
        "email": _is_email,
        "idn-email": partial(_conforms_in_ascii, _is_email, "a"),
        # jsonschema's checker for these two refuses an ordinary IPv6 host, and is slow.
        "iri": partial(_conforms_in_ascii, partial(_conforms, "uri"), "%41"),
        "iri-reference": partial(_conforms_in_ascii, partial(_conforms, "uri-reference"), "%41"),
    }
    checker = FormatChecker(())
    for name, check in checks.items():
        checker.checks(name)(partial(_check_string, check))
    return checker


FORMAT_CHECKER = _format_checker()
