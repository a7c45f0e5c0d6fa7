"""The example app's support desk, in Chromium, under uvicorn, on the model that it names."""

import shutil
from contextlib import contextmanager

import pytest

from asyncsdk import Client
from tests.models import GRANITE
from tests.serving import example_app, served

pytestmark = pytest.mark.browser

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"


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
        page = browser.new_page(viewport={"width": 1060, "height": 680})
        page.set_default_timeout(120_000)
        problems = []
        page.on("pageerror", problems.append)
        page.goto(url)
        yield page, expect
        assert problems == []


def test_a_visitor_gets_an_answer_a_refund_and_a_ticket_and_outgrows_the_context():
    app = example_app(Client(GRANITE, max_model_len=1024))
    with served(app) as url, opened(url) as (page, expect):

        def button(name):
            return page.get_by_role("button", name=name, exact=True)

        def say(text):
            page.get_by_label("Message").fill(text)
            button("Send").click()

        def reply():
            expect(button("Send").or_(button("Decline"))).to_be_visible()
            if button("Decline").is_visible():  # A small model may try a call again.
                button("Decline").click()
                return reply()
            expect(page.locator(".failed")).to_have_count(0)
            return page.locator(".assistant").last.text_content()

        teapot = page.get_by_role("listitem").filter(has_text="A-1001")
        question = page.locator(".question")

        say("I want a refund.")  # No id has been given, so none can be written.
        assert "order" in reply().lower()
        expect(page.locator(".tool")).to_have_count(0)

        page.reload()
        button("Where is my order A-1002?").click()
        assert "transit" in reply()
        expect(page.locator(".tool")).to_have_text(["Looking up the order"])

        page.reload()
        say("Please refund order A-1001.")
        expect(question).to_contain_text("€39.90 for Glass teapot")
        button("Stop").click()
        expect(question).to_have_count(0)
        expect(teapot).to_contain_text("delivered")

        page.reload()
        say("Please refund order A-1001.")
        button("Decline").click()
        reply()
        expect(teapot).to_contain_text("delivered")

        page.reload()
        button("My teapot came broken. Please refund order A-1001.").click()
        expect(question).to_be_visible()
        expect(teapot).to_contain_text("delivered")
        button("Confirm refund").click()
        expect(teapot).to_contain_text("refunded")
        assert "refund" in reply().lower()

        button("Write a ticket").click()
        expect(page.locator("#status")).to_contain_text("Valid")
        expect(page.get_by_label("Order", exact=True)).to_have_text("A-1001")
        expect(page.get_by_label("Wants")).to_have_text("refund")

        thanks = f"Thank you! {MARKUP} " + "I have 2 cats, 3 dogs and 4 fish. " * 16
        for _ in range(3):
            say(thanks)
            assert reply()
        expect(page.locator("#trimmed")).to_contain_text("oldest messages")
        expect(page.locator(".user").last).to_contain_text(MARKUP)
        expect(page.locator("#log :is(img, b)")).to_have_count(0)
        expect(page.locator("#health")).to_have_text("0 in flight")
