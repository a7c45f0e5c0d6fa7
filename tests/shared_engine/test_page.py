"""The example app's page, in Chromium, under uvicorn, on the real engine."""

import json
import shutil
from contextlib import contextmanager

import pytest

from asyncsdk import BlockingClient, Client
from tests.serving import example_app, served
from tests.shared_engine.borrowing import BorrowedEngine

pytestmark = pytest.mark.browser

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
ENDLESS = {
    "type": "object",
    "properties": {
        "<i>markup</i>": {"const": MARKUP},
        "order": {"type": "integer", "minimum": 10000, "maximum": 99999},
        "story": {"type": "string", "pattern": "^([a-z]{2,8} ){1400}$"},
    },
    "required": ["<i>markup</i>", "order", "story"],
}


@contextmanager
def opened(url):
    from playwright.sync_api import expect, sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "These tests need Chromium on PATH."
    expect.set_options(timeout=120_000)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium) as browser,
    ):
        page = browser.new_page(viewport={"width": 1060, "height": 600})
        problems = []
        page.on("pageerror", problems.append)
        page.goto(url)
        yield page, expect
        assert problems == []


def test_fields_fill_in_and_stop_aborts(client):
    with served(example_app(Client(BorrowedEngine(client)))) as url, opened(url) as (page, expect):
        page.get_by_text("Schema and limit").click()
        page.get_by_label("JSON Schema").fill(json.dumps(ENDLESS))
        page.get_by_label("Most tokens").fill("1700")
        page.get_by_role("button", name="Extract").click()

        story = page.get_by_label("story", exact=True)
        expect(story).not_to_be_empty()
        expect(story).not_to_have_text(start := story.text_content())
        assert story.text_content().startswith(start)
        assert len(page.get_by_label("order", exact=True).text_content()) == 5
        expect(page.get_by_label("<i>markup</i>", exact=True)).to_have_text(MARKUP)
        expect(page.locator("#fields :is(img, b, i)")).to_have_count(0)
        expect(page.locator("#health")).to_have_text("1 in flight")

        spent = BlockingClient(client).stats().completion_tokens
        page.get_by_role("button", name="Stop").click()
        expect(page.locator("#status")).to_contain_text("Stopped")
        expect(page.locator("#health")).to_have_text("0 in flight")
        # It ended because it was aborted: the pattern needs 1,400 tokens at least.
        assert BlockingClient(client).stats().completion_tokens - spent < 1400

        page.get_by_label("JSON Schema").fill('{"type": "nonsense"}')
        page.get_by_role("button", name="Extract").click()
        expect(page.locator("#status")).to_contain_text("The schema is broken at #/type")

        page.get_by_label("JSON Schema").fill('{"type": "boolean"}')
        page.get_by_role("button", name="Extract").click()
        expect(page.locator("#status")).to_contain_text("Valid")
        assert page.get_by_label("value", exact=True).text_content() in ("true", "false")
