"""String formats as patterns, so that all backends agree on them.

Each pattern admits only what validation accepts. The backends' own formats are looser: they admit
February 30, for example.
"""

_YEAR = "(?:[1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])"
_MULTIPLE_OF_4 = "(?:[2468][048]|[13579][26]|0[48])"  # From 04 to 96, for leap years.
_DATE = (
    f"(?:{_YEAR}-(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)"
    "|(?:0[13578]|1[02])-31)"
    f"|(?:[0-9]{{2}}{_MULTIPLE_OF_4}|{_MULTIPLE_OF_4}00)-02-29)"
)
_HOUR_MINUTE = "(?:[01][0-9]|2[0-3]):[0-5][0-9]"
_TIME = rf"{_HOUR_MINUTE}:[0-5][0-9](?:\.[0-9]{{1,9}})?"
_ZONE = f"(?:Z|[+-]{_HOUR_MINUTE})"
_AMOUNT = "[0-9]{1,6}"
_SECONDS = "[0-9]{1,9}S"
_TIME_SPAN = f"T(?:{_AMOUNT}H(?:{_AMOUNT}M)?(?:{_SECONDS})?|{_AMOUNT}M(?:{_SECONDS})?|{_SECONDS})"
_FRACTIONAL_TIME_SPAN = _TIME_SPAN.replace("S", r"(?:\.[0-9]{1,6})?S")
_DATE_SPAN = f"(?:{_AMOUNT}Y(?:{_AMOUNT}M)?(?:{_AMOUNT}D)?|{_AMOUNT}M(?:{_AMOUNT}D)?|{_AMOUNT}D)"

_LABEL = "[A-Za-z0-9]+(?:-+[A-Za-z0-9]+)*"
_SHORT_LABEL = "[A-Za-z0-9](?:[A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
# The last label is not all digits, or the name could be a broken IP address.
_LAST_LABEL = (
    "[A-Za-z](?:[A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
    "|[0-9]{1,12}(?:[A-Za-z]|[A-Za-z-][A-Za-z0-9-]{0,48}[A-Za-z0-9])"
)
# Letters that a domain name may hold anywhere: small Latin, Greek and Cyrillic ones, kana, Chinese
# characters and Hangul. Other scripts have rules about direction or about the order of marks.
_WORLD_LETTERS = (
    r"\xdf-\xf6\xf8-\xffāăąćčďđēėęěğīįıķļľłńņňőœřśşšţťūůűųźżžșț"
    r"\u03ac-\u03ce\u0430-\u045f\u3041-\u3096\u30a1-\u30fa\u30fc\u4e00-\u9fa5\uac00-\ud7a3"
)
_WORLD_LABEL = f"[a-z0-9{_WORLD_LETTERS}](?:-?[a-z0-9{_WORLD_LETTERS}]){{0,19}}"
_HOSTNAME = rf"(?:{_SHORT_LABEL}\.)*(?:{_LAST_LABEL})"
_IDN_HOSTNAME = rf"(?:(?:{_SHORT_LABEL}|{_WORLD_LABEL})\.)*(?:{_LAST_LABEL}|{_WORLD_LABEL})"
_TOP_DOMAIN = "[A-Za-z]{2,24}|xn--[a-z0-9]{2,24}"
_MAILBOX_CHARACTERS = "A-Za-z0-9!#$%&'*+/=?^_`{|}~-"


def _email(mailbox_character: str, label: str, top_domain: str) -> str:
    return rf"{mailbox_character}+(?:\.{mailbox_character}+)*@(?:(?:{label})\.)+(?:{top_domain})"


_BYTE = "(?:25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
_IPV4 = rf"{_BYTE}(?:\.{_BYTE}){{3}}"
_HEX = "[0-9a-fA-F]"
_IPV6_GROUP = f"{_HEX}{{1,4}}"


def _ipv6_groups(most: int) -> str:
    """Return a pattern for up to `most` groups of an IPv6 address."""
    return f"(?:{_IPV6_GROUP}(?::{_IPV6_GROUP}){{0,{most - 1}}})?" if most else ""


_IPV6 = "|".join(
    [
        f"{_IPV6_GROUP}(?::{_IPV6_GROUP}){{7}}",
        *(f"{_ipv6_groups(n)}::{_ipv6_groups(7 - n)}" for n in range(8)),
        f"(?:::(?:[fF]{{4}}:)?|64:ff9b::){_IPV4}",
    ]
)

