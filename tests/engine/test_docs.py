"""Runs the Python examples in the README and the docs.

The blocks of a page run in order, in one namespace and a temporary folder, and may use `await`.
`client` is a started client. Every `Client(model)` gets the one small engine of these tests. A
block directly below the line `<!-- not run: reason -->` is only compiled.
"""

import ast
import asyncio
import inspect
import re
import sys
import textwrap
import types
from pathlib import Path

import pytest

import asyncsdk.client
from asyncsdk import Client
from tests.engine.borrowing import BorrowedEngine

pytestmark = pytest.mark.docs

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(
    r"^(?P<skip> *<!-- not run: .+ -->\n)?(?P<indent> *)```(?:python|py)\n"
    r"(?P<code>(?s:.*?))^(?P=indent)```$",
    re.MULTILINE,
)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    if BLOCK.search(page.read_text())
]


def blocks(page):
    """Yield the code of each block that runs. A traceback gives its line on the page."""
    text = page.read_text()
    for block in BLOCK.finditer(text):
        source = "\n" * text.count("\n", 0, block.start("code")) + textwrap.dedent(block["code"])
        code = compile(source, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if not block["skip"]:
            yield code


def brief_and_repeatable(request):
    """The examples are written for a better model than this one, which tends to run on."""
    options = {"temperature": 0, "seed": 0, **request.options}
    if request.spec is None:
        return options | {"max_tokens": min(options.get("max_tokens", 24), 24)}
    if "max_tokens" in options:
        return options
    return {"max_tokens": 160, "on_limit": "close", **options}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_examples_run(page, client, monkeypatch, tmp_path):
    def borrow(*_):
        return BorrowedEngine(client, brief_and_repeatable)

    monkeypatch.setattr(asyncsdk.client, "EmbeddedEngine", borrow)
    monkeypatch.chdir(tmp_path)
    # Pydantic and dataclasses look names up in a class's module.
    monkeypatch.setitem(sys.modules, "example", module := types.ModuleType("example"))
    with asyncio.Runner() as runner:
        module.client = given = runner.run(Client(borrow()).start())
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
