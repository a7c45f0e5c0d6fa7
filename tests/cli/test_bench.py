import pytest

from asyncsdk import EngineError
from asyncsdk.bench.timing import PLAIN, Round
from asyncsdk.bench.workloads import Invoice, Row
from asyncsdk.cli.commands import bench
from asyncsdk.support import vllm_versions
from tests.models import SMALL


@pytest.fixture
def on_a_gpu(monkeypatch):
    """Plain vLLM takes 4 s a round, the SDK 2 s, and its drafts 1 s, with one other text."""

    async def rounds_of(name, args, loads, count):
        seconds = 4 if name == PLAIN else 1 if args.drafts is True else 2
        for load in loads * count:
            yield Round("A GPU", "Invoices", load, seconds, ["a", "b" * (seconds == 1)], 0.5)
        if args.drafts is True and args.enforce_eager:
            raise EngineError("No drafts here.")

    monkeypatch.setattr(bench, "rounds_of", rounds_of)
    monkeypatch.setattr(vllm_versions, "is_cpu_build", lambda: False)


@pytest.mark.usefixtures("on_a_gpu")
def test_a_gpu_is_timed_with_drafts_too(cli):
    lines = cli("bench", "m", "-e", "max_model_len=900", "--rounds", "2").out.splitlines()
    assert lines[0] == "m, max_model_len=900 on A GPU"
    assert lines[-3:] == [
        "| Invoices | 256 | Plain vLLM | 0.50 |  | 50% | 4 of 4 |",
        "| Invoices | 256 | asyncsdk | 1.00 | 2.00 (2.00-2.00) | 50% |  |",
        "| Invoices | 256 | asyncsdk, drafts=True | 2.00 | 4.00 (4.00-4.00) | 50% | 2 of 4 |",
    ]


@pytest.mark.usefixtures("on_a_gpu")
def test_drafts_that_cannot_run_do_not_cost_the_table(cli):
    seen = cli("bench", "m", "-e", "enforce_eager=true", "--load", "8")
    assert (seen.code, seen.out.count("| Invoices | 8 |")) == (0, 2)
    assert "drafts=True is left out: No drafts here." in seen.err


@pytest.mark.parametrize("flags", [["-e", "max_modl_len=5"], ["--load", "0"], ["--rounds", "0"]])
def test_bad_flags_are_refused_before_anything_starts(cli, flags):
    seen = cli("bench", "m", *flags)
    assert (seen.code, seen.out, "starting" in seen.err) == (2, "", False)


@pytest.mark.parametrize(
    ("text", "share"), [('{"seller": "A", "customer": "X", "total": 2}', 0.5), ('{"sel', 0)]
)
def test_an_answer_is_scored_by_its_fields(text, share):
    expected = Invoice(seller="A", invoice_number="1", customer="B", total=2.0)
    assert Row("", expected).share_right(text) == share


@pytest.mark.slow
def test_a_real_model_is_timed_beside_plain_vllm(cli):
    seen = cli("bench", SMALL, "--load", "4", "--rounds", "1")
    rows = [line.strip("| ").split(" | ") for line in seen.out.splitlines()[5:]]
    assert [row[:3] for row in rows] == [
        [workload, "4", name]
        for workload in ("Sentences", "Invoices", "Prose")
        for name in (PLAIN, "asyncsdk")
    ], seen.err
    assert all(float(row[3]) > 0 for row in rows)
    assert int(rows[1][5].rstrip("%")) > 30
