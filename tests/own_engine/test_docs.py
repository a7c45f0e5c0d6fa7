"""Runs the Python examples in the README and the docs, with the model and options that they name.

The blocks of a page run in order, in one namespace and a temporary folder, and may use `await`.
`client` is a started client with no defaults. To save starts, all clients of the README's model
share one engine. A block directly below the line `<!-- not run: reason -->` is only compiled.
"""

import ast
import asyncio
import inspect
import re
import sys
import textwrap
import types
from contextlib import aclosing
from pathlib import Path

import pytest

import asyncsdk.client
from asyncsdk import Client, EngineArgs, TruncatedOutputError
from asyncsdk.engines.embedded import EmbeddedEngine
from asyncsdk.types import Summary
from tests.models import LARGER, THINKER
from tests.shared_engine.borrowing import BorrowedEngine

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(
    r"^(?P<skip> *<!-- not run: .+ -->\n)?(?P<indent> *)```(?:python|py)\n"
    r"(?P<code>(?s:.*?))^(?P=indent)```$",
    re.MULTILINE,
)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    if BLOCK.search(page.read_text(encoding="utf-8"))
]


class WatchedEngine(BorrowedEngine):
    """Records each prompt whose output reaches the default `max_tokens`.

    A reader would wait a long time for it, but plain text and the rows of a `map` raise no error.
    """

    def __init__(self, lender, endless_prompts):
        super().__init__(lender)
        self._endless_prompts = endless_prompts

    async def generate(self, request):
        async with aclosing(super().generate(request)) as events:
            async for event in events:
                cut_off = isinstance(event, Summary) and event.finish_reason == "length"
                if cut_off and "max_tokens" not in request.options:
                    self._endless_prompts.append(request.prompt)
                yield event


@pytest.fixture(scope="module")
def lender():
    client = asyncio.run(Client(LARGER).start())
    yield client
    asyncio.run(client.aclose())


@pytest.fixture
def module(lender, monkeypatch, tmp_path):
    """The module in which a page's examples run."""
    endless_prompts = []

    def borrow(args, defaults):
        if args.model != LARGER:
            return EmbeddedEngine(args, defaults)
        assert args == EngineArgs(LARGER), "The shared engine would ignore these arguments."
        return WatchedEngine(lender, endless_prompts)

    monkeypatch.setattr(asyncsdk.client, "EmbeddedEngine", borrow)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "docs").symlink_to(ROOT / "docs")  # As in the root of a clone.
    # Pydantic and dataclasses look names up in a class's module.
    monkeypatch.setitem(sys.modules, "example", types.ModuleType("example"))
    yield sys.modules["example"]
    assert endless_prompts == []
    assert asyncio.run(lender.stats()).in_flight == 0


def blocks(page):
    """Yield the code of each block that runs. A traceback gives its line on the page."""
    text = page.read_text(encoding="utf-8")
    for block in BLOCK.finditer(text):
        source = "\n" * text.count("\n", 0, block.start("code")) + textwrap.dedent(block["code"])
        code = compile(source, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if not block["skip"]:
            yield code


def run_examples(page, module):
    with asyncio.Runner() as runner:
        module.client = given = runner.run(Client(LARGER).start())
        try:
            for code in blocks(page):
                if inspect.iscoroutine(pending := eval(code, vars(module))):
                    runner.run(pending)
            # An example that is itself a test has to pass.
            for name, test in list(vars(module).items()):
                if name.startswith("test_") and inspect.iscoroutine(pending := test()):
                    runner.run(pending)
        finally:
            for value in [given, *vars(module).values()]:
                if isinstance(value, Client):
                    runner.run(value.aclose())


def marked(page):
    is_large = f'Client("{THINKER}"' in page.read_text(encoding="utf-8")
    mark = pytest.mark.large if is_large else pytest.mark.docs
    return pytest.param(page, marks=mark, id=str(page.relative_to(ROOT)))


@pytest.mark.parametrize("page", [*map(marked, PAGES)])
def test_examples_run(page, module):
    run_examples(page, module)


@pytest.mark.docs
def test_an_example_that_is_cut_off_fails(module, tmp_path):
    """The same example would pass with `on_limit="close"`."""
    (page := tmp_path / "page.md").write_text(
        "```python\n"
        'await client.generate("Tell a long tale.", schema=str, temperature=0, max_tokens=4)\n'
        "```\n"
    )
    with pytest.raises(TruncatedOutputError):
        run_examples(page, module)
