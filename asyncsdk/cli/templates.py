"""Prompt templates and grouping expressions, in Jinja's sandbox. Cells are only ever data."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from jinja2 import ChainableUndefined, StrictUndefined, TemplateSyntaxError, meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from asyncsdk.cli.columns import find_column
from asyncsdk.cli.tables import Row, Table
from asyncsdk.errors import ConfigError

NO_VALUE = ChainableUndefined()
"""Stands for a JSON value at the start of a chain. It is false, and it and its fields are empty."""

_ROWS = ("row", "next")


def _first_words(text: object, count: int) -> str:
    return " ".join(str(text).split()[:count])


def _last_words(text: object, count: int) -> str:
    return " ".join(str(text).split()[-count:] if count else ())


class _Sandbox(ImmutableSandboxedEnvironment):
    def __init__(self) -> None:
        super().__init__(
            undefined=StrictUndefined,
            keep_trailing_newline=True,
            finalize=lambda value: "" if value is None else value,
        )
        self.globals.clear()  # They would hide columns with names such as `range`.
        self.filters.update(first_words=_first_words, last_words=_last_words)

    def getattr(self, obj: Any, attribute: str) -> Any:
        """A column or field called `items` comes before the method of that name."""
        if isinstance(obj, Mapping):
            with suppress(KeyError):
                return obj[attribute]
        return super().getattr(obj, attribute)


class _Cells(dict[str, Any]):
    """A row that also answers to the template's spelling of its columns."""

    aliases: Mapping[str, str]
    exists: bool

    def __missing__(self, name: str) -> Any:
        return self[self.aliases[name]]

    def __bool__(self) -> bool:
        return self.exists


class Templates:
    """A job's prompt and grouping expression. `bind` must come before the rows."""

    def __init__(self, prompt: str, group_by: str | None) -> None:
        sandbox = _Sandbox()
        flag = "The prompt template"
        try:
            self._trees = [sandbox.parse(prompt)]
            self._prompt = sandbox.from_string(prompt)
            variables = meta.find_undeclared_variables(self._trees[0])
            flag = "--group-by"
            self._group = sandbox.compile_expression(group_by or "none", undefined_to_none=False)
            self._trees.append(sandbox.parse(f"{{{{ {group_by or 'none'} }}}}"))
            grouping = meta.find_undeclared_variables(self._trees[1])
        except TemplateSyntaxError as error:
            raise ConfigError(f"{flag} is wrong at line {error.lineno}: {error.message}") from None
        except Exception as error:  # Jinja leaves deep nesting and huge numbers to Python.
            raise ConfigError(f"{flag} cannot be compiled: {error}") from None
        if not variables:
            raise ConfigError("The prompt template uses no column. Write one as {{ name }}.")
        if "previous" in grouping:
            raise ConfigError("--group-by cannot use `previous`: groups are formed beforehand.")
        self.chained = "previous" in variables
        bare = (variables | grouping) - {"previous", *_ROWS}
        self.wanted = sorted({*bare, *self._fields_of(*_ROWS)})
        self._aliases: dict[str, str] = {}
        self._blank: Row = {}

    def bind(self, table: Table, fields: Sequence[str]) -> None:
        """Check every name against the table's columns, and the result's fields if it has any."""
        if table.columns:
            self._aliases = {it: find_column(it, table.columns, table.name) for it in self.wanted}
        self._blank = dict.fromkeys(table.columns, "")
        for name in self._fields_of("previous") if fields else ():
            if name not in fields:
                known = ", ".join(fields)
                raise ConfigError(f"`previous` has no field {name!r}. Its fields are {known}.")

    def prompt(self, row: Row, following: Row | None, previous: object) -> str:
        return self._prompt.render(self._variables(row, following), previous=previous)

    def key(self, row: Row, following: Row | None) -> Hashable:
        return str(self._group(self._variables(row, following)))

    def _variables(self, row: Row, following: Row | None) -> dict[str, Any]:
        cells = self._cells(row)
        bare = {name: cells[name] for name in self._aliases}
        return {**bare, "row": cells, "next": self._cells(following or {})}

    def _cells(self, row: Row) -> _Cells:
        cells = _Cells(self._blank | {name: it for name, it in row.items() if it is not None})
        cells.aliases, cells.exists = self._aliases, bool(row)
        return cells

    def _fields_of(self, *variables: str) -> Iterator[str]:
        """The names in `row.name` and `row["name"]`. A method that is called is not one."""
        for tree in self._trees:
            called = {id(call.node) for call in tree.find_all(nodes.Call)}
            for node in tree.find_all((nodes.Getattr, nodes.Getitem)):
                assert isinstance(node, nodes.Getattr | nodes.Getitem)
                if isinstance(node.node, nodes.Name) and node.node.name in variables:
                    name: object = node.attr if isinstance(node, nodes.Getattr) else node.arg
                    name = name.value if isinstance(name, nodes.Const) else name
                    if isinstance(name, str) and id(node) not in called:
                        yield name
