"""String formats as patterns, so that all backends agree on them.

Each admits only what the validators accept; the backends' own admit February 30 and the like.
"""

_YEAR = "(?:[1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])"
_FOURS = "(?:[2468][048]|[13579][26]|0[48])"
_DATE = (
    f"(?:{_YEAR}-(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)"
    f"|(?:0[13578]|1[02])-31)|(?:[0-9]{{2}}{_FOURS}|{_FOURS}00)-02-29)"
)
_MINUTE = "(?:[01][0-9]|2[0-3]):[0-5][0-9]"
_TIME = rf"{_MINUTE}:[0-5][0-9](?:\.[0-9]{{1,9}})?"
_ZONE = f"(?:Z|[+-]{_MINUTE})"
_N = "[0-9]{1,6}"
_CLOCK_SPAN = f"T(?:{_N}H(?:{_N}M)?(?:{_N}S)?|{_N}M(?:{_N}S)?|{_N}S)"
_FINE_SPAN = _CLOCK_SPAN.replace("S", r"(?:\.[0-9]{1,6})?S")
_DAY_SPAN = f"(?:{_N}Y(?:{_N}M)?(?:{_N}D)?|{_N}M(?:{_N}D)?|{_N}D)"

_LABEL = "[A-Za-z0-9]+(?:-[A-Za-z0-9]+)*"
_HOST = rf"(?:{_LABEL}\.)*[A-Za-z][A-Za-z0-9]*(?:-[A-Za-z0-9]+)*"
_SHORT_LABEL = "[A-Za-z0-9](?:[A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
_HOSTNAME = rf"(?:{_SHORT_LABEL}\.)*[A-Za-z](?:[A-Za-z0-9-]{{0,61}}[A-Za-z0-9])?"
_EMAIL = rf"[A-Za-z0-9_+-]+(?:\.[A-Za-z0-9_+-]+)*@(?:{_LABEL}\.)+[A-Za-z]{{2,24}}"
_BYTE = "(?:25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
_IPV4 = rf"{_BYTE}(?:\.{_BYTE}){{3}}"
_HEX = "[0-9a-fA-F]"
_GROUP = f"{_HEX}{{1,4}}"


def _groups(most: int) -> str:
    return f"(?:{_GROUP}(?::{_GROUP}){{0,{most - 1}}})?" if most else ""


_IPV6 = "|".join(
    [f"{_GROUP}(?::{_GROUP}){{7}}", *(f"{_groups(n)}::{_groups(7 - n)}" for n in range(8))]
)

_CHARACTER = f"(?:[A-Za-z0-9._~!$&'()*+,;=@-]|%{_HEX}{{2}})"
_QUERY = rf"(?:\?(?:{_CHARACTER}|[:/?])*)?(?:#(?:{_CHARACTER}|[:/?])*)?"
_PATH = f"(?:/(?:{_CHARACTER}|:)*)*"
_AUTHORITY = f"(?:[A-Za-z0-9._~-]+(?::[A-Za-z0-9._~-]*)?@)?(?:{_HOST}|{_IPV4})(?::[0-9]{{1,5}})?"
_URI = (
    f"(?:[a-z][a-z0-9+.-]{{0,15}}://{_AUTHORITY}|file://"
    f"|(?:urn|mailto|tel|data):(?:{_CHARACTER}|:)+){_PATH}{_QUERY}"
)
_REFERENCE = f"{_URI}|/?(?:{_CHARACTER}+{_PATH})?{_QUERY}"
_POINTER = "(?:/(?:[^~/]|~[01])*)*"


def _uuid(version: str, variant: str) -> str:
    return f"{_HEX}{{8}}-{_HEX}{{4}}-{version}{_HEX}{{3}}-{variant}{_HEX}{{3}}-{_HEX}{{12}}"


def _base64(digit: str) -> str:
    return f"(?:{digit}{{4}})*(?:{digit}[AQgw]==|{digit}{{2}}[AEIMQUYcgkosw048]=)?"


_BODIES = {
    "date": _DATE,
    "time": _TIME + _ZONE,
    "date-time": f"{_DATE}T{_TIME}{_ZONE}",
    "iso-time": f"{_TIME}{_ZONE}?",
    "iso-date-time": f"{_DATE}T{_TIME}{_ZONE}?",
    "local-time": _TIME,
    "local-date-time": f"{_DATE}T{_TIME}",
    "duration": f"P(?:{_N}W|{_DAY_SPAN}(?:{_CLOCK_SPAN})?|{_CLOCK_SPAN})",
    "iso-duration": f"-?P(?:{_N}W|{_DAY_SPAN}(?:{_FINE_SPAN})?|{_FINE_SPAN})",
    "email": _EMAIL,
    "idn-email": _EMAIL,
    "hostname": _HOSTNAME,
    "idn-hostname": _HOSTNAME,
    "ipv4": _IPV4,
    "ipv6": _IPV6,
    "ipvanyaddress": f"{_IPV4}|{_IPV6}",
    "ipv4interface": f"{_IPV4}(?:/(?:3[0-2]|[12]?[0-9]))?",
    "base64": _base64("[A-Za-z0-9+/]"),
    "base64url": _base64("[A-Za-z0-9_-]"),
    "fraction": r"-?[0-9]+(?:/[1-9][0-9]*|\.[0-9]+)?",
    "uri": _URI,
    "iri": _URI,
    "uri-reference": _REFERENCE,
    "iri-reference": _REFERENCE,
    "json-pointer": _POINTER,
    "relative-json-pointer": f"(?:0|[1-9][0-9]*)(?:#|{_POINTER})",
    "uuid": _uuid(_HEX, _HEX),
    **{f"uuid{version}": _uuid(str(version), "[89abAB]") for version in range(1, 9)},
}

PATTERNS = {name: f"^(?:{body})$" for name, body in _BODIES.items()}
