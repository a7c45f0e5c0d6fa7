"""`asyncsdk bench`: times the SDK beside plain vLLM on this machine."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import aclosing
from statistics import mean, median
from typing import Annotated

import anyio
from typer import Argument

from asyncsdk import AsyncSDKError, EngineArgs, __version__
from asyncsdk.bench.timing import PLAIN, Round, rounds_of
from asyncsdk.cli.arguments import parse_engine_arguments
from asyncsdk.cli.flags import EngineFlag, flag
from asyncsdk.cli.reporting import print_notice
from asyncsdk.support import vllm_versions

_SDK = "asyncsdk"
_CPU_LOADS, _GPU_LOADS = (1, 16), (1, 32, 256)
_HEADER = ("Workload", "Load", "Set-up", "Rows/s", "Times as fast", "Right fields", "Same answers")

_Timings = dict[str, list[Round]]
"""Each set-up's rounds of one workload at one load."""


def bench(
    model: Annotated[str, Argument(help="A hub id or a folder.", envvar="ASYNCSDK_MODEL")],
    engine: EngineFlag = None,
    load: Annotated[
        list[int] | None,
        flag(
            "Requests at once. Repeatable. Default: 1, 32 and 256, or 1 and 16 on a CPU.",
            "N",
            min=1,
            max=1024,
        ),
    ] = None,
    rounds: Annotated[int, flag("How often each workload is timed.", "N", min=1)] = 3,
) -> None:
    """Time a model with the SDK and with plain vLLM, and print a table in Markdown.

    \b
    Examples:
      asyncsdk bench Qwen/Qwen3-1.7B
      asyncsdk bench HuggingFaceTB/SmolLM2-360M-Instruct -e quantization=int8 --load 1
    """
    arguments = parse_engine_arguments(engine)
    args = EngineArgs(model, **arguments)
    vllm_versions.require_vllm()
    on_cpu = vllm_versions.is_cpu_build()
    setups = {_SDK: args, PLAIN: args}  # The SDK is first, as it explains a failed start better.
    if not on_cpu and args.drafts == "auto" and args.speculative_config is None:
        setups[f"{_SDK}, drafts=True"] = args.model_copy(update={"drafts": True})
    loads = sorted(set(load or (_CPU_LOADS if on_cpu else _GPU_LOADS)))
    measured = anyio.run(_measure, setups, loads, rounds)

    given = "".join(f", {name}={value}" for name, value in arguments.items())
    print(f"{model}{given} on {measured[0][PLAIN][0].device}")
    print(f"asyncsdk {__version__}, vLLM {vllm_versions.installed()}, {rounds} round(s)\n")
    rows = [row for timings in measured for row in _rows(timings)]
    for row in (_HEADER, ["---"] * len(_HEADER), *rows):
        print(f"| {' | '.join(row)} |")


async def _measure(setups: dict[str, EngineArgs], loads: list[int], count: int) -> list[_Timings]:
    measured: defaultdict[tuple[str, int], _Timings] = defaultdict(lambda: defaultdict(list))
    for name, args in setups.items():
        print_notice(f"{name}: starting. A download or a first compile can take minutes.")
        try:
            async with aclosing(rounds_of(name, args, loads, count)) as rounds:
                async for each in rounds:
                    measured[each.workload, each.load][name].append(each)
                    print_notice(f"{name}: {each.workload}, {each.load} at once")
        except AsyncSDKError as error:
            if name in (_SDK, PLAIN):
                raise
            for timings in measured.values():
                timings.pop(name, None)
            print_notice(f"{name} is left out: {error}")
    return list(measured.values())


def _answers(rounds: list[Round]) -> list[str]:
    """Blanks are left out, since plain vLLM lets a model lay out its JSON."""
    return ["".join(text.split()) for each in rounds for text in each.texts]


def _rows(timings: _Timings) -> Iterator[Sequence[str]]:
    """Compare each set-up's speed with plain vLLM's, and its answers with the SDK's."""
    for name in sorted(timings, key=lambda name: name != PLAIN):
        rounds = timings[name]
        ratios = [
            plain.seconds / own.seconds for plain, own in zip(timings[PLAIN], rounds, strict=False)
        ]
        shares = [each.share_right for each in rounds if each.share_right is not None]
        texts, usual = _answers(rounds), _answers(timings[_SDK])
        yield (
            rounds[0].workload,
            str(rounds[0].load),
            name,
            f"{median(len(each.texts) / each.seconds for each in rounds):.2f}",
            "" if name == PLAIN else f"{median(ratios):.2f} ({min(ratios):.2f}-{max(ratios):.2f})",
            f"{mean(shares):.0%}" if shares else "",
            "" if name == _SDK else f"{sum(map(str.__eq__, texts, usual))} of {len(texts)}",
        )
