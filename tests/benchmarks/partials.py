"""The CPU time of partial objects, compared with Instructor's, and how both views scale.

uv run --with instructor python -m tests.benchmarks.partials
"""

import asyncio
import gc
import json
import time
from collections import deque
from importlib.metadata import version

from instructor import Partial as InstructorPartial
from pydantic import BaseModel

from asyncsdk import Client
from asyncsdk.testing import ScriptedEngine
from tests.benchmarks.common import hardware, print_table, spread

SIZE = 16 * 1024
CHUNK = 4
ROUNDS = 5


class Person(BaseModel):
    name: str
    age: int
    city: str


class People(BaseModel):
    people: list[Person]


def document(size):
    people = [{"name": f"Person {n}", "age": 20 + n % 60, "city": "Lisbon"} for n in range(size)]
    text = json.dumps({"people": people})
    return text[: text.index("}", size) + 1] + "]}"


async def instructor_partials(text):
    chunks = (text[start : start + CHUNK] for start in range(0, len(text), CHUNK))
    (last,) = deque(InstructorPartial[People].model_from_chunks(chunks), maxlen=1)
    return len(last.people)


async def sdk_view(text, view):
    """Covers the engine's thread, passing deltas to this loop, and the final validation."""
    async with Client(ScriptedEngine(text, token_size=CHUNK)) as client:
        stream = client.stream("Go", schema=People, max_tokens=len(text))
        if view == "items":
            return len([item async for item in stream.items("people")])
        async for partial in stream.partials():
            last = partial
        return len(last.data["people"])


async def cpu_seconds(function, text, *arguments):
    # Otherwise a case's time would include collecting earlier garbage and Instructor's imports.
    gc.collect()
    gc.freeze()
    began = time.process_time()
    count = await function(text, *arguments)
    spent = time.process_time() - began
    assert count == text.count("name")
    return spent


async def main():
    small, large = document(SIZE), document(10 * SIZE)
    cases = {
        f"Instructor {version('instructor')}, 16 KB": (instructor_partials, small),
        "`partials()`, 16 KB": (sdk_view, small, "partials"),
        "`partials()`, 160 KB": (sdk_view, large, "partials"),
        "`items()`, 16 KB": (sdk_view, small, "items"),
        "`items()`, 160 KB": (sdk_view, large, "items"),
    }
    # The first round warms up, and is dropped.
    rounds = [[await cpu_seconds(*case) for case in cases.values()] for _ in range(ROUNDS + 1)][1:]
    print(hardware())
    print_table(
        ["", "CPU seconds", "Share of Instructor's"],
        [
            [
                name,
                spread([times[n] for times in rounds], 3),
                spread([times[n] / times[0] for times in rounds], 3),
            ]
            for n, name in enumerate(cases)
        ],
    )
    for view, column in (("partials", 1), ("items", 3)):
        growth = [times[column + 1] / times[column] for times in rounds]
        print(f"{view}() at ten times the size:", spread(growth, 1), "times")


if __name__ == "__main__":
    asyncio.run(main())
