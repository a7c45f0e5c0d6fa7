"""Translates the pattern syntax of Rust, which Pydantic uses, and of JavaScript into Python's.

Where one text has a meaning in Python and another elsewhere, Python's holds. The exception is a
character class with classes nested in it, which Python reserves for that use.
"""

import re
from dataclasses import dataclass, field

from asyncsdk.schemas import limits
from asyncsdk.schemas.regex import charsets

UNICODE_PROPERTY = r"\\[pP](?:\{\^?[A-Za-z0-9 &_.:=/-]{0,99}\}|[CLMNPSZ])"
POSIX_CLASS = r"\[:\^?[A-Za-z0-9 &_.:=/-]{0,99}?:\]"
CHARACTER_CLASS = rf"\[\^?+\]?+(?:{POSIX_CLASS}|\\.|[^\]\\])*+\]?"

_ESCAPES = re.compile(
    r"""\\[xuU]\{(?P<code>[0-9a-fA-F]{1,8})\}
    | \\u(?P<high>[dD][89abAB][0-9a-fA-F]{2})\\u(?P<low>[dD][c-fC-F][0-9a-fA-F]{2})
    | \\(?P<sign>[pP])(?:(?P<letter>[clmnpsz]) | \{(?P<name>\w{1,99})!=)
    | \\b\{(?:start|end)(?:-half)?\} | \\.""",
    re.S | re.X,
)
_SPELLINGS = {
    r"\z": r"\Z",
    r"\b{start}": r"\b(?=\w)",
    r"\b{end}": r"\b(?<=\w)",
    r"\b{start-half}": r"(?<!\w)",
    r"\b{end-half}": r"(?!\w)",
}
_TOKEN = re.compile(
    rf"""\(\?\#[^)]*\)? | {CHARACTER_CLASS} | {UNICODE_PROPERTY} | \\N\{{[^}}]{{0,99}}\}} | \\.
    | \(\?(?P<flags>(?=[-a-zRU])[aimsuxRU]*(?:-[imsuxRU]+)?)[:)]
    | \(\?P?<(?P<name>[^\W\d][\w.\[\]]*)> | \([?*]?
    | (?P<repeat>(?:[*+?]|\{{[0-9]+(?:,[0-9]*)?\}})[?+]?) | .""",
    re.S | re.X,
)
_COMMENT = re.compile(r"#[^\n]*\n?")
_CLASS_PIECE = re.compile(rf"{POSIX_CLASS}|\[\^?\]?|\\.|.", re.S)
_SET_OPERATION = re.compile(r"[^\[\\](?:&&|--|~~)(?:\[|\\[pPdDsSwW])|\](?:&&|--|~~)[^\]]")
_MAX_NESTED_CLASS_LENGTH = 1000


def in_python_syntax(pattern: str, *, strict_end: bool = False) -> str:
    """Translate a pattern. With `strict_end`, `$` does not match before a final line break."""
    pattern = _ESCAPES.sub(_translate_escape, pattern)
    translator = _PatternTranslator(strict_end)
    position = 0
    while token := _TOKEN.match(pattern, position):
        position = translator.read(token)
    return translator.finish()


def _translate_escape(escape: re.Match[str]) -> str:
    if escape["code"]:
        return rf"\U{escape['code']:0>8}"
    if escape["high"]:  # JavaScript spells a character beyond U+FFFF as two surrogates.
        character = bytes.fromhex(escape["high"] + escape["low"]).decode("utf-16-be")
        return rf"\U{ord(character):08x}"
    if escape["letter"]:
        return rf"\{escape['sign']}{escape['letter'].upper()}"
    if escape["name"]:
        return rf"\{escape['sign'].swapcase()}{{{escape['name']}="
    return _SPELLINGS.get(escape[0], escape[0])


@dataclass
class _Group:
    start: int
    """The index of the piece that opens it."""
    flags: frozenset[str]
    """The flags that are on."""
    scopes: list[str] = field(default_factory=list)
    """An opening such as `(?i:` for each change of flags so far. They last to the group's end."""