_SCHEME = "[A-Za-z][A-Za-z0-9+.-]{0,15}"
_URI_CHARACTERS = "A-Za-z0-9._~!$&'()*+,;=@-"
_IRI_LETTERS = r"\xa1-\ud7ff"


def _uri(letters: str = "", *, relative: bool = False, ipv6: bool = True) -> str:
    """Return a pattern for a URI, or also a `relative` one. It may hold the further `letters`."""

    def character(others: str = "") -> str:
        return f"(?:[{letters}{others}{_URI_CHARACTERS}]|%{_HEX}{{2}})"

    user = f"(?:[A-Za-z0-9._~!$&'()*+,;=:-]|%{_HEX}{{2}})+@"
    world = _WORLD_LETTERS if letters else ""
    label = f"[A-Za-z0-9_{world}]+(?:-+[A-Za-z0-9_{world}]+)*"
    last_label = f"[0-9]*[A-Za-z_{world}](?:-*{label})?|[0-9]+-+{label}"
    name = rf"(?:{label}\.)*(?:{last_label})\.?"
    host = f"{name}|[1-9][0-9]{{0,8}}|{_IPV4}" + (rf"|\[(?:{_IPV6})\]" if ipv6 else "")
    authority = f"//(?:{user})?(?:{host})(?::[0-9]{{1,5}})?"
    path = f"(?:/{character(':/')}*)?"
    starts = f"{_SCHEME}:(?:{authority}|(?:/|///)?{character(':')}+)|file://"
    if relative:
        starts += f"|{authority}|/?{character()}+|/{character(':')}+"
    query = rf"(?:\?{character(':/?')}*)?(?:#{character(':/?')}*)?"
    # A URI such as `magnet:?xt=...` has no path, and a relative one may have only a slash.
    no_path = rf"{_SCHEME}:\?{character(':/?')}+" + (f"|/?{query}" if relative else "")
    return f"(?:{starts}){path}{query}|{no_path}"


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
    "duration": f"P(?:{_AMOUNT}W|{_DATE_SPAN}(?:{_TIME_SPAN})?|{_TIME_SPAN})",
    "iso-duration": (
        f"-?P(?:{_AMOUNT}W|{_DATE_SPAN}(?:{_FRACTIONAL_TIME_SPAN})?|{_FRACTIONAL_TIME_SPAN})"
    ),
    "email": _email(f"[{_MAILBOX_CHARACTERS}]", _LABEL, _TOP_DOMAIN),
    "idn-email": _email(
        f"[{_IRI_LETTERS}{_MAILBOX_CHARACTERS}]",
        f"{_LABEL}|{_WORLD_LABEL}",
        f"{_TOP_DOMAIN}|[{_WORLD_LETTERS}]{{2,12}}",
    ),
    "hostname": _HOSTNAME,
    "idn-hostname": _IDN_HOSTNAME,
    "ipv4": _IPV4,
    "ipv6": _IPV6,
    "ipvanyaddress": f"{_IPV4}|{_IPV6}",
    "ipv4interface": f"{_IPV4}(?:/(?:3[0-2]|[12]?[0-9]))?",
    "base64": _base64("[A-Za-z0-9+/]"),
    "base64url": _base64("[A-Za-z0-9_-]"),
    "fraction": r"-?[0-9]+(?:/[1-9][0-9]*|\.[0-9]+)?",
    "uri": _uri(),
    "iri": _uri(_IRI_LETTERS),
    "uri-reference": _uri(relative=True),
    "iri-reference": _uri(_IRI_LETTERS, relative=True),
    "json-pointer": _POINTER,
    "relative-json-pointer": f"(?:0|[1-9][0-9]*)(?:#|{_POINTER})",
    "uuid": _uuid(_HEX, _HEX),
    **{f"uuid{version}": _uuid(str(version), "[89abAB]") for version in range(1, 9)},
}

PATTERNS = {name: f"^(?:{body})$" for name, body in _BODIES.items()}
"""An anchored pattern for each format that can be enforced."""
SMALLER_PATTERNS = {
    PATTERNS[name]: f"^(?:{body})$"
    for name, body in {
        "idn-email": _BODIES["email"],
        "idn-hostname": _HOSTNAME,
        **dict.fromkeys(("uri", "iri"), _uri(ipv6=False)),
        **dict.fromkeys(("uri-reference", "iri-reference"), _uri(ipv6=False, relative=True)),
    }.items()
}
"""Stand-ins for the largest patterns, for slow backends: only ASCII, and no IPv6 host in a URI."""
