"""`Call`: one answer, from the caller's prompt to a validated result."""

import time
from collections.abc import Awaitable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Generic, TypeVar

from asyncsdk.calls.answers import Answer, Output, answer_in
from asyncsdk.calls.evidence import evidence_for
from asyncsdk.calls.images import has_images, with_images_salted
from asyncsdk.calls.model_input import ModelInput, build_input, source_for
from asyncsdk.calls.options import chooses_sampling
from asyncsdk.calls.overflow import for_rendering
from asyncsdk.calls.prompt import with_feedback
from asyncsdk.calls.tools import Toolbox, spelled, written_in
from asyncsdk.calls.tracing import RequestSpan, start_span
from asyncsdk.engines.host import EngineHost, Mailbox
from asyncsdk.errors import (
    ClosedError,
    InvalidOutputError,
    OutputError,
    RequestError,
    UnquotableError,
)
from asyncsdk.schemas.constraint import Constraint, resolve
from asyncsdk.support.threads import offload
from asyncsdk.types import (
    Deadline,
    Evidence,
    Message,
    Options,
    Prompt,
    Rendering,
    Request,
    Result,
    Spec,
    Summary,
    ToolCall,
    Usage,
)
from asyncsdk.types.request import new_id
from asyncsdk.types.result import Check
from asyncsdk.types.tools import assistant_message

T = TypeVar("T")
Value = TypeVar("Value")

_ANY_TEXT = Spec("regex", r"[\s\S]*")


