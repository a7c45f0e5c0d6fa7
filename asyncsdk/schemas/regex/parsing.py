"""Parses a pattern with Python's own parser, and reads sets of characters from the result."""

import re
import re._parser as sre  # type: ignore[import-not-found]
from collections.abc import Iterator
from typing import Any

from asyncsdk.schemas import budget
from asyncsdk.schemas.regex import charsets
from asyncsdk.schemas.regex.charsets import EVERYTHING, Charset
from asyncsdk.schemas.regex.syntax import POSIX_CLASS, UNICODE_PROPERTY, in_python_syntax

Item = tuple[Any, Any]
"""One part of a parsed pattern: an operator of `re._parser`, and its argument."""

_TOKENS = re.compile(rf"{UNICODE_PROPERTY}|{POSIX_CLASS}|\\.|\[\^?\]?|.", re.S)
_BEYOND_ASCII = charsets.complement(((0, 0x7F),))
_NAMED_SET = re.compile(r"\\[dDsSwWpP]|\[:.")


def parse(pattern: str) -> tuple[list[Item], int]:
    """Return the pattern's items and its flags."""
    tree = sre.parse("".join(_with_plain_classes(in_python_syntax(pattern))))
    return list(tree), tree.state.flags


def _with_plain_classes(pattern: str) -> Iterator[str]:
    """Spell out the sets of characters that the `regex` module reads and Python's `re` does not."""
    in_class = negated = False
    tokens = _TOKENS.findall(pattern)
    for index, token in enumerate(tokens):
        if in_class and token == "-" and any(map(_NAMED_SET.match, tokens[index - 1 : index + 2])):
            yield r"\-"  # As in `[\w-.]`, where the dash cannot form a range.
        elif token[2:] and (token[1] in "pP" or (in_class and token.startswith("[:"))):
            # A Unicode property or a POSIX class: list its characters.
            charset = charsets.matching(f"[{token}]")
            if token.startswith("[:") and not token.startswith("[:^") and not negated:
                # Rust keeps a POSIX class to ASCII, so take the reading that admits less.
                charset = charsets.without(charset, _BEYOND_ASCII)
            body = charsets.class_body(charset)
            budget.spend(32 * len(body))  # The parser makes objects for each character.
            yield body if in_class else f"[{body}]"
        elif in_class:
            in_class = not token.endswith("]") or token.startswith("\\")
            # Without the escape, `re` warns about nested sets.
            yield "\\" + token if token[0] in "[&~|" else token
        else:
            in_class = token.startswith("[") and not token.startswith("[:")
            negated = token.startswith("[^")
            yield token


def charset_of(item: Item, flags: int, ascii_words: bool, negated: bool = False) -> Charset | None:
    """Return the characters that an item matches, or `None` unless it always matches exactly one.

    `ascii_words` is as in `Dialect`. `negated` says that the item is inside `[^...]`.
    """
    operator, argument = item
    if operator in (sre.LITERAL, sre.RANGE):
        charset: Charset = (argument if operator is sre.RANGE else (argument, argument),)
        return charsets.with_both_cases(charset) if flags & re.I else charset
    if operator is sre.NOT_LITERAL:
        return charsets.complement(charset_of((sre.LITERAL, argument), flags, ascii_words) or ())
    if operator is sre.ANY:
        return EVERYTHING if flags & re.S else charsets.complement(charsets.from_characters("\n"))
    if operator is sre.CATEGORY:
        return _category_charset(str(argument), flags, ascii_words, negated)
    if operator is sre.IN:
        negated = argument[0][0] is sre.NEGATE
        members = [charset_of(member, flags, ascii_words, negated) for member in argument[negated:]]
        charset = charsets.union(span for member in members for span in member or ())
        return charsets.complement(charset) if negated else charset
    if operator is sre.SUBPATTERN and len(argument[3]) == 1 and not any(argument[1:3]):
        return charset_of(argument[3][0], flags, ascii_words)  # One item, and no flags of its own.
    if operator is sre.BRANCH and all(len(branch) == 1 for branch in argument[1]):
        options = [charset_of(branch[0], flags, ascii_words) for branch in argument[1]]
        if None not in options:
            return charsets.union(span for option in options for span in option or ())
    return None


def _category_charset(name: str, flags: int, ascii_words: bool, negated: bool) -> Charset:
    r"""Return the characters of `\d`, `\s`, `\w` or an inverse, as far as all dialects agree."""
    inverse = "_NOT_" in name
    narrow, wide = {
        "DIGIT": ("[0-9]", r"\d"),
        "SPACE": (r"[ \t\n\r\f\v]", r"[\s\x1c-\x1f]"),
        "WORD": (r"(?a:\w)" if ascii_words else r"[\p{L}0-9_]", r"\w"),
    }[name.rpartition("_")[2]]
    if flags & re.A:
        narrow = wide = narrow if "WORD" not in name else r"(?a:\w)"
    # Where the set will be complemented, the widest reading leaves the fewest characters.
    use_wide = inverse != negated and not (ascii_words and "SPACE" not in name)
    charset = charsets.matching(wide if use_wide else narrow)
    return charsets.complement(charset) if inverse else charset
