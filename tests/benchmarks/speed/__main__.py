"""Compares the speed and the answers of several set-ups with those of the first.

Contenders take turns on each batch of rows, and no row is sent twice. The folder is that of the
accuracy benchmark.
"""

import argparse
import statistics
import tempfile
from contextlib import ExitStack
from pathlib import Path

from asyncsdk.bench.timing import LEAST_ROWS
from tests.benchmarks.accuracy import scoring
from tests.benchmarks.common import Contender, hardware, print_table, spread
from tests.benchmarks.speed.chart import draw_bars
from tests.benchmarks.speed.subjects import SUBJECTS
from tests.benchmarks.speed.workloads import WORKLOADS
from tests.cpus import capped
from tests.models import LARGER

HEADER = ["Workload", "Load", "Contender", "Times as fast", "Rows/s", "F1", "Same text", "Products"]


def measure(contenders, workload, loads, count):
    """Yield each load with each contender's rounds."""
    sizes = {load: max(load, LEAST_ROWS) for load in loads}
    for contender in contenders.values():
        contender.call("choose", workload, LEAST_ROWS + count * sum(sizes.values()))
        contender.call("round", LEAST_ROWS, LEAST_ROWS)
    for load, size in sizes.items():
        rounds = {name: [] for name in contenders}
        for _ in range(count):
            for name, contender in contenders.items():
                rounds[name].append(contender.call("round", size, load))
        yield load, rounds


def speedups(rounds, baseline):
    return [theirs.seconds / ours.seconds for ours, theirs in zip(rounds, baseline, strict=True)]


def figures(rounds, baseline):
    fields = [field for each in rounds for field in each.fields]
    ours, theirs = ([text for each in side for text in each.texts] for side in (rounds, baseline))
    products = sum(each.product_seconds for each in rounds) / sum(each.seconds for each in rounds)
    return [
        spread(speedups(rounds, baseline)),
        f"{statistics.median(len(each.texts) / each.seconds for each in rounds):.2f}",
        f"{scoring.f1(fields):.2f}" if fields else "",
        f"{sum(map(str.__eq__, ours, theirs))} of {len(ours)}",
        f"{products:.0%}" if products else "",
    ]


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--model", default=LARGER)
    parser.add_argument("--cap", choices=["avx2"], help="Use no newer instructions than these.")
    parser.add_argument("--contenders", nargs="+", choices=SUBJECTS, default=["plain", "asyncsdk"])
    parser.add_argument("--llama", nargs=2, metavar=("SERVER", "GGUF"), help="For llama.cpp.")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--loads", nargs="+", type=int, default=[1, 16], help="Requests at once.")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tuning", action="store_true", help="Take the rows from the pools.")
    parser.add_argument("--chart", type=Path, help="Draw the second contender's speed as SVG.")
    options = parser.parse_args()
    if ("llama.cpp" in options.contenders) != bool(options.llama):
        parser.error("--llama and the contender llama.cpp go together.")
    return options


def main(options):
    print(f"{options.model} on {hardware()}, with {options.cap or 'all'} instructions\n")
    bars = {}
    with ExitStack() as stack:
        if options.cap:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            stack.enter_context(capped(folder, options.cap))
        contenders = {}
        for name in options.contenders:
            kind, arguments = SUBJECTS[name]
            contenders[name] = stack.enter_context(Contender(kind(options, **arguments)))
        for workload in options.workloads:
            for load, rounds in measure(contenders, workload, options.loads, options.rounds):
                baseline, *others = rounds.values()
                rows = [[workload, load, name, *figures(rounds[name], baseline)] for name in rounds]
                print_table(HEADER, rows)
                if options.chart:
                    bars[workload, load] = statistics.median(speedups(others[0], baseline))
        peaks = [f"{contender.peak_memory() / 1e9:.1f}" for contender in contenders.values()]
    print_table(["", *contenders], [["Peak memory, GB", *peaks]])
    if options.chart:
        options.chart.write_text(draw_bars(bars))


if __name__ == "__main__":
    main(parse_options())
