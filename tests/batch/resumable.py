"""A run for the tests to kill: `python -m tests.batch.resumable CHECKPOINT [MAX_FILE_BYTES]`."""

import asyncio
import resource
import sys

from asyncsdk import Client
from asyncsdk.testing import ScriptedEngine

ROWS, KEYS = 240, 4


def respond(request):
    """Row n's answer is the sum of its chain's rows so far."""
    row, total = map(int, request.prompt.text.split())
    sys.stdout.write(f"asked {row}\n")
    return row + total


async def main(checkpoint):
    async with Client(ScriptedEngine(respond=respond, delay=0.002)) as client:
        async for outcome in client.chain(
            range(ROWS),
            lambda row, previous: f"{row} {previous.value if previous else 0}",
            key=lambda row: row % KEYS,
            checkpoint=checkpoint,
        ):
            sys.stdout.write(f"done {outcome.index} {outcome.result.value}\n")


if __name__ == "__main__":
    for limit in map(int, sys.argv[2:]):
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    asyncio.run(main(sys.argv[1]))
