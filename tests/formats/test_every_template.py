"""Every chat template that `trl` ships. Each script is what the template itself writes."""

import json
import os
import re
import warnings

import pytest
from transformers.utils.chat_template_utils import render_jinja_template

from tests.formats import checks
from tests.formats.checkpoints import TRL_TEMPLATES, trl_template
from tests.formats.checks import QUESTION, TEXT, THOUGHT, TOOLS, VALUE, Model, Note
from tests.formats.families import FALLBACK, ONE, TWO, Family
from tests.formats.scripts import MaskedEngine

TEMPLATES = sorted(path.stem for path in TRL_TEMPLATES.glob("*.jinja"))
TAG = r"<[^<>]+>|\[/?[A-Z_]+\]"
STOP = "<eos>"
_TURN_ENDS = re.compile(
    r"(<eos>|<\|(im_end|eot_id|eot|call|return|END_OF_TURN_TOKEN|content_model_end_sampling)\|>"
    r"|<\|(user|observation)\|>"
    r"|<end_of_\w+>|<turn\|>|<\|tool_response>|</assistant>|<｜end▁of▁sentence｜>"
    r"|<\|end\|>(?!<\|start)).*",
    re.DOTALL,
)


def as_template_writes(template, prompt, turn, **arguments):
    """Return the part of a turn that follows the prompt, or nothing if the template refuses it."""
    try:
        (text,), _ = render_jinja_template(
            [[{"role": "user", "content": QUESTION}, {"role": "assistant", **turn}]],
            chat_template=template,
            bos_token="",
            eos_token=STOP,
            **arguments,
        )
    except Exception:
        return ""
    atoms = [re.findall(f"(?s){TAG}|.", each.partition(QUESTION)[2]) for each in (text, prompt)]
    shared = os.path.commonprefix(atoms)  # noqa: RUF071
    return _TURN_ENDS.sub("", "".join(atoms[0][len(shared) :]))


def calls_turn(calls, write=dict):
    functions = [{"name": name, "arguments": write(arguments)} for name, arguments in calls]
    listed = [{"id": "call00001", "type": "function", "function": each} for each in functions]
    return {"content": None, "tool_calls": listed}


@pytest.mark.parametrize("name", TEMPLATES)
async def test_what_it_writes_is_allowed_and_read(name, tmp_path, record_property):
    template, family = trl_template(name), Family(name, (STOP,))
    engine = MaskedEngine(family.save(tmp_path))
    async with engine.client() as client:
        model = Model(client, family, engine.core.renderer.get_tokenizer())
        await check_answers(model, template)
        await check_thought(model, template)
        record_property("calls", await check_calls(model, template))
        await checks.check_forged_control_tokens(model)
        messages = checks.answered_calls(("cost_a0", "cost_b0"))
        prompt = (await client.render(messages)).text
        assert re.findall("(?:item|cost)_([ab])0", prompt) in (list("abab"), list("aabb"))


async def check_answers(model, template):
    prompt = (await model.client.render(QUESTION)).text
    unthinking = (await model.client.render(QUESTION, thinking=False)).text
    for schema, text in ((None, TEXT), (Note, VALUE)):
        written = as_template_writes(template, prompt, {"content": text})
        written = written.rpartition("</think>")[2] if text in written else text
        if unthinking.endswith(lead := written.partition(text)[0]):
            written = written.removeprefix(lead)
        options = model.writes(written.strip("\n")) | {"thinking": False}
        result = await model.client.generate(QUESTION, schema=schema, **options)
        assert (result.reasoning, result.text) == (None, text)


async def check_thought(model, template):
    thought = dict.fromkeys(("reasoning", "reasoning_content", "thinking"), THOUGHT)
    if THOUGHT not in as_template_writes(template, "", {"content": VALUE, **thought}):
        return
    prompt = (await model.client.render(QUESTION, thinking=True)).text
    turn = {"content": VALUE, **thought}
    written = as_template_writes(template, prompt, turn, enable_thinking=True)
    options = model.writes(written) | {"thinking": True}
    result = await model.client.generate(QUESTION, schema=Note, **options)
    assert (result.reasoning, result.text) == (THOUGHT, VALUE)


async def check_calls(model, template):
    """Return which format the calls were in."""
    prompt = (await model.client.render(QUESTION)).text
    forms = [calls_turn(calls, write) for calls in (TWO, ONE) for write in (dict, json.dumps)]
    forms = [form | {"content": content} for form in forms for content in (None, "")]
    turns = (as_template_writes(template, prompt, form) for form in forms)
    own = next((turn for turn in turns if "price" in turn), None)
    own = own and own.rpartition("</think>")[2].removeprefix("None").lstrip("\n")
    for _, arguments in TWO if own else ():  # The mask has one layout of JSON, with spaces.
        own = own.replace(json.dumps(arguments, separators=(",", ":")), json.dumps(arguments))
    options = model.writes(own or FALLBACK[1]) | {"thinking": False}
    with warnings.catch_warnings(record=True) as notices:
        warnings.simplefilter("always")
        step = await model.client.step(QUESTION, tools=TOOLS, **options)
    found = [(call.name, call.arguments) for call in step.tool_calls]
    assert found == (ONE if own and "order" not in own else TWO)
    assert any("no format for tool calls" in str(each.message) for each in notices) == (not own)
    return "own" if own else "fallback"
