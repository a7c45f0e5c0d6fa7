"""Translates GBNF to Lark, so that one parser checks sentences of both."""

import re
from functools import cache

import lark

from asyncsdk.errors import SchemaError
from asyncsdk.schemas import limits
from asyncsdk.schemas.regex import charsets

_SYNTAX = r"""
start: rule+
rule: HEAD choice
choice: sequence ("|" sequence)*
sequence: item*
?item: atom | item COUNT -> repeat
?atom: NAME -> name | STRING -> string | CLASS -> charset | "." -> dot | "(" choice ")"
HEAD.2: /[\w-]+\s*::=/
NAME: /[\w-]+/
STRING: /"(\\.|[^"\\])*"/s
CLASS: /\[(\\.|[^\]\\])*\]/s
COUNT: /[*+?]|\{\s*\d+\s*(,\s*\d*\s*)?\}/
%ignore /\s+|#[^\n]*/
"""
_CHARACTER = r"\\x[0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|\\U[0-9a-fA-F]{8}|\\.|."
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_OCTAL = {"\\\\": r"\134", '"': r"\042"}


def gbnf_to_lark(text: str) -> str:
    """Return a Lark grammar with the same sentences. Its rules are renamed."""
    tree = _parser().parse(text)
    defined = [re.sub(r"\s*::=", "", str(rule.children[0])) for rule in tree.find_data("rule")]
    if "root" not in defined:
        raise SchemaError("The GBNF grammar has no `root` rule.")
    if len(set(defined)) < len(defined):
        raise SchemaError("The GBNF grammar defines a rule twice.")
    names = {name: f"r{index}" for index, name in enumerate(defined)} | {"root": "start"}
    try:
        translated: str = _LarkWriter(names).transform(tree)
    except lark.exceptions.VisitError as error:
        raise error.orig_exc from None
    return translated


@cache
def _parser() -> lark.Lark:
    return lark.Lark(_SYNTAX, parser="lalr")


class _LarkWriter(lark.Transformer[lark.Token, str]):
    """Has one method for each rule of `_SYNTAX`, which returns that part as Lark text."""

    def __init__(self, names: dict[str, str]) -> None:
        super().__init__()
        self._names = names
        self._group_rules: list[str] = []

    def start(self, rules: list[str]) -> str:
        return "\n".join([*rules, *self._group_rules, "nothing:"])

    def rule(self, children: list[str]) -> str:
        head, body = children
        return f"{self.name([head.removesuffix('::=').strip()])}: {body}"

    def choice(self, sequences: list[str]) -> str:
        # A rule of its own keeps Lark from multiplying out the groups of a long sequence.
        self._group_rules.append(f"g{len(self._group_rules)}: {' | '.join(sequences)}")
        return f"g{len(self._group_rules) - 1}"

    def sequence(self, items: list[str]) -> str:
        return " ".join(items) or "nothing"

    def repeat(self, children: list[str]) -> str:
        item, count = children
        if not count.startswith("{"):
            return self.choice([f"{item}{count}"])
        least, comma, most = re.sub(r"[{}\s]", "", count).partition(",")
        if comma and not most:
            return self.choice([f"{item}~{least} {item}*"])
        return self.choice([f"{item}~{least}..{most or least}"])

    def name(self, children: list[str]) -> str:
        if children[0] not in self._names:
            raise SchemaError(f"The GBNF grammar uses `{children[0]}`, but does not define it.")
        return self._names[children[0]]

    def string(self, children: list[str]) -> str:
        codes = [_code_point(piece) for piece in re.findall(_CHARACTER, children[0][1:-1], re.S)]
        limits.check_encodable("grammar", "".join(map(chr, codes)))
        return _terminal([((code, code),) for code in codes]) if codes else "nothing"

    def charset(self, children: list[str]) -> str:
        body = children[0][1:-1]
        spans = re.findall(f"({_CHARACTER})(?:-({_CHARACTER}))?", body.removeprefix("^"), re.S)
        found = charsets.union((_code_point(low), _code_point(high or low)) for low, high in spans)
        return _terminal([charsets.complement(found) if body.startswith("^") else found])

    def dot(self, children: list[str]) -> str:
        return _terminal([charsets.EVERYTHING])


def _code_point(piece: str) -> int:
    """Return the code point of one character or escape."""
    if len(piece) == 1:
        return ord(piece)
    if len(piece) > 2:
        return int(piece[2:], 16)
    escaped = piece[1]
    if escaped.isalnum() and escaped not in _ESCAPES:
        raise SchemaError(f"GBNF has no escape `{piece}`.")
    return ord(_ESCAPES.get(escaped, escaped))


def _terminal(sets: list[charsets.Charset]) -> str:
    """Write a Lark terminal that matches one character from each set in turn."""

    def in_octal(escape: re.Match[str]) -> str:
        if escape[1]:
            return f"\\{int(escape[1], 16):03o}"
        return _OCTAL.get(escape[0], escape[0])

    # Lark undoes `\x` escapes before it compiles a pattern, so they are given in octal.
    pattern = "".join(map(charsets.to_regex, sets))
    escaped = re.sub(r'\\x([0-9a-f]{2})|\\\\|"|\\.', in_octal, pattern)
    return f"/{escaped}/"
