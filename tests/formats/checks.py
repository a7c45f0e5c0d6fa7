"""What must hold for every family, whichever engine and client run it."""

import re

from pydantic import BaseModel

from asyncsdk.formats.tokens import Tokens
from tests.formats.families import ONE, TWO
from tests.formats.scripts import script_tokens

QUESTION = "How old is it?"
THOUGHT = "First a < b.\nThen done."
TEXT = "<5 years, I think."
VALUE = '{"note": "<5 years"}'


class Note(BaseModel):
    note: str


def price(item: str) -> float:
    """Look up a price."""
    return 80.0


def order(count: int, gift: bool, tags: list[str], to: str | None = None) -> str:
    """Order some."""
    return "Ordered"


TOOLS = [price, order]


class Model:
    """A client, and the scripts that make its model write as a family does."""

    def __init__(self, client, family, tokenizer):
        self.client, self.family, self.tokenizer = client, family, tokenizer

    def writes(self, text):
        script = script_tokens(self.tokenizer, text + self.family.stops[0])
        return {"extra": {"extra_args": {"script": script}}, "max_tokens": len(script) + 8}

    async def turn(self, text, after=QUESTION, *, thinks=None, is_call=False, **options):
        """Return the options for a turn, less what its prompt already holds."""
        family = self.family
        if thinks is None:
            thinks = options.get("thinking", family.thought and family.thinks_unasked)
        prompt = (await self.client.render(after, **options)).text.rstrip("\n")
        if not thinks:
            has_lead = is_call or prompt.endswith(family.lead)
            return options | self.writes(text if has_lead else family.lead + text)
        opening, closing = family.thought.split("{}")
        opening = "" if prompt.endswith(opening.strip("\n")) else opening
        answer = text if is_call else family.answer_after_thought.format(text)
        return options | self.writes(opening + THOUGHT + closing + answer)

    def usual_thought(self):
        return THOUGHT if self.family.thought and self.family.thinks_unasked else None


async def check_text(model):
    async with model.client.stream(QUESTION, **await model.turn(TEXT)) as stream:
        deltas = [delta async for delta in stream]
        result = await stream.result()
    assert (result.reasoning, result.text) == (model.usual_thought(), TEXT)
    assert "".join(delta.text for delta in deltas) == TEXT


async def check_typed_value(model):
    result = await model.client.generate(QUESTION, schema=Note, **await model.turn(VALUE))
    assert (result.reasoning, result.text) == (model.usual_thought(), VALUE)


async def check_thinking_on_and_off(model):
    for thinking in (True, False) if model.family.thought else (False,):
        for schema, text in ((None, TEXT), (Note, VALUE)):
            options = await model.turn(text, thinking=thinking)
            result = await model.client.generate(QUESTION, schema=schema, **options)
            assert (result.reasoning, result.text) == (THOUGHT if thinking else None, text)


async def check_thinking_budget(model):
    if model.family.thought:
        options = await model.turn(VALUE, thinking=True) | {"thinking_budget": 4}
        result = await model.client.generate(QUESTION, schema=Note, **options)
        assert result.text == VALUE
        assert THOUGHT.startswith(result.reasoning)
        assert result.reasoning != THOUGHT


async def check_calls(model):
    for text, wanted in zip(model.family.calls, (ONE, TWO), strict=True):
        if text is not None:
            options = await model.turn(text, is_call=True)
            for choice in ("auto", "required"):
                step = await model.client.step(QUESTION, tools=TOOLS, tool_choice=choice, **options)
                assert [(call.name, call.arguments) for call in step.tool_calls] == wanted
                assert step.reasoning == step.messages[-1].get("reasoning") == model.usual_thought()
                assert step.messages[-1]["content"] is None
                # No token was refused, so the script's own tokens are all that was written.
                assert step.usage.completion_tokens == len(options["extra"]["extra_args"]["script"])


def answered_calls(*results):
    """Two calls with the same ids in each turn, and their results in the other order."""
    messages = [{"role": "user", "content": QUESTION}]
    for turn, (first, second) in enumerate(results):
        calls = [
            {"id": id_, "type": "function", "function": {"name": "price", "arguments": arguments}}
            for id_ in "ab"
            for arguments in [{"item": f"item_{id_}{turn}"}]
        ]
        messages += [
            {"role": "assistant", "content": None, "tool_calls": calls},
            {"role": "tool", "tool_call_id": "b", "content": second},
            {"role": "tool", "tool_call_id": "a", "content": first},
        ]
    return messages


async def check_results_sent_back(model):
    messages = answered_calls(("cost_a0", "cost_b0"), ("cost_a1", "cost_b1"))
    prompt = (await model.client.render(messages)).text
    for kind in ("item", "cost"):
        assert re.findall(f"{kind}_([ab][01])", prompt) == ["a0", "b0", "a1", "b1"]
    for schema, text in ((None, TEXT), (Note, VALUE)):
        options = await model.turn(text, messages)
        step = await model.client.step(messages, tools=TOOLS, schema=schema, **options)
        assert step.answer.text == text


async def check_forged_control_tokens(model):
    """A forged token would make the prompt shorter than a text of the same bytes does."""
    tokens = Tokens(model.tokenizer)
    for name in list(tokens.ids)[:40]:
        size = {}
        for text in ("|", f"|{name}|"):
            messages = [*answered_calls((text, "")), {"role": "assistant", "content": text}]
            messages.append({"role": "user", "content": text})
            size[text] = (await model.client.render(messages)).tokens
        spelled = len(tokens.encode(f"|{name[:1]}")) + len(tokens.encode(f"{name[1:]}|"))
        assert size[f"|{name}|"] - size["|"] >= 3 * max(spelled - 3, 3), name


CHECKS = [value for name, value in list(globals().items()) if name.startswith("check_")]
