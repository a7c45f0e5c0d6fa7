"""Prompt templates and grouping expressions, in Jinja's sandbox. Cells are never evaluated."""

import os
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from pathlib import Path
from typing import Any, Self

from jinja2 import ChainableUndefined, StrictUndefined, TemplateSyntaxError, meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from asyncsdk import ConfigError, Image
from asyncsdk.cli.flags import PromptFlags
from asyncsdk.cli.reporting import print_notice
from asyncsdk.cli.tables import Table, TableRow, cell_of, find_column
from asyncsdk.cli.tables.text import read_text

NO_PREVIOUS_JSON = ChainableUndefined()
"""`previous` at the start of a JSON chain. It is false, and it and its fields print as nothing."""

RowPrompt = str | list[str | Image]

_ROW_VARIABLES = ("row", "next")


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
        """Look up a key first, so that a column called `items` is not hidden by the method."""
        if isinstance(obj, Mapping):
            with suppress(KeyError):
                return obj[attribute]
        return super().getattr(obj, attribute)


class _TemplateRow(dict[str, Any]):
    """A row as a template sees it. Its cells can also be read by the template's spellings."""

    aliases: Mapping[str, str]
    """The column for each name that the templates use."""
    exists: bool
    """False for `next` after the last row."""

    def __missing__(self, name: str) -> Any:
        return self[self.aliases[name]]

    def __bool__(self) -> bool:
        return self.exists


class Templates:
    """The prompt template and the --group-by expression. They need to be `bound_to` a table."""

    def __init__(
        self, prompt: str, group_by: str | None = None, image_column: str | None = None
    ) -> None:
        sandbox = _Sandbox()
        with _compiling("The prompt template"):
            prompt_tree = sandbox.parse(prompt)
            self._prompt = sandbox.from_string(prompt)
            variables = meta.find_undeclared_variables(prompt_tree)
        with _compiling("--group-by"):
            expression = group_by or "none"
            self._group = sandbox.compile_expression(expression, undefined_to_none=False)
            group_tree = sandbox.parse("{{ " + expression + " }}")
            group_variables = meta.find_undeclared_variables(group_tree)
        if not variables and image_column is None:
            raise ConfigError("The prompt template uses no column. Write one as {{ name }}.")
        if "previous" in group_variables:
            raise ConfigError("--group-by cannot use `previous`: groups are formed beforehand.")
        self.chained = "previous" in variables
        """Whether each row depends on the one before it in its group."""
        self.reads_other_rows = self.chained or "next" in variables

        names = (variables | group_variables) - {"previous", *_ROW_VARIABLES}
        for tree in (prompt_tree, group_tree):
            names.update(_fields_of(tree, *_ROW_VARIABLES))
        if image_column is not None:
            names.add(image_column)
        self.column_names = sorted(names)
        """The columns that the templates use, as the templates spell them."""
        row_fields = list(_fields_of(prompt_tree, "row"))
        self._prompt_names = names & {*variables, *row_fields, image_column}
        """Those of them that the prompt takes from its own row."""
        row_uses = sum(node.name == "row" for node in prompt_tree.find_all(nodes.Name))
        self._reads_whole_row = row_uses > len(row_fields)
        """As in `row | tojson`, where any cell may reach the prompt."""
        self._previous_fields = list(_fields_of(prompt_tree, "previous"))
        self._image_column = image_column
        self._aliases: dict[str, str] = {}
        self._empty_row: TableRow = {}
        self._folder = Path()

    def bound_to(self, table: Table, fields: Sequence[str] = ()) -> Self:
        """Return a copy for this table. Names are checked against it, and the result's `fields`."""
        bound = copy(self)
        if table.columns:
            bound._aliases = {
                name: find_column(name, table.columns, table.name) for name in self.column_names
            }
        bound._empty_row = dict.fromkeys(table.columns, "")
        bound._folder = table.folder
        for name in self._previous_fields:
            if fields and name not in fields:
                known = ", ".join(fields)
                raise ConfigError(f"`previous` has no field {name!r}. Its fields are {known}.")
        return bound

    @property
    def columns(self) -> set[str]:
        """The columns that the templates use, as the table spells them."""
        return set(self._aliases.values())

    def has_nothing_to_ask(self, row: TableRow) -> bool:
        """Whether the prompt takes cells from this row, and all of them are empty."""
        cells = self._template_row(row)
        names = list(cells) if self._reads_whole_row else self._prompt_names
        return bool(names) and not any(str(cells[name]).strip() for name in names)

    def prompt(self, row: TableRow, following: TableRow | None, previous: object) -> RowPrompt:
        text = self._prompt.render(self._variables(row, following), previous=previous)
        if self._image_column is None:
            return text
        if not (path := str(self._template_row(row)[self._image_column]).strip()):
            raise ValueError(f"the column {self._image_column!r} has no image path")
        return [Image(self._folder / os.path.expanduser(path)), text]

    def key(self, row: TableRow, following: TableRow | None) -> Hashable:
        return str(self._group(self._variables(row, following)))

    def _variables(self, row: TableRow, following: TableRow | None) -> dict[str, Any]:
        cells = self._template_row(row)
        by_name = {name: cells[name] for name in self._aliases}
        return {**by_name, "row": cells, "next": self._template_row(following or {})}

    def _template_row(self, row: TableRow) -> _TemplateRow:
        given = {column: cell_of(row, column) for column in self._aliases.values()} | row
        cells = _TemplateRow(
            self._empty_row | {name: cell for name, cell in given.items() if cell is not None}
        )
        cells.aliases, cells.exists = self._aliases, bool(row)
        return cells


def templates_from(flags: PromptFlags, group_by: str | None = None) -> Templates:
    if (flags.prompt is None) == (flags.prompt_file is None):
        raise ConfigError("Give either --prompt or --prompt-file.")
    text = flags.prompt or ""
    if flags.prompt_file:
        # Editors add a last line break, which would change how a model continues a raw prompt.
        text = read_text(flags.prompt_file).removesuffix("\n")
    templates = Templates(text, group_by, flags.image_column)
    if group_by and not templates.chained:
        print_notice("--group-by has no effect, as the prompt does not use `previous`.")
    return templates


@contextmanager
def _compiling(what: str) -> Iterator[None]:
    try:
        yield
    except TemplateSyntaxError as error:
        raise ConfigError(f"{what} is wrong at line {error.lineno}: {error.message}") from None
    except Exception as error:  # Jinja leaves deep nesting and huge numbers to Python.
        raise ConfigError(f"{what} cannot be compiled: {error}") from None


def _fields_of(tree: nodes.Template, *variables: str) -> Iterator[str]:
    """Yield each `name` in `variable.name` and `variable["name"]`, except in method calls."""
    called = {id(call.node) for call in tree.find_all(nodes.Call)}
    for node in tree.find_all((nodes.Getattr, nodes.Getitem)):
        match node:
            case (
                nodes.Getattr(node=nodes.Name(name=variable), attr=name)
                | nodes.Getitem(node=nodes.Name(name=variable), arg=nodes.Const(value=str(name)))
            ) if variable in variables and id(node) not in called:
                yield name
