"""A simulation of a GPU's pace, which shows how fast the Python around the model is.

No model runs: a stand-in waits as long as a GPU would, and writes each receipt's labels. All else
is real. It needs the `gpu` extra's vLLM and no GPU. The folder is that of the accuracy benchmark.
"""

import argparse
import json
import statistics
import tempfile
from contextlib import ExitStack
from pathlib import Path

from tests.benchmarks.common import Contender, hardware, print_table, spread
from tests.benchmarks.gpu_pace.subjects import SUBJECTS, VARIANTS, answers, receipts
from tests.models import GRANITE
from tests.plugins import vllm_plugin

HEADER = ["Variant", "Load", "Contender", "Times as fast", "Rows/s", "Host ms", "Core ms"]
ROWS_PER_SLOT = 8
"""With many more rows than the load, the batch is full for most of a round."""


def save_model(folder, options):
    """Save Granite's tokenizer of 100,000 tokens, a Llama's configuration, and the script."""
    from transformers import AutoTokenizer, LlamaConfig

    tokenizer = AutoTokenizer.from_pretrained(GRANITE)
    tokenizer.save_pretrained(folder)
    end = tokenizer.eos_token_id
    config = LlamaConfig(vocab_size=len(tokenizer), eos_token_id=end, num_hidden_layers=1)
    config.architectures = ["LlamaForCausalLM"]
    config.save_pretrained(folder)
    script = {
        "step_seconds": options.step_ms / 1e3,
        "token_seconds": options.token_us / 1e6,
        "answers": [[*tokenizer.encode(x), end] for x in answers(receipts(options.folder)[1])],
    }
    Path(folder, "script.json").write_text(json.dumps(script))


def measure(contenders, variant, load, count):
    size = ROWS_PER_SLOT * load
    rounds = {name: [] for name in contenders}
    for contender in contenders.values():
        contender.call("round", variant, load, load)
    for _ in range(count):
        for name, contender in contenders.items():
            rounds[name].append(contender.call("round", variant, size, load))
    baseline = next(iter(rounds.values()))
    for name, own in rounds.items():
        ratios = [theirs.seconds / ours.seconds for ours, theirs in zip(own, baseline, strict=True)]
        seconds, host, core = (statistics.median(each) / size for each in zip(*own, strict=True))
        figures = (f"{figure:.1f}" for figure in (1 / seconds, 1e3 * host, 1e3 * core))
        yield variant, load, name, spread(ratios), *figures


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--contenders", nargs="+", choices=SUBJECTS, default=list(SUBJECTS))
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=VARIANTS)
    parser.add_argument("--loads", nargs="+", type=int, default=[1, 32, 256])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--step-ms", type=float, default=11, help="The fixed cost of a step.")
    parser.add_argument("--token-us", type=float, default=5, help="That of each token in it.")
    return parser.parse_args()


def main(options):
    costs = f"{options.step_ms:g} ms a step and {options.token_us:g} µs a token"
    print(f"A simulation, at {costs}, on {hardware()}. CPU times are for one row.\n")
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        save_model(folder, options)
        platform = "tests.newest.bare_platform:register"
        stack.enter_context(vllm_plugin(Path(folder), "platform", platform))
        contenders = {}
        for name in options.contenders:
            kind, arguments = SUBJECTS[name]
            subject = kind(options.folder, folder, **arguments)
            contenders[name] = stack.enter_context(Contender(subject))
        for variant in options.variants:
            for load in options.loads:
                print_table(HEADER, list(measure(contenders, variant, load, options.rounds)))


if __name__ == "__main__":
    main(parse_options())
