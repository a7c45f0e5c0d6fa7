"""Puts together all that an engine is given for a call."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import cast

from asyncsdk.calls.examples import Chosen, check_examples, choose_examples
from asyncsdk.calls.images import has_images, with_images_loaded
from asyncsdk.calls.options import needs_writing
from asyncsdk.calls.prompt import Example, stand_ins
from asyncsdk.calls.tools import Toolbox
from asyncsdk.calls.wording import Wording
from asyncsdk.engines.host import EngineHost
from asyncsdk.engines.prompt_rules import TOO_LONG
from asyncsdk.engines.tuned_task import TunedTask
from asyncsdk.errors import RequestError, SchemaError, privately
from asyncsdk.schemas import limits
from asyncsdk.schemas.constraint import Constraint
from asyncsdk.types import DEFAULT_MAX_TOKENS, ExamplePool, Options, Prompt, Request, ToolUse

_TEMPLATE_TOKENS = 512  # More than a chat template adds to a short conversation.
_ANSWER_SHARE = 4  # Examples leave the answer its `max_tokens`, up to a quarter of the context.


@dataclass(frozen=True)
class ModelInput:
    prompt: Prompt
    """With the system text, the shown schema and the examples in place."""
    stand_ins: tuple[Prompt, ...]
    """The same, with other texts in place of all that depends on the user."""
    options: Options
    """The call's, adapted if its labels are scored."""
    examples: list[Example]
    source: str | None
    """The text to quote from, if the schema has a quote."""
    labels: Mapping[str, float] | None
    """For classification, each label's log-weight before the model is asked."""
    blanks: tuple[Prompt, ...]
    """As in a `Request`."""


async def build_input(
    host: EngineHost,
    prompt: Prompt,
    constraint: Constraint | None,
    options: Options,
    tools: Toolbox | None,
    *,
    samples: bool,
) -> ModelInput:
    """Compose the prompt. A pool's examples are dropped, the farthest first, until it fits."""
    source = source_for(prompt, [constraint, *(tools.constraints.values() if tools else ())])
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
        prompt, constraint, options, tools, is_scored=bool(labels), can_think=host.can_think
    )
    if task and task.schema_prompt and constraint and task.is_for(constraint.spec):
        wording = replace(wording, schema_prompt=task.schema_prompt)
    prompt = await with_images_loaded(prompt)
    shown = [
        Example(await with_images_loaded(each.prompt), each.answer) for each in chosen.examples
    ]
    composed = wording.compose(prompt, shown)
    use = tools.use if tools else None
    while (
        isinstance(given, ExamplePool) and shown and not await _fits(host, composed, options, use)
    ):
        shown = shown[1:]
        composed = wording.compose(prompt, shown)
    fixed = [] if isinstance(given, ExamplePool) else shown  # The nearest depend on the text.
    return ModelInput(
        prompt=composed,
        stand_ins=tuple(wording.compose(each, fixed) for each in stand_ins(prompt)),
        options=options,
        examples=chosen.examples[len(chosen.examples) - len(shown) :],
        source=source,
        labels=chosen.priors or dict.fromkeys(labels, 0.0) or None,
        blanks=wording.blanks(prompt),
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


def source_for(prompt: Prompt, constraints: Iterable[Constraint | None]) -> str | None:
    if not any(constraint and constraint.has_quotes for constraint in constraints):
        return None
    if not (source := prompt.user_text()) or source.isspace():
        raise RequestError("A Quote is copied from the last user message, and it has no text.")
    return source


def can_score(host: EngineHost, constraint: Constraint | None, prompt: Prompt) -> bool:
    """Whether the constraint is a `Choice`, and the engine can find its likeliest whole label."""
    if constraint is None or not constraint.labels or not host.can_score(prompt):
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


async def _fits(host: EngineHost, prompt: Prompt, options: Options, tools: ToolUse | None) -> bool:
    if (context := host.context_length) is None:
        return True
    room = context - min(options.get("max_tokens") or DEFAULT_MAX_TOKENS, context // _ANSWER_SHARE)
    # A token holds at least one byte, so a short text needs no counting.
    if (
        prompt.text
        and not has_images(prompt)
        and len(prompt.text.encode()) + _TEMPLATE_TOKENS <= room
    ):
        return True
    try:
        request = replace(Request.new(prompt, None, options), tools=tools)
        return (await host.render(request)).tokens <= room
    except RequestError as error:
        if TOO_LONG not in str(error):
            raise
        return False


async def check_task(constraint: Constraint | None, options: Options) -> None:
    """Raise what would fail a call whatever its prompt: bad labels, or a bad example."""
    if constraint and constraint.labels and options.get("evidence"):
        scorable_labels(constraint)
    if examples := options.get("examples"):
        with privately():
            await check_examples(examples, constraint)
