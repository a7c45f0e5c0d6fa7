"""Takes a table's rows through the templates and the model, to the output."""

from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import aclosing
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any, NamedTuple

from asyncsdk import Client, ConfigError, RequestError, Result
from asyncsdk.batch.job import BatchOptions
from asyncsdk.cli.output import ResultColumns, Write
from asyncsdk.cli.reporting import note
from asyncsdk.cli.tables import Row, Table
from asyncsdk.cli.templates import NO_VALUE, Templates


class Item(NamedTuple):
    row: Row
    following: Row | None
    key: Hashable


@dataclass(frozen=True)
class Work:
    table: Table
    templates: Templates
    columns: ResultColumns
    adjacent: bool

    def __len__(self) -> int:
        return self.table.size

    def __iter__(self) -> Iterator[Item]:
        last, changes = None, 0
        for number, (row, following) in enumerate(pairwise(chain(self.table, [None])), 1):
            assert row is not None
            try:
                key = self.templates.key(row, following)
            except Exception as error:
                raise ConfigError(f"--group-by fails on row {number}: {error}") from error
            last, changes = key, changes + (key != last)
            yield Item(row, following, changes if self.adjacent else key)

    def prompt(self, item: Item, previous: Result[Any] | None = None) -> str:
        start = NO_VALUE if self.columns.is_json else ""
        value = start if previous is None else self.columns.plain(previous)
        try:
            return self.templates.prompt(item.row, item.following, value)
        except Exception as error:
            raise RequestError(f"The prompt template fails: {error}") from error

    def rehearse(self, show: Write | None = None) -> None:
        """Refuse a template that works for no row. One that fails on some fails only those."""
        failure, works = None, False
        for item in self:
            if show or not works:
                try:
                    shown, works = {"prompt": self.prompt(item)}, True
                except RequestError as error:
                    failure = failure or error.__cause__
                    shown = {"error": str(error.__cause__)}
                if show:
                    show({"chain": item.key, **shown} if self.templates.chained else shown)
        if failure and not works:
            raise ConfigError(f"The prompt template fails on every row: {failure}") from failure

    async def run(
        self, client: Client, schema: object, options: BatchOptions, write: Write
    ) -> Counter[str]:
        if path := options.get("checkpoint"):
            # A run over no rows needs no model, so a bad file is found before one loads.
            await anext(client.map((), str, checkpoint=path, progress=False), None)
        if self.templates.chained:
            outcomes = client.chain(
                self, self.prompt, key=lambda item: item.key, schema=schema, **options
            )
        else:
            outcomes = client.map(self, self.prompt, schema=schema, **options)
        tally = Counter[str]()
        first_failure = ""
        async with client, aclosing(outcomes):
            async for outcome in outcomes:
                write(self.columns.beside(outcome.row.row, outcome.result, outcome.error))
                if outcome.error is None:
                    tally["restored" if outcome.restored else "computed"] += 1
                else:
                    tally["failed"] += 1
                    first_failure = first_failure or f"row {outcome.index + 1}: {outcome.error}"
        if first_failure:
            note(f"The first failure was {first_failure}")
        return tally
