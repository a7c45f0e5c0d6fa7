"""Puts together all that an engine is given for a call."""

import warnings
from dataclasses import dataclass, replace
from typing import cast

from asyncsdk.calls.examples import Chosen, check_examples, choose_examples
from asyncsdk.calls.images import with_images_loaded
from asyncsdk.calls.options import needs_writing
from asyncsdk.calls.overflow import Room, tokens_beside_examples, tokens_for_history, trimmed
from asyncsdk.calls.prompt import Example, stand_ins, with_feedback
from asyncsdk.calls.tools import Toolbox
from asyncsdk.calls.wording import Wording
from asyncsdk.engines.host import EngineHost
from asyncsdk.engines.tuned_task import TunedTask
from asyncsdk.errors import InvalidOutputError, RequestError, SchemaError, privately
from asyncsdk.schemas import limits
from asyncsdk.schemas.constraint import Constraint
from asyncsdk.types import ExamplePool, Options, Prompt, Request


@dataclass(frozen=True)
class ModelInput:
    request: Request
    """Its prompt is composed, and its options are adapted if its labels are scored."""
    tools: Toolbox | None
    """With the text that their arguments may quote."""
    examples: list[Example]
    dropped_messages: int


async def build_input(
    host: EngineHost,
    prompt: Prompt,
    constraint: Constraint | None,
    options: Options,
    tools: Toolbox | None,
    *,
    samples: bool,
    failure: InvalidOutputError | None = None,
) -> ModelInput:
    """Compose the prompt, and drop what may go until it fits.

    First goes any history that is to be trimmed, and then a pool's examples, the farthest first.
    A history also makes room for the feedback on an earlier `failure`.
    """
    source = source_for(prompt, constraint)
    lora = options.get("lora")
    task = await host.task_of(lora) if lora and prompt.messages else None
    if task:
        options = _as_tuned(task, options)
    labels: list[str] = []
    if constraint and constraint.labels and options.get("evidence"):
        labels = scorable_labels(constraint)
    elif not (samples or tools or needs_writing(options)) and can_score(host, constraint, prompt):
        assert constraint is not None
        labels, options = scorable_labels(constraint), {**options, "thinking": False}
    chosen = Chosen([])
    if given := options.get("examples"):
        with privately():
            chosen = await choose_examples(given, constraint, prompt.user_text(), labels)
    wording = Wording.choose(
        prompt, constraint, options, tools, is_scored=bool(labels), can_think=host.engine.can_think
    )
    if task and task.schema_prompt and constraint and task.is_for(constraint.spec):
        wording = replace(wording, schema_prompt=task.schema_prompt)
    prompt = await with_images_loaded(prompt)
    shown = [
        Example(await with_images_loaded(each.prompt), each.answer) for each in chosen.examples
    ]
    request = replace(
        Request.new(prompt, None, options), tools=tools.for_engine() if tools else None
    )
    if constraint and not (tools and tools.required):
        request = replace(request, spec=constraint.spec)
    given_count, context = len(prompt.messages or ()), host.engine.context_length
    if context and options.get("on_overflow") == "trim":

        def as_sent(kept: Prompt) -> Prompt:
            composed = wording.compose(kept, shown)
            return with_feedback(composed, failure) if failure else composed

        sizes = tokens_for_history(options, context, can_think=host.engine.can_think)
        prompt = await trimmed(prompt, as_sent, [Room(host, request, size) for size in sizes])
    if context and isinstance(given, ExamplePool):
        room = Room(host, request, tokens_beside_examples(options, context))
        while shown and not await room.holds(wording.compose(prompt, shown)):
            shown = shown[1:]
    fixed = [] if isinstance(given, ExamplePool) else shown  # The nearest depend on the text.
    return ModelInput(
        replace(
            request,
            prompt=wording.compose(prompt, shown),
            stand_ins=tuple(wording.compose(each, fixed) for each in stand_ins(prompt)),
            source=source,
            labels=chosen.priors or dict.fromkeys(labels, 0.0) or None,
            blanks=wording.blanks(prompt),
        ),
        tools=tools.quoting(prompt.messages or ()) if tools else None,
        examples=chosen.examples[len(chosen.examples) - len(shown) :],
        dropped_messages=given_count - len(prompt.messages or ()),
    )


def _as_tuned(task: TunedTask, options: Options) -> Options:
    """Give a call the options that its adapter was trained with, unless it has its own."""
    tuned, given = dict(task.options), dict(options)
    if "thinking_budget" in given:
        tuned.pop("thinking", None)
    for name in ("system", "examples"):
        if given.get(name) and given[name] != tuned.get(name):
            message = f"`{name}` is not what the adapter was tuned with, so it may answer worse."
            warnings.warn(message, stacklevel=1)
    return cast(Options, tuned | given)


def source_for(prompt: Prompt, constraint: Constraint | None) -> str | None:
    if not (constraint and constraint.has_quotes):
        return None
    if not (source := prompt.user_text()) or source.isspace():
        raise RequestError("A Quote is copied from the last user message, and it has no text.")
    return source


def can_score(host: EngineHost, constraint: Constraint | None, prompt: Prompt) -> bool:
    """Whether the constraint is a `Choice`, and the engine can find its likeliest whole label."""
    if constraint is None or not constraint.labels or not host.engine.can_score(prompt):
        return False
    try:
        scorable_labels(constraint)
    except SchemaError:
        return False
    return True


def scorable_labels(constraint: Constraint) -> list[str]:
    """Return the labels of a `Choice`, or raise if they cannot be scored."""
    labels = [text for text, _ in constraint.labels]
    limits.check("list of labels", len(labels), limits.LABELS, "labels")
    seen: set[str] = set()
    for label in labels:
        if label in seen or not label.strip():
            raise SchemaError(
                f"The label {label!r:.80} is {'repeated' if label in seen else 'blank'}."
            )
        seen.add(label)
    return labels


async def check_task(constraint: Constraint | None, options: Options) -> None:
    """Raise what would fail a call whatever its prompt: bad labels, or a bad example."""
    if constraint and constraint.labels and options.get("evidence"):
        scorable_labels(constraint)
    if examples := options.get("examples"):
        with privately():
            await check_examples(examples, constraint)
