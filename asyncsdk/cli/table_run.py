"""Runs a table's rows through the prompt template and the model, and writes each result."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import aclosing
from dataclasses import dataclass, field
from itertools import chain, pairwise
from typing import Any, NamedTuple

from asyncsdk import Client, ConfigError, Outcome, RequestError, Result
from asyncsdk.batch import Outcomes
from asyncsdk.cli.output import OutputColumns, WriteRow, json_value
from asyncsdk.cli.reporting import cut_off, print_notice
from asyncsdk.cli.review import Review
from asyncsdk.cli.tables import Table, TableRow
from asyncsdk.cli.templates import NO_PREVIOUS_JSON, RowPrompt, Templates


class RowContext(NamedTuple):
    """A row, with the row after it and the key of its chain."""

    cells: TableRow
    following: TableRow | None
    key: Hashable
    position: int


@dataclass(frozen=True)
class TableRun:
    """The `rows` and the `prompt` that `asyncsdk batch` gives to `map` or `chain`."""

    table: Table
    templates: Templates
    columns: OutputColumns
    adjacent: bool
    """Whether a group that comes back later in the table starts a new chain."""
    review: Review
    skips_empty_rows: bool = True
    _known: dict[int, Result[Any]] = field(default_factory=dict)
    """A person's answers to the rows that have been read and not yet written, by position."""
    _given: dict[Hashable, tuple[Result[Any] | None, Result[Any]]] = field(default_factory=dict)
    """For each chain, a result of the model, and the person's answer that has come after it."""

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
            yield RowContext(cells, following, key_changes if self.adjacent else key, number - 1)

    def prompt(self, row: RowContext, previous: Result[Any] | None = None) -> RowPrompt | None:
        if self.skips_empty_rows and self.templates.has_nothing_to_ask(row.cells):
            return None
        if previous is not None:
            value = json_value(previous)
        else:
            value = NO_PREVIOUS_JSON if self.columns.is_json else ""
        try:
            return self.templates.prompt(row.cells, row.following, value)
        except Exception as error:
            raise RequestError(f"The prompt template fails: {error}") from error

    def _prompt_unless_answered(
        self, row: RowContext, previous: Result[Any] | None = None
    ) -> RowPrompt | None:
        """An answered row is skipped. Leaving it out would move the others in the checkpoint."""
        if answer := self.review.answer_to_row(row.position):
            if self.templates.chained:
                self._given[row.key] = (previous, answer)
            self._known[row.position] = answer
            return None
        if (given := self._given.get(row.key)) and given[0] is previous:
            previous = given[1]
        prompt = self.prompt(row, previous)
        if prompt is not None and (answer := self.review.answer_to_prompt(prompt)):
            self._known[row.position] = answer
            return None
        return prompt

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
                shown: dict[str, object] = {"skipped": True}
                if (prompt := self.prompt(row)) is not None:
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
        counts = Counter(computed=0, restored=0, failed=0)
        first_failure = ""
        async with client:
            await self.review.fit(client, options)
            async with aclosing(self._outcomes(client, schema, options)) as outcomes:
                async for outcome in outcomes:
                    known = self._known.pop(outcome.index, None)
                    is_known, result = known is not None, known or outcome.result
                    error = outcome.error or cut_off(result)
                    if error and options["on_error"] == "raise":
                        raise error
                    row = self.columns.output_row(outcome.row.cells, result, error)
                    write(self.review.finished(outcome.index, row, result, is_known=is_known))
                    counts["checked" if is_known else _ending(outcome, error)] += 1
                    if error and not first_failure:
                        first_failure = f"row {outcome.index + 1}: {error}"
        for row in self.review.other_rows():
            write(row)
        if first_failure:
            print_notice(f"The first failure was {first_failure}")
        return counts

    def _outcomes(
        self, client: Client, schema: object, options: Mapping[str, Any]
    ) -> Outcomes[RowContext, Any]:
        prompt = self._prompt_unless_answered
        if self.templates.chained:
            return client.chain(self, prompt, key=lambda row: row.key, schema=schema, **options)
        return client.map(self, prompt, schema=schema, **options)


def _ending(outcome: Outcome[RowContext, Any], error: Exception | None) -> str:
    if outcome.result is None:
        return "failed" if error else "skipped"
    if error:
        return "cut off"
    if outcome.result.closed_early:
        return "closed early"
    return "restored" if outcome.restored else "computed"


def _described(prompt: RowPrompt, preview: Callable[[RowPrompt], str]) -> dict[str, object]:
    shown: dict[str, object] = {}
    for part in [prompt] if isinstance(prompt, str) else prompt:
        shown |= {"prompt": part} if isinstance(part, str) else {"image": str(part.source)}
    try:
        whole = preview(prompt)
    except RequestError as error:
        return shown | {"error": str(error)}
    is_unchanged = whole.removeprefix("[user]\n") == shown["prompt"]
    return shown if is_unchanged else shown | {"whole_prompt": whole}