class _PatternTranslator:
    """Rewrites what depends on a pattern's structure: flags, repeats of repeats and classes."""

    def __init__(self, strict_end: bool) -> None:
        self._strict_end = strict_end
        self._pieces: list[str] = []
        self._groups = [_Group(0, frozenset())]
        self._item_start = 0
        """The index of the first piece that a repeat would apply to."""
        self._after_repeat = False

    def read(self, token: re.Match[str]) -> int:
        """Translate one token, and return the position of the next."""
        text, end, group = token[0], token.end(), self._groups[-1]
        if "x" in group.flags and (comment := _COMMENT.match(token.string, token.start())):
            self._pieces.append(comment[0].removesuffix("\n") + "\n")
            return comment.end()
        item_start = len(self._pieces)
        # After the start, `(?R)` is the `regex` module's recursion and not Rust's flag.
        if token["flags"] and (text != "(?R)" or not token.start()):
            text = self._change_flags(token["flags"], opens_group=text.endswith(":"))
        elif token["repeat"]:
            item_start = self._item_start
            if self._after_repeat:
                self._pieces[item_start] = "(?:" + self._pieces[item_start]
                limits.count_text(len(self._pieces[item_start]))
                text = ")" + text
        elif text.startswith("(") and not text.startswith("(?#"):
            if name := token["name"]:
                text = f"(?P<{name}>" if name.isidentifier() else "("
            if text != "(?R)":
                self._groups.append(_Group(item_start, group.flags))
        elif text == ")" and self._groups[1:]:
            item_start = self._groups.pop().start
            text += ")" * len(group.scopes)
        elif text == "|":
            text = ")" * len(group.scopes) + "|" + "".join(group.scopes)
            limits.count_text(len(text))
        elif text == "$" and self._strict_end and "m" not in group.flags:
            text = r"\Z"
        elif text.startswith("[") and (nested := _nested_class(token.string, token.start())):
            text = charsets.to_regex(charsets.matching(f"(?V1){nested}"))
            end = token.start() + len(nested)
        self._pieces.append(text)
        self._item_start, self._after_repeat = item_start, bool(token["repeat"])
        return end

    def finish(self) -> str:
        return "".join(self._pieces) + ")" * len(self._groups[0].scopes)

    def _change_flags(self, letters: str, *, opens_group: bool) -> str:
        """Translate `(?i)` or `(?i:`. Python takes the first only at the start of a pattern."""
        # Rust's `U` and `R` set greed and line ends. Its `-u` is Python's `a`.
        added, _, removed = re.sub("[RU]", "", letters).partition("-")
        if "u" in removed:
            added, removed = added + "a", removed.replace("u", "")
        opening = f"(?{added}{'-' * bool(removed)}{removed}:"
        group = self._groups[-1]
        flags = group.flags.union(added).difference(removed)
        if opens_group:
            self._groups.append(_Group(len(self._pieces), flags))
            return opening
        group.flags = flags
        if not self._pieces and added == letters:
            return f"(?{letters})"
        group.scopes.append(opening)
        return opening


def _nested_class(pattern: str, start: int) -> str | None:
    """Return the class at `start`, if it is like `[a-z&&[^aeiou]]` or `[[a-c][x-z]]`."""
    depth = 0
    ends_inner_class = False
    for piece in _CLASS_PIECE.finditer(pattern, start, start + _MAX_NESTED_CLASS_LENGTH):
        if piece[0] == "]" and depth == 1:
            text = pattern[start : piece.end()]
            return text if ends_inner_class or _SET_OPERATION.search(text) else None
        if piece[0].startswith("[:") and not depth:
            return None
        ends_inner_class = piece[0] == "]"
        depth += (piece[0] in ("[", "[^", "[]", "[^]")) - ends_inner_class
    return None
