"""A judge for each string format that shares nothing with the SDK's patterns.

An oracle returns a false value, or raises `ValueError`, for a text that is not of its format.
"""

import base64
import datetime
import ipaddress
import json
import string
from fractions import Fraction
from urllib.parse import quote, urlsplit
from uuid import UUID

from pydantic import AnyUrl, AwareDatetime, EmailStr, NaiveDatetime, TypeAdapter

ALPHANUMERIC = set(string.ascii_letters + string.digits)
URI_CHARACTERS = ALPHANUMERIC | set("-._~:/?#[]@!$&'()*+,;=%")


def is_valid(name, text):
    try:
        return bool(ORACLES[name](text))
    except (ValueError, ZeroDivisionError):
        return False


def parses_as(kind, check=lambda value: True):
    adapter = TypeAdapter(kind)
    return lambda text: check(adapter.validate_json(json.dumps(text), strict=True))


def is_hostname(text):
    return all(
        0 < len(label) < 64 and set(label) <= ALPHANUMERIC | {"-"} and label == label.strip("-")
        for label in text.split(".")
    )


def is_uri_reference(text):
    urlsplit(text)
    escapes = [part[:2] for part in text.split("%")[1:]]
    return (
        set(text) <= URI_CHARACTERS
        and text.count("#") <= 1
        and all(len(bytes.fromhex(escape)) == 1 for escape in escapes)
    )


def is_uri(text):
    return is_uri_reference(text) and AnyUrl(text)


def as_uri(iri):
    return "".join(character if character.isascii() else quote(character) for character in iri)


def is_pointer(text):
    escapes = [part[:1] for part in text.split("~")[1:]]
    return text[:1] in ("", "/") and set(escapes) <= {"0", "1"}


def is_relative_pointer(text):
    rest = text.lstrip(string.digits)
    levels = text.removesuffix(rest)
    return levels == str(int(levels)) and (rest == "#" or is_pointer(rest))


def is_base64(alphabet):
    """Decoding skips stray characters and spare bits, so the text has to survive a round trip."""
    return lambda text: (
        base64.b64encode(base64.b64decode(text, alphabet), alphabet).decode() == text
    )


def is_uuid(version=None):
    return lambda text: str(UUID(text)) == text.lower() and version in (None, UUID(text).version)


is_duration = parses_as(datetime.timedelta)

ORACLES = {
    "date": parses_as(datetime.date),
    "time": parses_as(datetime.time, lambda time: time.tzinfo is not None),
    "date-time": parses_as(AwareDatetime),
    "iso-time": parses_as(datetime.time),
    "iso-date-time": parses_as(datetime.datetime),
    "local-time": parses_as(datetime.time, lambda time: time.tzinfo is None),
    "local-date-time": parses_as(NaiveDatetime),
    # Unlike ISO 8601, RFC 3339 has no signs or fractions in a duration.
    "duration": lambda text: is_duration(text) and text.isalnum(),
    "iso-duration": is_duration,
    "email": parses_as(EmailStr),
    "idn-email": parses_as(EmailStr),
    "hostname": is_hostname,
    "idn-hostname": lambda text: is_hostname(text.encode("idna").decode()),
    "ipv4": ipaddress.IPv4Address,
    "ipv6": ipaddress.IPv6Address,
    "ipvanyaddress": ipaddress.ip_address,
    "ipv4interface": ipaddress.IPv4Interface,
    "base64": is_base64(b"+/"),
    "base64url": is_base64(b"-_"),
    "fraction": lambda text: Fraction(text) is not None,
    "uri": is_uri,
    "iri": lambda text: is_uri_reference(as_uri(text)) and AnyUrl(text),
    "uri-reference": is_uri_reference,
    "iri-reference": lambda text: is_uri_reference(as_uri(text)),
    "json-pointer": is_pointer,
    "relative-json-pointer": is_relative_pointer,
    "uuid": is_uuid(),
    **{f"uuid{version}": is_uuid(version) for version in range(1, 9)},
}
