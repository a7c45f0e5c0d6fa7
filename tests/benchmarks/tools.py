"""How often tool calls are right, beside plain vLLM.

Plain vLLM uses the chat template and the `--parser` that you name. With no parser it uses the
prompt from the model's card, as SmolLM2 needs.

The folder holds `tools.KIND.jsonl`, with rows of the Berkeley Function Calling Leaderboard.
"""

import argparse
import asyncio
import json
import re
import time
from contextlib import suppress
from functools import partial
from itertools import permutations
from pathlib import Path

import jinja2
import jsonschema
from huggingface_hub import hf_hub_download

from asyncsdk import Client, OutputError
from asyncsdk.bench.plain import PlainVllm
from tests.benchmarks.accuracy.datasets import read
from tests.benchmarks.common import Contender, hardware, print_table
from tests.models import TOOL_USER

KINDS = ("simple_python", "multiple", "parallel", "irrelevance")
ENGINE = {"max_model_len": 2048, "kv_cache_memory_bytes": 6 * 2**30}
OPTIONS = {"temperature": 0, "max_tokens": 256}
_JSON_TYPES = {"dict": "object", "float": "number", "tuple": "array"}


def as_json_schema(part):
    """The rows name their types as Python does."""
    if isinstance(part, list):
        return list(map(as_json_schema, part))
    if not isinstance(part, dict):
        return part
    schema = {key: as_json_schema(value) for key, value in part.items()}
    if isinstance(kind := schema.get("type"), str):
        schema["type"] = _JSON_TYPES.get(kind, kind)
    return {key: value for key, value in schema.items() if (key, value) != ("type", "any")}


def definitions(row):
    return [{"type": "function", "function": as_json_schema(each)} for each in row["function"]]


def matches(value, accepted):
    """Compare as the leaderboard does: text without regard to case, spaces and punctuation."""
    if isinstance(accepted, dict):
        return (
            isinstance(value, dict)
            and value.keys() <= accepted.keys()
            and all(
                any(matches(value.get(key, ""), one) for one in ones)
                for key, ones in accepted.items()
            )
        )
    if isinstance(accepted, list):
        return (
            isinstance(value, list)
            and len(value) == len(accepted)
            and all(map(matches, value, accepted))
        )
    if isinstance(accepted, str) and isinstance(value, str):
        return len({re.sub(r"[ ,./\-_*^]", "", text).lower() for text in (value, accepted)}) == 1
    return value == accepted


def is_right(calls, row):
    wanted = [
        {name: [arguments]} for call in row["ground_truth"] for name, arguments in call.items()
    ]
    made = [{name: arguments} for name, arguments in calls or ()]
    return (
        calls is not None
        and len(made) == len(wanted)
        and any(matches(list(order), wanted) for order in permutations(made))
    )


def fits(calls, row):
    schemas = {each["name"]: as_json_schema(each["parameters"]) for each in row["function"]}
    return calls is not None and all(
        name in schemas
        and jsonschema.Draft202012Validator(schemas[name]).is_valid(arguments)
        and arguments.keys() <= schemas[name]["properties"].keys()
        for name, arguments in calls
    )


class Engine:
    async def answer(self, rows):
        """Return each row's calls, or `None` where they cannot be read; and the seconds."""
        began = time.perf_counter()
        return await asyncio.gather(*map(self.calls, rows)), time.perf_counter() - began


class Sdk(Engine):
    def __init__(self, model, **arguments):
        self.model, self.arguments = model, arguments

    async def start(self):
        self.client = await Client(self.model, **self.arguments).start()

    async def calls(self, row):
        with suppress(OutputError):
            step = await self.client.step(row["question"][0], tools=definitions(row), **OPTIONS)
            return [(call.name, call.arguments) for call in step.tool_calls]


class Parsed(Engine, PlainVllm):
    def __init__(self, model, parser, **arguments):
        super().__init__(model, **arguments)
        self.parser = parser

    async def calls(self, row):
        from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
        from vllm.tool_parsers import ToolParserManager

        *earlier, question = row["question"][0]
        request = ChatCompletionRequest(messages=[], tools=definitions(row))
        tokenizer = self.engine.renderer.get_tokenizer()
        parser = ToolParserManager.get_tool_parser(self.parser)(tokenizer, request.tools)
        options = OPTIONS | {"skip_special_tokens": False}
        outputs = self.outputs(question["content"], None, earlier, definitions(row), **options)
        text = "".join([output.text async for output in outputs])
        calls = [call.function for call in parser.extract_tool_calls(text, request).tool_calls]
        with suppress(ValueError):
            return [(call.name, json.loads(call.arguments)) for call in calls]


class Prompted(Engine, PlainVllm):
    def __init__(self, model, **arguments):
        super().__init__(model, **arguments)
        card = Path(hf_hub_download(model, "README.md")).read_text(encoding="utf-8")
        self.system = re.search(r'system_prompt = Template\("""(.*?)"""', card, re.DOTALL)[1]

    async def calls(self, row):
        system = jinja2.Template(self.system).render(tools=json.dumps(definitions(row)))
        *earlier, question = [{"role": "system", "content": system}, *row["question"][0]]
        outputs = self.outputs(question["content"], None, earlier, **OPTIONS)
        text = "".join([output.text async for output in outputs])
        if "<tool_call>" not in text:
            return []
        with suppress(ValueError, TypeError, KeyError):
            listed = json.loads(re.search(r"<tool_call>(.*?)</tool_call>", text, re.DOTALL)[1])
            return [(call["name"], call["arguments"]) for call in listed]


def main(folder, rows, skip, only, model, parser, dtype):
    print(f"{hardware()}, {model}, {dtype}\n")
    plain = partial(Parsed, parser=parser) if parser else Prompted
    for name, setup in {"sdk": Sdk, "plain": plain}.items():
        if only not in (None, name):
            continue
        table = []
        with Contender(setup(model, dtype=dtype, **ENGINE)) as engine:
            for kind, count in zip(KINDS, rows, strict=True):
                chosen = read(folder, f"tools.{kind}")[skip : skip + count]
                answers, seconds = engine.call("answer", chosen)
                scores = (sum(map(judge, answers, chosen)) for judge in (is_right, fits))
                table.append([kind, len(chosen), *scores, round(seconds)])
        print_table([name, "Rows", "Right", "Fit their signatures", "Seconds"], table)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--rows", type=int, nargs=4, default=[100] * 4, help=f"Of each of {KINDS}.")
    parser.add_argument("--skip", type=int, default=0, help="Rows to leave out at the start.")
    parser.add_argument("--only", choices=["sdk", "plain"])
    parser.add_argument("--model", default=TOOL_USER)
    parser.add_argument("--parser", help="The tool parser for plain vLLM, such as granite4.")
    parser.add_argument("--dtype", default="auto", help="float32 is faster on a CPU with no BF16.")
    main(**vars(parser.parse_args()))
