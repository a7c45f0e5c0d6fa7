"""How a model spells tool calls. The mask and the reader are both made from this."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

TAG = re.compile(r"<[^<>]+>|\[/?[A-Z_]+\]")
NAME = "\x01"
"""In a format, this stands for the tool's name where it is written a second time."""
CALL_ID = "\x02"
"""This stands for an id that the model makes up."""
BARE_KEY = r"[^,:<\[\]{}\x00-\x1f]+"
"""A key that needs no quotes, in a format that allows that."""
_ID_MEMBER = f', "id": "{CALL_ID}"'
ID_PATTERN = "[A-Za-z0-9]{9}"
"""The ids that every template takes. Mistral's take no other."""
_MAY_START_AN_ANSWER = re.compile(r"[{\[]|.{,4}\Z")


class Members(NamedTuple):
    """How arguments are written, where they are not one JSON object.

    `first`, then each key, `assign` and value with `between` them, and then `last`.
    """

    first: str = ""
    assign: str = "="
    between: str = ", "
    last: str = ""
    empty: str = ""
    """All that is written if there are no arguments."""
    value_end: str = ""
    """If set, it follows each value, and a string has no quotes."""
    assign_text: str = ""
    """With `value_end`, it takes the place of `assign` before a string."""
    quote: str = ""
    """If set, it encloses a string, which has no escapes. Then keys are bare and commas tight.

    Otherwise a value is written as in JSON or Python."""
    is_sorted: bool = False
    """Whether the keys come in alphabetical order, and not in the schema's."""


class Start(NamedTuple):
    """One way to begin a turn's first call."""

    trigger: str
    """The text after which only a call may follow."""
    is_tag: bool
    """Whether text may come before the trigger."""
    text: str
    """All of it, up to the arguments."""
    name: str


class ToolCallFormat(NamedTuple):
    """The text around a turn's calls. Each call is a name, `infix`, and the arguments."""

    opening: str
    infix: str
    separator: str | None
    """`None` if a turn can hold only one call."""
    closing: str
    members: Members | None = None
    variants: tuple[tuple[str, str], ...] = ()
    """Other pairs of `opening` and `infix` that the model also writes."""

    def head(self, name: str, infix: str | None = None) -> str:
        return name + (infix or self.infix).replace(NAME, name)

    def starts(self, names: Collection[str]) -> list[Start]:
        starts = []
        for opening, infix in ((self.opening, self.infix), *self.variants):
            tag = TAG.match(opening)
            for name in names:
                text = opening + self.head(name, infix)
                # JSON or a bracket commits to a call only once a tool's name has followed.
                trigger = text if _MAY_START_AN_ANSWER.match(opening) else opening
                is_tag = bool(tag) or opening.startswith("<")
                starts.append(Start(tag[0] if tag else trigger, is_tag, text, name))
        return starts

    def write(self, calls: Iterable[tuple[str, str]]) -> str:
        """Spell calls, given each one's name and the text of its arguments."""
        separator = self.separator or f"{self.closing}\n{self.opening}"
        inner = separator.join(self.head(name) + arguments for name, arguments in calls)
        return shortest_text(f"{self.opening}{inner}{self.closing}")

    def example(self) -> str:
        """Spell a call that has one string argument, or two calls if a turn may hold several."""
        arguments = '{"parameter": "value"}'
        if (members := self.members) is not None:
            quote = "" if members.value_end else members.quote or '"'
            value = f"{members.assign_text or members.assign}{quote}value{quote}{members.value_end}"
            arguments = f"{members.first}parameter{value}{members.last}"
        names = ["tool_name", "other_tool"] if self.separator is not None else ["tool_name"]
        return self.write((name, arguments) for name in names)

    def texts(self) -> list[str]:
        """Return all of its fixed texts."""
        members = [text for text in self.members or () if isinstance(text, str)]
        variants = [text for variant in self.variants for text in variant]
        return [self.example(), *members, *variants]


def pattern_of(text: str) -> str:
    """Write part of a format as a regular expression, which Python and llguidance both read."""
    if _ID_MEMBER in text:  # A template writes it, but a model often does not.
        before, _, after = text.partition(_ID_MEMBER)
        return f'{pattern_of(before)}(?:, "id": "{ID_PATTERN}")?{pattern_of(after)}'
    escaped = re.sub(r"[!-/:-@\[-^`{-~\n\t]", lambda found: f"\\x{ord(found[0]):02x}", text)
    return escaped.replace(CALL_ID, ID_PATTERN)


def shortest_text(text: str) -> str:
    """Return a text that matches `pattern_of(text)`."""
    return text.replace(_ID_MEMBER, "").replace(CALL_ID, "call00000")


@dataclass(frozen=True)
class ToolCallRules:
    """All that decides which calls a turn may hold. It travels to the hook."""

    format: ToolCallFormat
    schemas: dict[str, Mapping[str, Any]]
    """The arguments of each tool that may be called."""
    several: bool
    allows_text: bool
    """Whether the turn may be plain text, or start with some."""
    tokens: Mapping[str, int]
    """The ids of the control tokens in the format."""
    source: str | None = None
    """The text that quotes in the arguments are copied from."""

    def trigger_tokens(self) -> list[int]:
        triggers = {start.trigger for start in self.format.starts([""])}
        return [token for name, token in self.tokens.items() if name in triggers]

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        *texts, members, variants = fields["format"]
        parts: list[Any] = [*texts, members and Members(*members), tuple(map(tuple, variants))]
        return cls(**{**fields, "format": ToolCallFormat(*parts)})