class Call(Generic[T]):
    """Owns the prompt, the deadline, the retries, the validation and the trace of one answer.

    A call has four stages: `resolve`, `compose`, `send` and `result`. Each runs the earlier ones
    if they have not run, and may be awaited again. After a failure, each raises that error.

    Args:
        salt: That of the run or sample which the call is part of. Otherwise it gets its own.
        deadline: That of the run which the call is part of. Otherwise `timeout` sets one.
        samples: Whether it is one of `sample`'s, which are never greedy by default.
    """

    def __init__(
        self,
        host: EngineHost,
        prompt: Prompt,
        schema: object,
        options: Options,
        tools: Toolbox | None = None,
        *,
        salt: str | None = None,
        deadline: Deadline | None = None,
        samples: bool = False,
    ) -> None:
        self.tool_calls: tuple[ToolCall, ...] = ()
        """Those that the model has made in place of an answer. The result then has no value."""
        self.turn: Message = {}
        """Once there is a result, the message that stands for it in a conversation."""

        self._host = host
        self._prompt = prompt
        self._schema = schema
        self._options = options
        self._tools = tools
        self._salt = salt
        self._shared_deadline = deadline
        self._samples = samples
        self._streamed = True

        self._started_at: float | None = None
        self._deadline = Deadline()
        self._last_validated_at = 0.0
        self._constraint: Constraint | None = None
        self._input: ModelInput | None = None
        self._outcome: Result[T] | Exception | None = None

        # A retry is a new attempt, with a request, a mailbox and a span of its own.
        self._attempt = 1
        self._last_failure: InvalidOutputError | None = None
        self._earlier_usage = Usage()
        self._request_id = ""
        self._mailbox: Mailbox | None = None
        self._span: RequestSpan | None = None

    async def drain(self, check: Check | None = None) -> Result[T]:
        """Run the call to its end, with retries. Any exit, even a cancellation, aborts the rest."""
        self._streamed = False
        try:
            return await self.result(self._options.get("retries") or 0, check)
        finally:
            self.abort()

    async def resolve(self) -> Constraint | None:
        """Start the clock, and turn the schema into a constraint."""
        self._raise_if_failed()
        if self._started_at is None:
            self._started_at = time.monotonic()
            self._deadline = self._shared_deadline or Deadline.after(self._options.get("timeout"))
            self._span = start_span(self._host.engine.model, self._prompt, self._options)
        if self._schema is not None and self._constraint is None:
            with self._failing_on_error():
                self._constraint = await self._deadline.enforce(resolve(self._schema))
            self._raise_if_failed()  # Another task may have aborted the call meanwhile.
        return self._constraint

    async def compose(self) -> ModelInput:
        """Add the system text, the shown schema and the examples to the prompt."""
        constraint = await self.resolve()
        if self._input is None:
            with self._failing_on_error():
                self._input = await self._build_input(constraint)
            self._raise_if_failed()
        return self._input

    async def send(self) -> Mailbox:
        """Submit the request. Its output arrives in the mailbox."""
        model_input = await self.compose()
        if self._mailbox is None:
            with self._failing_on_error():
                self._mailbox = self._submit(model_input.request)
        return self._mailbox

    async def result(self, retries: int = 0, check: Check | None = None) -> Result[T]:
        """Wait for the output and validate it. An invalid one is asked for `retries` more times."""
        while self._outcome is None:
            try:
                result = await self._validated_result(await self.send())
                if check:
                    await self.validate_in_time(check(result))
                self._end_span(result)
                self._remember_salt()
                self._finish(replace(result, usage=self._earlier_usage + result.usage))
            except OutputError as error:
                self._retry_or_fail(error, retries)
            except RequestError as error:
                if self._last_failure is None:
                    if error.limit and self._could_be_trimmed:
                        error.add_note('on_overflow="trim" would leave out the oldest messages.')
                    self._finish(error)
                else:  # The feedback did not fit the context, so report the invalid output.
                    self._end_span(error)
                    self._last_failure.__cause__ = error
                    self._finish(self._last_failure)
            except Exception as error:
                self._finish(error)
        if isinstance(self._outcome, Exception):
            raise self._outcome
        return self._outcome

    async def render(self) -> Rendering:
        """Return what the model would be given. Nothing is generated, so nothing is traced."""
        model_input = await self._compose_untraced()
        rendering = await self._deadline.enforce(
            self._host.render(for_rendering(model_input.request))
        )
        return replace(rendering, dropped_messages=model_input.dropped_messages)

    async def quoted_text(self) -> str | None:
        return (await self.compose()).request.source

    @property
    def has_images(self) -> bool:
        return has_images(self._prompt)

    async def examples_shown(self) -> list[object]:
        """Return what the examples add to the input, as plain data for a checkpoint's digest.

        A new row is stored under the first entry, and a stored one may be under any.
        """
        if not self._options.get("examples"):
            return [None]
        shown = await self._compose_untraced()
        pairs = [(example.prompt.messages, example.answer) for example in shown.examples]
        # Rounded, since the last digits of an embedding vary from one machine to the next.
        votes = {label: round(prior, 2) for label, prior in (shown.request.labels or {}).items()}
        if votes and not self._options.get("evidence"):  # A label that was written had no votes.
            return [(pairs, votes), (pairs, {})]
        return [(pairs, votes)]

    async def restore(self, stored: Result[Any]) -> Result[T]:
        """Validate a checkpoint's result again, and give it back what was not stored."""
        if self._schema is None:
            return stored
        constraint = await resolve(self._schema)
        source = source_for(self._prompt, constraint)
        return replace(
            stored,
            value=await constraint.validate(stored.text, source),
            probabilities=_by_label(constraint, stored.probabilities),
            source=source if stored.evidence else None,
        )

    def abort(self, reason: Exception | None = None) -> None:
        """End the call and its request. Safe in a finaliser; a finished call is unaffected."""
        self._finish(reason)
        if self._mailbox is not None:
            self._mailbox.abort()

    async def stopped(self) -> None:
        """A call runs nothing on the caller's loop, so there is nothing to wait for."""

    async def validate_in_time(self, validation: Awaitable[Value]) -> Value:
        """Await the validation of some output, in the time that the call has left.

        Time that a finished output has spent waiting for a slow reader is added back first.
        """
        mailbox = self._mailbox
        assert mailbox is not None
        if mailbox.error is not None:  # The reader may finish its backlog before it gets the error.
            return await validation
        if mailbox.ended_at is not None:
            waiting_since = max(mailbox.ended_at, self._last_validated_at)
            self._deadline = self._deadline.postponed(time.monotonic() - waiting_since)
        try:
            return await self._deadline.enforce(validation)
        finally:
            self._last_validated_at = time.monotonic()

    def messages_so_far(self) -> list[Message]:
        answer = [dict(self.turn)] if isinstance(self._outcome, Result) else []
        return [*(self._prompt.messages or ()), *answer]

    def usage_so_far(self) -> Usage:
        return self._mailbox.usage_so_far() if self._mailbox else Usage()

    async def _wait_for_end(self, mailbox: Mailbox) -> Summary:
        try:
            return await self._deadline.enforce(mailbox.summary())
        except TimeoutError:
            if mailbox.ended_at is None:
                raise
        return await mailbox.summary()  # It may have ended in time, while this loop was busy.

    async def _compose_untraced(self) -> ModelInput:
        """Compose within `timeout`. If the call then runs, its clock starts again."""
        self._deadline = Deadline.after(self._options.get("timeout"))
        constraint = None
        if self._schema is not None:
            constraint = await self._deadline.enforce(resolve(self._schema))
        self._input = await self._build_input(constraint)
        return self._input

    @property
    def _could_be_trimmed(self) -> bool:
        has_history = any(each["role"] == "assistant" for each in self._prompt.messages or ())
        return has_history and self._options.get("on_overflow") != "trim"

    async def _build_input(self, constraint: Constraint | None) -> ModelInput:
        building = build_input(
            self._host,
            self._prompt,
            constraint,
            self._options,
            self._tools,
            samples=self._samples,
            failure=self._last_failure,
        )
        model_input = await self._deadline.enforce(building)
        self._tools = model_input.tools
        return model_input

    def _submit(self, composed: Request) -> Mailbox:
        """Add to a composed request all that belongs to one attempt, and send it."""
        if self._deadline.has_passed():
            raise self._deadline.error()
        prompt, spec, options = composed.prompt, composed.spec, composed.options
        if self._last_failure is not None:
            prompt = with_feedback(prompt, self._last_failure)
        if options.get("evidence") and not composed.labels:
            options = {"logprobs": 0, **options}
        if self._tools and self._tools.required:  # No answer is to come.
            spec = None
        if "thinking_budget" in options and not (spec or self._tools):
            spec = _ANY_TEXT  # The mask is what ends the thinking.
        is_typed = self._constraint is not None or self._tools is not None
        self._salt = self._salt or self._host.salts.choose(options, self._prompt)
        request = replace(
            composed,
            id=new_id(),
            prompt=with_images_salted(prompt, self._salt),
            spec=spec,
            options=options,
            deadline=self._deadline,
            tools=self._tools.for_engine() if self._tools else None,
            greedy=is_typed and not (self._samples or chooses_sampling(options)),
            streamed=self._streamed,
            salt=self._salt,
        )
        self._request_id = request.id
        if self._span:
            self._span.describe(request)
        return self._host.submit(request)

    async def _validated_result(self, mailbox: Mailbox) -> Result[T]:
        assert self._started_at is not None
        assert self._input is not None
        try:
            summary = await self._wait_for_end(mailbox)
        except UnquotableError as error:
            assert self._tools is not None
            error.arguments = self._tools.quoted_arguments(mailbox.deltas)
            raise
        text = "".join(delta.text for delta in mailbox.deltas)
        logprobs = tuple(entry for delta in mailbox.deltas for entry in delta.logprobs or ())
        reasoning = "".join(delta.reasoning for delta in mailbox.deltas) or None
        written = written_in(mailbox.deltas) if self._tools else []
        try:
            output = Output(text, reasoning, written, summary, self._host.engine.context_length)
            source = self._input.request.source
            answering = answer_in(output, self._constraint, self._tools, source, self._options)
            answer = await self.validate_in_time(answering)
        except OutputError as error:
            error.text, error.reasoning = text + spelled(written), reasoning
            error.usage = summary.usage
            if written and self._tools:  # A retry must correct the tool call, and not answer.
                self._tools = replace(self._tools, required=True)
            raise
        self.tool_calls = answer.tool_calls
        sent = [(each.id, *call) for each, call in zip(self.tool_calls, written, strict=True)]
        self.turn = assistant_message(answer.text, reasoning, sent)
        evidence: dict[str, Any] = {}
        if not written and (self._options.get("evidence") or self._input.request.labels):
            evidence = await self.validate_in_time(self._evidence(answer, mailbox, summary))
        return Result(
            value=answer.value,
            text=answer.text,
            reasoning=reasoning,
            finish_reason="stop" if self._constraint else summary.finish_reason,
            usage=summary.usage,
            backend=summary.backend if self._constraint else None,
            attempts=self._attempt,
            closed_early=summary.closed_early or bool(answer.changed),
            logprobs=logprobs if "logprobs" in self._options else None,
            request_id=self._request_id,
            first_token_seconds=mailbox.first_token_at - self._started_at,
            total_seconds=time.monotonic() - self._started_at,
            dropped_messages=self._input.dropped_messages,
            **evidence,
        )

    async def _evidence(self, answer: Answer, mailbox: Mailbox, summary: Summary) -> dict[str, Any]:
        """Return the fields of a result that scoring and the `evidence` option fill."""
        assert self._input is not None
        constraint, source = self._constraint, self._input.request.source
        if constraint and (labels := self._input.request.labels):
            # A scripted engine writes its label, and gives no shares.
            shares = summary.shares or {label: float(label == answer.text) for label in labels}
            evidence = {"": Evidence(shares[answer.text])} if self._options.get("evidence") else {}
            return {"evidence": evidence, "probabilities": _by_label(constraint, shares)}
        shape = constraint.shape if constraint else None
        finding = partial(evidence_for, shape, answer.text, mailbox.deltas, source, answer.changed)
        return {"evidence": await offload(finding), "source": source}

    def _remember_salt(self) -> None:
        if self._salt and self._prompt.messages and "cache_salt" not in self._options:
            is_typed = self._constraint is not None
            self._host.salts.remember(self._salt, self._prompt, self.turn, is_typed=is_typed)

    def _retry_or_fail(self, error: OutputError, retries: int) -> None:
        self._end_span(error)
        self._earlier_usage = error.usage = self._earlier_usage + error.usage
        if isinstance(error, InvalidOutputError) and self._attempt <= retries:
            self._attempt += 1
            self._last_failure, self._mailbox = error, None
            if self._options.get("on_overflow") == "trim":
                self._input = None  # The feedback needs room too.
            self._span = start_span(self._host.engine.model, self._prompt, self._options)
        else:
            self._finish(error)

    def _finish(self, outcome: Result[T] | Exception | None) -> None:
        """Only the first call takes effect. `None` means that the caller gave up."""
        if self._outcome is None:
            self._outcome = outcome or ClosedError("The stream was aborted before its end.")
            self._end_span(outcome)

    def _end_span(self, outcome: Result[T] | Exception | None) -> None:
        span, self._span = self._span, None
        if outcome is None and self._mailbox and isinstance(self._mailbox.error, TimeoutError):
            outcome = self._mailbox.error  # The request timed out before its caller gave up.
        if span is not None:
            span.end(outcome, self._mailbox)

    def _raise_if_failed(self) -> None:
        if isinstance(self._outcome, Exception):
            raise self._outcome

    @contextmanager
    def _failing_on_error(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._finish(error)
            raise


def _by_label(constraint: Constraint, shares: Mapping[str, float]) -> dict[object, float]:
    """Key the shares by the labels as the caller gave them, which may be members of an `Enum`."""
    return {label: shares[text] for text, label in constraint.labels if text in shares}
