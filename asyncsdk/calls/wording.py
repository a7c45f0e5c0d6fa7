"""Decides what the SDK adds to a prompt. The wording was chosen by measured accuracy."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from asyncsdk.calls.prompt import Example, compose_prompt
from asyncsdk.calls.tools import Toolbox
from asyncsdk.schemas.constraint import Constraint
from asyncsdk.types import ExamplePool, Options, Prompt
from asyncsdk.types.messages import SYSTEM_ROLES

_TOOLS_FIRST = "First call the tools that you need. Once you have their results:"
_BLANK_TEXTS = ("N/A", "...", "Hello.")


@dataclass(frozen=True)
class Wording:
    """What one call adds to its prompt, and to the other prompts that stand in for it.

    Attributes:
        samples: The SDK's own examples, which come before the caller's.
        asks_for_label: Whether a text is quoted, and followed by a request for its label.
            Otherwise a model replies to the text, and the labels' odds say little about it.
        corrects_bias: Whether nothing has taught the model how the labels are used.
    """

    options: Options
    schema_prompt: str | None = None
    samples: Sequence[Example] = ()
    asks_for_label: bool = False
    corrects_bias: bool = False

    @classmethod
    def choose(
        cls,
        prompt: Prompt,
        constraint: Constraint | None,
        options: Options,
        tools: Toolbox | None,
        *,
        is_scored: bool,
        can_think: bool,
    ) -> Self:
        if constraint is None:
            return cls(options)
        show, examples = options.get("show_schema"), options.get("examples")
        # An adapter or the caller's examples have taught the model, and would only be disturbed.
        is_untaught = not (examples or tools or "lora" in options) and _is_one_text(prompt)
        schema_prompt = constraint.schema_prompt
        samples: Sequence[tuple[str, str]] = ()
        if constraint.shape and schema_prompt and show is not False:
            from asyncsdk.schemas import schema_prompt as shown  # Slow to import.

            # A thought comes before the mask has given any key, so it needs the outline.
            if is_untaught and not (can_think and options.get("thinking") is not False):
                samples = shown.samples_for(constraint.shape)
            if samples or examples:
                schema_prompt = shown.beside_examples(
                    constraint.shape, schema_prompt, are_samples=not examples
                )
            elif is_untaught:
                schema_prompt = shown.with_keys_named(constraint.shape, schema_prompt)
        if constraint.labels and show is None and (is_scored or isinstance(examples, ExamplePool)):
            # From a list, a small model takes the first label. It does follow examples.
            schema_prompt = None
            samples = tuple((text, label) for label, text in constraint.descriptions)
        if schema_prompt and tools and tools.definitions:  # Or it makes up an answer at once.
            schema_prompt = f"{_TOOLS_FIRST}\n{schema_prompt}"
        return cls(
            options,
            schema_prompt,
            [Example(Prompt.from_text(text), answer) for text, answer in samples],
            asks_for_label=is_scored and is_untaught and show is not False,
            corrects_bias=is_scored and is_untaught and not samples,
        )

    def compose(self, prompt: Prompt, examples: Sequence[Example] = ()) -> Prompt:
        samples = self.samples
        if self.asks_for_label:
            prompt = _asking_for_label(prompt)
            samples = [Example(_asking_for_label(text), label) for text, label in samples]
        return compose_prompt(prompt, self.options, self.schema_prompt, [*samples, *examples])

    def blanks(self, prompt: Prompt) -> tuple[Prompt, ...]:
        texts = _BLANK_TEXTS if self.corrects_bias else ()
        return tuple(self.compose(_with_text(prompt, text)) for text in texts)


def _is_one_text(prompt: Prompt) -> bool:
    """Whether it is a user's text alone, after any system messages, and no conversation."""
    if not prompt.messages:
        return False
    *opening, last = prompt.messages
    is_text = last["role"] == "user" and isinstance(last.get("content"), str)
    return is_text and all(message["role"] in SYSTEM_ROLES for message in opening)


def _asking_for_label(prompt: Prompt) -> Prompt:
    asked = _with_text(prompt, f'"{prompt.user_text()}"\n\nAnswer with the label alone.')
    return Prompt(asked.messages, prompt.text)  # A model with no chat template only goes on.


def _with_text(prompt: Prompt, text: str) -> Prompt:
    *opening, last = prompt.messages or ()
    return Prompt((*opening, {**last, "content": text}), prompt.text and text)
