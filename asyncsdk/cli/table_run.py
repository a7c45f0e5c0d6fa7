"""Runs a table's rows through the prompt template and the model, and writes each result."""

from collections import Counter
from collections.abc import AsyncGenerator, Callable, Hashable, Iterator, Mapping
from contextlib import aclosing, closing
from dataclasses import dataclass, field, replace
from itertools import chain, pairwise
from typing import Any, NamedTuple

from asyncsdk import Client, ConfigError, Outcome, RequestError, Result
from asyncsdk.batch.progress import Progress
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


class _Answered(Exception):
    """Keeps a row from the model. Leaving it out would move the others in the checkpoint."""

    def __init__(self, result: Result[Any]) -> None:
        self.result = result


@dataclass(frozen=True)
class TableRun:
    """The `rows` and the `prompt` that `asyncsdk batch` gives to `map` or `chain`."""

    table: Table
    templates: Templates
    columns: OutputColumns
    adjacent: bool
    """Whether a group that comes back later in the table starts a new chain."""
    review: Review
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

    def prompt(self, row: RowContext, previous: Result[Any] | None = None) -> RowPrompt:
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
    ) -> RowPrompt:
        if answer := self.review.answer_to_row(row.position):
            if self.templates.chained:
                self._given[row.key] = (previous, answer)
            raise _Answered(answer)
        if (given := self._given.get(row.key)) and given[0] is previous:
            previous = given[1]
        prompt = self.prompt(row, previous)
        if answer := self.review.answer_to_prompt(prompt):
            raise _Answered(answer)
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
        counts = Counter(computed=0, restored=0, failed=0)
        first_failure = ""
        async with client:
            await self.review.fit(client, options)
            async with aclosing(self._outcomes(client, schema, options)) as outcomes:
                async for outcome, is_known in outcomes:
                    result, error = outcome.result, outcome.error or cut_off(outcome.result)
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

    async def _outcomes(
        self, client: Client, schema: object, options: Mapping[str, Any]
    ) -> AsyncGenerator[tuple[Outcome[RowContext, Any], bool], None]:
        """Yield each row's outcome, and whether a person gave its answer."""
        shows_progress = False
        if self.review.has_answers:  # The run takes such rows for failures, so it is not to act.
            shows_progress = options["progress"]
            options = {**options, "on_error": "continue", "progress": False}
        prompt = self._prompt_unless_answered
        if self.templates.chained:
            outcomes = client.chain(self, prompt, key=lambda row: row.key, schema=schema, **options)
        else:
            outcomes = client.map(self, prompt, schema=schema, **options)
        with closing(Progress(shows_progress, len(self))) as progress:
            async with aclosing(outcomes):
                async for outcome in outcomes:
                    if is_known := isinstance(error := outcome.error, _Answered):
                        outcome = replace(outcome, result=error.result, error=None, restored=True)
                    progress.advance(outcome)
                    yield outcome, is_known


def _ending(outcome: Outcome[RowContext, Any], error: Exception | None) -> str:
    if outcome.result is None:
        return "failed"
    if error:
        return "cut off"
    if outcome.result.closed_early:
        return "closed early"
    return "restored" if outcome.restored else "computed"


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
