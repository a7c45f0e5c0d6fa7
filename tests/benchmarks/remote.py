"""`Client.remote` compared with the `openai` client, against one `asyncsdk serve`.

uv run python -m tests.benchmarks.remote
"""

import asyncio
import time
import uuid

import openai

from asyncsdk import Client, EngineDeadError
from tests.benchmarks.common import hardware, print_table, spread
from tests.models import SMALL
from tests.server.processes import KEY, Server

TOKENS = 48
ROUNDS = {1: 15, 32: 7}
# A seed rules out guessed drafts, so both clients' requests take the same steps.
SAMPLING = {"max_tokens": TOKENS, "temperature": 1.0, "seed": 1}
ENDLESS = {"ignore_eos": True}


async def tokens_by_sdk(client, prompt):
    async with client.stream(prompt, extra=ENDLESS, **SAMPLING) as stream:
        async for _ in stream:
            pass
        return (await stream.result()).usage.completion_tokens


async def tokens_by_openai(client, prompt):
    stream = await client.chat.completions.create(
        model=SMALL,
        messages=[{"role": "user", "content": prompt}],
        stream=True,
        stream_options={"include_usage": True},
        extra_body=ENDLESS,
        **SAMPLING,
    )
    return sum([chunk.usage.completion_tokens async for chunk in stream if chunk.usage])


async def load(count_tokens, client, concurrency):
    """Tokens per second, and this process's CPU time for each token, in microseconds."""
    prompts = [f"Tell me story number {100 + uuid.uuid4().int % 900}." for _ in range(concurrency)]
    began, spent = time.perf_counter(), time.process_time()
    tokens = sum(await asyncio.gather(*(count_tokens(client, prompt) for prompt in prompts)))
    return tokens / (time.perf_counter() - began), (time.process_time() - spent) / tokens * 1e6


async def seconds_to_notice_a_kill(server, client):
    async with client.stream("Go on.", max_tokens=1000, extra=ENDLESS) as stream:
        await anext(aiter(stream))
        began = time.perf_counter()
        server.process.kill()
        try:
            await stream.result()
        except EngineDeadError:
            return time.perf_counter() - began
    raise AssertionError("The stream outlived its server.")


async def compare(server):
    rows = []
    async with (
        Client.remote(server.url, api_key=KEY) as sdk,
        openai.AsyncOpenAI(base_url=server.url, api_key=KEY) as bare,
    ):
        contenders = [(tokens_by_sdk, sdk), (tokens_by_openai, bare)]
        for concurrency, rounds in ROUNDS.items():
            figures = {sdk: [], bare: []}
            for _ in range(rounds + 1):
                contenders.reverse()
                for count_tokens, client in contenders:
                    figures[client].append(await load(count_tokens, client, concurrency))
            for index, name in enumerate(["Tokens/s", "Client's CPU per token, µs"]):
                # The first round warms up.
                ours, theirs = ([run[index] for run in runs[1:]] for runs in figures.values())
                ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
                label = f"{name}, {concurrency} at once"
                rows.append([label, spread(ours, 0), spread(theirs, 0), spread(ratios)])
        memory = sum(process.memory_full_info().pss for process in server.family)
        noticed = await seconds_to_notice_a_kill(server, sdk)
    print_table(["", "`Client.remote`", "`openai`", "Ratio"], rows)
    print(f"The server's processes held {memory / 2**30:.1f} GiB.")
    print(f"A stream raised {noticed:.3f} s after its server was killed.")


def main():
    print(f"{SMALL} on {hardware()}\n")
    with Server() as server:
        asyncio.run(compare(server))


if __name__ == "__main__":
    main()
