"""Runs a table's rows through the prompt template and the model, and writes each result."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import aclosing
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any, NamedTuple

from asyncsdk import Client, ConfigError, RequestError, Result
from asyncsdk.cli.output import OutputColumns, WriteRow, json_value
from asyncsdk.cli.reporting import cut_off, print_notice
from asyncsdk.cli.tables import Table, TableRow
from asyncsdk.cli.templates import NO_PREVIOUS_JSON, RowPrompt, Templates


class RowContext(NamedTuple):
    """A row, with the row after it and the key of its chain."""

    cells: TableRow
    following: TableRow | None
    key: Hashable


@dataclass(frozen=True)
class TableRun:
    """The `rows` and the `prompt` that `asyncsdk batch` gives to `map` or `chain`."""

    table: Table
    templates: Templates
    columns: OutputColumns
    adjacent: bool
    """Whether a group that comes back later in the table starts a new chain."""

    def __len__(self) -> int:
        """The total for the progress bar."""
        return self.table.size

    def __iter__(self) -> Iterator[RowContext]:
        last_key, key_changes = None, 0
        for number, (cells, following) in enumerate(pairwise(chain(self.table, [None])), 1):
            assert cells is not None
            try:
                key = self.templates.key(cells, following)
            except Exception as error:
                raise ConfigError(f"--group-by fails on row {number}: {error}") from error
            key_changes += key != last_key
            last_key = key
            yield RowContext(cells, following, key_changes if self.adjacent else key)

    def prompt(self, row: RowContext, previous: Result[Any] | None = None) -> RowPrompt:
        if previous is not None:
            value = json_value(previous)
        else:
            value = NO_PREVIOUS_JSON if self.columns.is_json else ""
        try:
            return self.templates.prompt(row.cells, row.following, value)
        except Exception as error:
            raise RequestError(f"The prompt template fails: {error}") from error

    def check_templates(
        self, show: WriteRow | None = None, preview: Callable[[RowPrompt], str] = str
    ) -> None:
        """Raise if --group-by fails on any row, or the prompt fails on every row.

        A prompt that fails on some rows will fail only those. `show` is given each row's prompt
        or error, for --dry-run, and its `preview` if anything is added to the prompt.
        """
        first_failure, any_rendered = None, False
        for row in self:
            if any_rendered and not show:
                continue  # Iterating goes on, since it checks --group-by.
            try:
                prompt = self.prompt(row)
                shown = _described(prompt, preview) if show else {}
                any_rendered = True
            except RequestError as error:
                first_failure = first_failure or error.__cause__
                shown = {"error": str(error.__cause__)}
            if show:
                show({"chain": row.key, **shown} if self.templates.chained else shown)
        if first_failure and not any_rendered:
            message = f"The prompt template fails on every row: {first_failure}"
            raise ConfigError(message) from first_failure

    async def write_results(
        self, client: Client, schema: object, options: Mapping[str, Any], write: WriteRow
    ) -> Counter[str]:
        """Answer and write every row. Return how many ended in each way."""
        if self.templates.chained:
            outcomes = client.chain(
                self, self.prompt, key=lambda row: row.key, schema=schema, **options
            )
        else:
            outcomes = client.map(self, self.prompt, schema=schema, **options)
        counts = Counter(computed=0, restored=0, failed=0)
        first_failure = ""
        async with client, aclosing(outcomes):
            async for outcome in outcomes:
                result, error = outcome.result, outcome.error or cut_off(outcome.result)
                if error and options["on_error"] == "raise":
                    raise error
                write(self.columns.output_row(outcome.row.cells, result, error))
                if error:
                    counts["cut off" if result else "failed"] += 1
                    first_failure = first_failure or f"row {outcome.index + 1}: {error}"
                elif result and result.closed_early:
                    counts["closed early"] += 1
                else:
                    counts["restored" if outcome.restored else "computed"] += 1
        if first_failure:
            print_notice(f"The first failure was {first_failure}")
        return counts


def _described(prompt: RowPrompt, preview: Callable[[RowPrompt], str]) -> dict[str, str]:
    shown: dict[str, str] = {}
    for part in [prompt] if isinstance(prompt, str) else prompt:
        shown |= {"prompt": part} if isinstance(part, str) else {"image": str(part.source)}
    try:
        whole = preview(prompt)
    except RequestError as error:
        return shown | {"error": str(error)}
    is_unchanged = whole.removeprefix("[user]\n") == shown["prompt"]
    return shown if is_unchanged else shown | {"whole_prompt": whole}
