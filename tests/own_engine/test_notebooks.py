"""The notebooks, and a notebook's habits, in a real kernel on the real engine."""

from pathlib import Path

import nbformat
import pytest

from tests.kernels import started_kernel

pytestmark = pytest.mark.docs

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"
ENDLESS = "max_tokens=1500, extra={'ignore_eos': True}"
ENGINES = """
import psutil
[it.pid for it in psutil.Process().children(recursive=True) if it.memory_info().rss > 2**28]
"""


def code_cells(name):
    notebook = nbformat.read(NOTEBOOKS / name, as_version=4)
    nbformat.validate(notebook)
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


@pytest.mark.parametrize("name", sorted(path.name for path in NOTEBOOKS.glob("*.ipynb")))
def test_notebook_runs_and_leaves_no_engine(name, monkeypatch):
    monkeypatch.chdir(NOTEBOOKS if name == "accuracy.ipynb" else ".")  # It reads a file.
    with started_kernel() as kernel:
        start, *middle, close = code_cells(name)
        for cell in (start, *middle):
            kernel.run(cell.source, cell_id=cell.id)
        if name == "quickstart.ipynb":  # These share its engine, since a start is slow.
            check_interrupts(kernel)
            check_running_the_start_again(kernel, start)
        kernel.run(close.source)
        assert kernel.value(ENGINES) == "[]"


def check_interrupts(kernel):
    for code in (
        f"await show(client.stream('Go on.', {ENDLESS}))",
        f"async with client.stream('Go on.', {ENDLESS}) as stream:\n"
        "    print('writing', flush=True); await stream.result()",
        f"stream = client.stream('Go on.', {ENDLESS})\n"
        "async for delta in stream: print('writing', flush=True)",
    ):
        assert "CancelledError" in str(kernel.run(code, interrupt_on="writing"))
        assert kernel.value("(await client.stats()).in_flight") == "0"
    assert kernel.value("type((await client.generate('Go.', schema=bool)).value)") == "bool"


def check_running_the_start_again(kernel, start):
    before = kernel.value(ENGINES)
    kernel.run("client")  # Now `Out` holds it for good.
    kernel.run(start.source, cell_id=start.id)
    after = kernel.value(ENGINES)
    assert after != before
    assert before[1:-1].isdigit()
    assert after[1:-1].isdigit()
