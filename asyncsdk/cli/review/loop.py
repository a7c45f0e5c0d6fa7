"""The review loop of `batch`: which rows a person has answered, and which others need reading."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from asyncsdk import Client, ConfigError, LoRA, Options, Report, Result
from asyncsdk.cli.flags import LabelFlags
from asyncsdk.cli.outputs.columns import OutputColumns
from asyncsdk.cli.outputs.file import OutputFile
from asyncsdk.cli.reporting import print_notice
from asyncsdk.cli.review.corrections import Corrections
from asyncsdk.cli.review.labels import (
    RowPair,
    example_files,
    pairs_of,
    read_labels,
    sample_and_picked,
    with_examples,
)
from asyncsdk.cli.review.stamps import CONFIRMED, CORRECTED, Stamper
from asyncsdk.cli.schemas import constraint_of
from asyncsdk.cli.tables import TableRow
from asyncsdk.cli.templates import RowPrompt, Templates
from asyncsdk.schemas.answers import checked_answer
from asyncsdk.tasks.evaluation.report import CONFIDENCE
from asyncsdk.tasks.evaluation.run import find_trained
from asyncsdk.tasks.examples import prompt_key


class Review:
    """What one run knows from checked rows.

    The threshold is fitted on a sample: the rows of --examples. Rows that were checked in an output
    are the unsure and the wrong ones, and no fair sample, so they serve only as examples.
    """

    def __init__(
        self,
        schema: object,
        columns: OutputColumns,
        precision: float | None,
        earlier: Corrections,
        file: OutputFile | None,
    ) -> None:
        self._schema, self._columns = schema, columns
        self._constraint = constraint_of(schema)
        self._precision, self._earlier = precision, earlier
        self._stamper = Stamper(columns, file)
        self._records_stamps = bool(file and file.checkpoint)
        self._is_shown = bool(
            precision or any(earlier) or earlier.note_columns or (file and file.is_workbook)
        )
        """Whether the output has the review's columns."""
        self.names = list(columns.names)
        """All columns of the output."""
        if self._is_shown:
            self.names += [*columns.review, *earlier.note_columns]
        self.stamps: list[str] = []
        """Those of the rows written, if a checkpoint is to record them."""
        self._answers: dict[bytes | str, Result[Any]] = {}
        """What a person has said is right for a prompt."""
        self._sample: list[RowPair] = []
        self._report: Report | None = None
        self._threshold = math.inf
        self._counts: Counter[str] = Counter()

    def learn(self, options: Options, flags: LabelFlags, templates: Templates) -> Options:
        """Learn every checked row, and return the options that show them as examples."""
        files = read_labels(example_files(flags, options), templates, self._schema, flags.label)
        sample, picked = sample_and_picked(files)
        corrected = []
        if not templates.reads_other_rows:  # A chain's checked rows speak only for themselves.
            corrected = pairs_of(row.label for row in self._earlier if row.label)
        latest = {prompt_key(pair[0]): pair for pair in corrected}

        # What is learnt later counts over what was learnt before.
        if self._precision:
            self._learn_answers(sample)
            self._keep_sample(sample, latest, options.get("lora"))
        self._learn_answers(picked)
        self._learn_answers(corrected)

        if not self._shows_examples(options, flags, corrected):
            return options
        pool = [*sample, *picked]
        if latest:
            pool = [pair for pair in pool if prompt_key(pair[0]) not in latest]
        return with_examples(options, [*pool, *latest.values()], flags)

    async def fit(self, client: Client, options: Mapping[str, Any]) -> None:
        """Answer the sample, each row without itself among its examples, and find the threshold."""
        if self._precision:
            settings: dict[str, Any] = {**options, "on_error": "continue"}
            self._report = await client.evaluate(self._sample, schema=self._schema, **settings)
            self._threshold = self._report.threshold(self._precision, rows=True)

    def answer_to_row(self, index: int) -> Result[Any] | None:
        row = self._earlier.by_index.get(index)
        return self._as_result(row.label.value) if row and row.label else None

    def answer_to_prompt(self, prompt: RowPrompt) -> Result[Any] | None:
        return self._answers.get(prompt_key(prompt)) if self._answers else None

    def finished(
        self, index: int, row: TableRow, result: Result[Any] | None, *, is_known: bool
    ) -> TableRow:
        """Add the review's cells to a row of the output, and put the person's cells back."""
        doubt = None if is_known else self._doubt(row, result)
        if doubt:
            self._counts["to read"] += 1
        elif result and not is_known:
            self._counts["accepted"] += 1
        kept = self._earlier.by_index.get(index)
        work = kept.work if kept else {}
        if not (self._is_shown or self._records_stamps):
            return row
        stamp = self._stamper.stamp(row, row | work)
        if self._records_stamps:
            self.stamps.append(stamp)
        if not self._is_shown:
            return row
        names = self._columns.review
        marks = {names.review: doubt, names.reviewed: kept and kept.verdict, names.stamp: stamp}
        return row | marks | dict.fromkeys(self._earlier.note_columns) | work

    def other_rows(self) -> Iterator[TableRow]:
        """Yield the rows that a person has worked on, and that have no row in the input."""
        names = self._columns.review
        for row in self._earlier.others:
            cells = {name: row.saved.get(name) for name in self.names}
            marks = {names.review: None, names.reviewed: row.verdict}
            yield cells | marks | {names.stamp: row.stamp and str(row.stamp)} | row.work

    def print_summary(self) -> None:
        if self._report is None or self._precision is None:
            return
        goal, size = f"{self._precision * 100:.4g}%", len(self._sample)
        accepted, total = self._counts["accepted"], self._counts.total()
        if self._threshold < math.inf:
            column = self._columns.review.review
            print_notice(
                f"{accepted:,} of {total:,} unchecked rows need no reading. With {CONFIDENCE:.0%} "
                f"confidence, at least {goal} of such rows are right in every field, if the "
                f"{size:,} checked rows are a random sample of the same kind.\n"
                f"{total - accepted:,} need reading: see the column {column!r}."
            )
        else:
            advice = "Even the surest are not right that often. Lower --precision, or tune a model."
            curve = self._report._row_curve or ()
            if more := self._report._more_rows_needed(curve, self._precision):
                advice = f"Add about {more:,} more to --examples, chosen at random."
            print_notice(
                f"No row can go unread: {size:,} checked rows, of which the model got "
                f"{self._report._right_rows:,} wholly right, cannot show {goal}. {advice}"
            )

    def _shows_examples(
        self, options: Options, flags: LabelFlags, corrected: list[RowPair]
    ) -> bool:
        # An adapter was trained with no examples, and the other two leave no place for more.
        needs_asking = any(map(options.get, ("lora", "raw", "examples")))
        is_asked = bool(flags.examples)
        if self._precision and "lora" in options:  # Then --examples may only be the sample.
            is_asked = bool(flags.nearest)
        if needs_asking and not is_asked:
            return False
        if flags.examples or not self._constraint or not self._constraint.labels:
            return True
        # A few corrections would outvote each label that none of them has.
        given = {self._as_result(value).text for _, value in corrected}
        return all(text in given for text, _ in self._constraint.labels)

    def _learn_answers(self, pairs: Sequence[RowPair]) -> None:
        """Take each prompt's answer, unless these pairs disagree about it."""
        answers: defaultdict[bytes | str, list[Result[Any]]] = defaultdict(list)
        for prompt, value in pairs:
            answers[prompt_key(prompt)].append(self._as_result(value))
        for key, (first, *others) in answers.items():
            self._answers[key] = first
            if any(other.value != first.value for other in others):
                del self._answers[key]

    def _keep_sample(
        self, sample: list[RowPair], corrected: Mapping[bytes | str, RowPair], lora: LoRA | None
    ) -> None:
        """A repeated prompt is no new evidence, so it counts once."""
        distinct = {prompt_key(pair[0]): pair for pair in sample}
        for key, (prompt, value) in distinct.items():
            if key in corrected:
                _, value = corrected[key]
            self._sample.append((prompt, value))
        if not self._sample:
            raise ConfigError(
                "--precision needs checked rows that were chosen at random. Those in a partly "
                "checked output are the unsure and the wrong ones. Add a file to --examples in "
                "which every row is checked."
            )
        if trained := find_trained(lora, [prompt for prompt, _ in self._sample]):
            self._sample = [pair for at, pair in enumerate(self._sample) if at not in trained]
            learnt = f"The adapter was trained on {len(trained):,} of the checked rows"
            if not self._sample:
                raise ConfigError(f"{learnt}, and --precision needs others. Check some more.")
            print_notice(f"{learnt}, so only the other {len(self._sample):,} can measure it.")

    def _as_result(self, value: Any) -> Result[Any]:
        text, validated = checked_answer(self._constraint, value, None)
        return Result(value=validated, text=text)

    def _doubt(self, row: TableRow, result: Result[Any] | None) -> str | None:
        """Name the column to look at first, if the row needs reading."""
        if row[self._columns.error]:
            return self._columns.error
        if result is None or not self._precision or (result.probability or 0) >= self._threshold:
            return None
        name = self._columns.least_sure(result)
        if name.strip().casefold() in (CONFIRMED, CORRECTED):  # It would read as a verdict.
            return f"/{name}"
        return name
