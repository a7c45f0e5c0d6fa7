"""A real model for images reads receipts that Pillow has drawn."""

import asyncio
from typing import Literal

import PIL.Image
import pytest
from PIL import ImageDraw, ImageFont
from pydantic import BaseModel

from asyncsdk import Client, Image, RequestError
from tests.models import VISION

pytestmark = pytest.mark.slow

# One tile for each picture. The default is up to 17, which takes a CPU half a minute.
ONE_TILE = {"mm_processor_kwargs": {"size": {"longest_edge": 512}}}


class Bill(BaseModel):
    shop: str
    total: float


BILLS = [Bill(shop="ACME", total=12.5), Bill(shop="HARBOUR CAFE", total=8.4)]


def drawn(bill):
    picture = PIL.Image.new("RGB", (512, 384), "white")
    text = f"Shop: {bill.shop}\n\nTotal: {bill.total:.2f}"
    ImageDraw.Draw(picture).text((30, 80), text, "black", ImageFont.load_default(40))
    return picture


@pytest.fixture(scope="module")
def client():
    own = Client(
        VISION, max_model_len=2048, extra=ONE_TILE, defaults={"temperature": 0, "max_tokens": 40}
    )
    yield asyncio.run(own.start())
    asyncio.run(own.aclose())


async def test_receipts_are_read_through_map_and_resumed(client, tmp_path):
    paths = [tmp_path / name for name in ("upright.png", "on its side.jpg", "damaged.png")]
    drawn(BILLS[0]).save(paths[0])
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    drawn(BILLS[1]).rotate(90, expand=True).save(paths[1], exif=exif)
    paths[2].write_bytes(paths[0].read_bytes()[:500])

    for is_resumed in (False, True):
        rows = client.map(
            paths,
            lambda path: [Image(path), "Read the receipt."],
            schema=Bill,
            checkpoint=tmp_path / "rows",
            ordered=True,
        )
        *read, damaged = [outcome async for outcome in rows]
        assert [(each.result.value, each.restored) for each in read] == [
            (bill, is_resumed) for bill in BILLS
        ]
        assert isinstance(damaged.error, RequestError)


async def test_an_image_is_streamed_about_and_classified(client):
    red = Image(PIL.Image.new("RGB", (64, 64), "red"))
    deltas = [
        delta.text async for delta in client.stream([red, "What colour is this?"], max_tokens=8)
    ]
    assert "red" in "".join(deltas).lower()
    assert (await client.classify([red, "What colour is this?"], ["Blue", "Red"])).value == "Red"


async def test_a_picture_that_a_tool_returns_is_seen_also_in_a_trimmed_history(client):
    def photo():
        """Take a photo."""
        return PIL.Image.new("RGB", (64, 64), colour)

    history = []
    for colour in ("red", "blue"):
        history.append({"role": "user", "content": "What colour is the photo?"})
        options = {"tool_choice": "photo", "max_steps": 2, "schema": Literal["red", "blue"]}
        result = await client.run(
            history, tools=[photo], on_overflow="trim", max_tokens=1800, **options
        )
        assert (result.value, result.dropped_messages) == (colour, len(history) - 1)
        history = result.messages
