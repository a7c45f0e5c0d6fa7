import base64
import io
import json
import threading
from pathlib import Path

import PIL.Image
import pytest
from PIL import ImageSequence

from asyncsdk import Client, Examples, Image, RequestError
from asyncsdk.support import pictures
from asyncsdk.testing import ScriptedEngine

RED, BLUE, WHITE = (255, 0, 0), (0, 0, 255), (255, 255, 255)


def flag():
    """40 by 20 pixels: red on the left, and blue on the right."""
    picture = PIL.Image.new("RGB", (40, 20), RED)
    picture.paste(BLUE, (20, 0, 40, 20))
    return picture


def saved(picture, format="PNG", **options):
    picture.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def pictures_in(request):
    parts = [
        p for m in request.prompt.messages if isinstance(m["content"], list) for p in m["content"]
    ]
    urls = [part["image_url"]["url"] for part in parts if not isinstance(part, str)]
    return [PIL.Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))) for url in urls]


async def seen(source):
    async with Client(engine := ScriptedEngine("A flag")) as client:
        await client.generate([Image(source), "What is it?"])
    (picture,) = pictures_in(engine.requests[0])
    assert picture.mode == "RGB"
    return picture


def is_near(pixel, colour):
    return pixel == pytest.approx(colour, abs=12)


@pytest.mark.parametrize("format", ["PNG", "JPEG", "WEBP"])
async def test_every_source_and_format_gives_the_same_picture(format, tmp_path):
    content = saved(flag(), format)
    (path := tmp_path / "no suffix").write_bytes(content)
    url = f"data:image/{format.lower()};base64,{base64.b64encode(content).decode()}"
    for source in (content, bytearray(content), path, str(path), url, PIL.Image.open(path)):
        picture = await seen(source)
        assert is_near(picture.getpixel((3, 10)), RED)
        assert is_near(picture.getpixel((36, 10)), BLUE)


async def test_a_photo_is_turned_upright_once():
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    picture = await seen(saved(flag(), "JPEG", exif=exif))
    assert (picture.size, picture.getexif().get(0x0112)) == ((20, 40), None)
    assert is_near(picture.getpixel((10, 3)), RED)


@pytest.mark.parametrize(
    ("content", "colour"),
    [
        (saved(flag().convert("CMYK"), "JPEG"), RED),
        (saved(PIL.Image.new("RGBA", (8, 8), (0, 0, 0, 0))), WHITE),
        (saved(PIL.Image.new("LA", (8, 8), (0, 128))), (127, 127, 127)),
        (saved(PIL.Image.new("P", (8, 8), 0), transparency=0), WHITE),
        (saved(PIL.Image.new("RGB", (8, 8)), transparency=(0, 0, 0)), WHITE),
        (saved(PIL.Image.new("I;16", (8, 8), 0x4000)), (64, 64, 64)),
        (saved(PIL.Image.new("1", (8, 8), 1)), WHITE),
    ],
    ids=["CMYK", "RGBA", "LA", "palette", "colour key", "16 bits", "1 bit"],
)
async def test_other_modes_look_as_they_do_on_paper(content, colour):
    assert is_near((await seen(content)).getpixel((2, 2)), colour)


@pytest.mark.parametrize(
    ("mode", "levels", "greys"),
    [
        ("I", (0, 0x4000, 0xFFFF), (0, 64, 255)),
        ("I", (0, 64, 200), (0, 64, 200)),
        ("I", (0, 2**28, 2**30), (0, 64, 255)),
        ("I", (-1000, 0, 3000), (0, 64, 255)),
        ("I", (0, 1, 1), (0, 255, 255)),
        ("I;16", (0, 1024, 4095), (0, 64, 255)),
        ("F", (0, 0.25, 0.8), (0, 64, 204)),
        ("F", (0, 64, 200), (0, 64, 200)),
        ("F", (-1, -0.5, 1), (0, 64, 255)),
    ],
)
async def test_deep_grey_levels_are_scaled_and_not_clipped(mode, levels, greys):
    deep = PIL.Image.new(mode, (3, 1))
    deep.putdata(levels)
    picture = await seen(deep)
    assert [picture.getpixel((x, 0))[0] for x in range(3)] == pytest.approx(greys, abs=1)


@pytest.mark.parametrize("format", ["TIFF", "GIF", "a canvas that is reused"])
async def test_each_page_is_taken_as_it_was_when_wrapped(format):
    colours = [RED, BLUE, WHITE]
    first, *rest = (PIL.Image.new("RGB", (8, 8), colour) for colour in colours)
    if format in ("TIFF", "GIF"):
        scan = PIL.Image.open(io.BytesIO(saved(first, format, save_all=True, append_images=rest)))
        pages = [Image(page) for page in ImageSequence.Iterator(scan)]
    else:
        pages = [first.paste(colour, (0, 0, 8, 8)) or Image(first) for colour in colours]
    async with Client(engine := ScriptedEngine("Pages")) as client:
        await client.generate([*pages, "Read them."])
    assert [each.getpixel((2, 2)) for each in pictures_in(engine.requests[0])] == colours


async def test_an_opened_file_may_be_drawn_on_and_closed_after_it_is_wrapped():
    with PIL.Image.open(io.BytesIO(saved(flag(), "BMP"))) as opened:
        image = Image(opened)
        opened.paste(WHITE, (0, 0, 40, 20))
    async with Client(engine := ScriptedEngine("A flag")) as client:
        await client.generate([image, "What is it?"])
    assert pictures_in(engine.requests[0])[0].getpixel((2, 2)) == RED


async def test_decoding_is_off_the_loop(monkeypatch):
    threads, decode = [], pictures._decoded
    monkeypatch.setattr(
        pictures, "_decoded", lambda c: threads.append(threading.get_ident()) or decode(c)
    )
    await seen(flag())
    assert len(threads) == 1
    assert threading.get_ident() not in threads


async def test_a_large_picture_is_no_long_prompt():
    noise = PIL.Image.effect_noise((2600, 2600), 90).convert("RGB")
    assert len(content := saved(noise, compress_level=0)) > 13_000_000
    assert (await seen(content)).size == (2600, 2600)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("missing.png", r"Image\('missing.png'\) cannot be used: No such file"),
        (Path(), "Is a directory"),
        ("https://example.invalid/a.png", "nothing is fetched"),
        (b"", "no PNG, JPEG or WebP"),
        (saved(flag(), "BMP"), "no PNG, JPEG or WebP"),
        (saved(flag())[:70], "truncated"),
        (saved(flag(), "JPEG")[:-30], "truncated"),
        ("data:image/png;base64,A", "base64"),
        (saved(PIL.Image.new("1", (9000, 9000))), "9,000 x 9,000 pixels; the limit is 64,000,000"),
        (saved(PIL.Image.new("1", (15000, 15000))), "limit"),
        (PIL.Image.new("RGB", (0, 0)), "0 x 0 pixels"),
        (7, "must be a path, bytes, a PIL image or a data URL"),
    ],
    ids=range(12),
)
async def test_a_bad_image_fails_its_own_row_only(source, message, tmp_path):
    async with Client(ScriptedEngine(respond=lambda _: "A flag")) as client:
        for checkpoint in (None, tmp_path / "rows"):
            bad, good = [
                each
                async for each in client.map(
                    [source, flag()], Image, checkpoint=checkpoint, ordered=True
                )
            ]
            with pytest.raises(RequestError, match=message):
                raise bad.error
            assert good.result.value == "A flag"


@pytest.mark.parametrize("picture", [flag(), saved(flag()), Path("flag.png")], ids=range(3))
async def test_a_picture_that_is_not_wrapped_is_told_to_be(picture):
    part = {"type": "image_url", "image_url": {"url": picture}}
    prompts = [
        picture,
        [picture, "Hi"],
        *([{"role": "user", "content": [each]}] for each in (picture, part)),
    ]
    async with Client(ScriptedEngine()) as client:
        for prompt in prompts:
            with pytest.raises(RequestError, match=r"Image\(\.\.\.\)"):
                await client.generate(prompt)


@pytest.mark.parametrize("pool", [list, Examples])
async def test_examples_and_streams_take_images(pool):
    examples = pool([([Image(flag().resize((8, 8))), "How wide?"], 8)])
    async with Client(engine := ScriptedEngine("40")) as client:
        prompt = [{"role": "user", "content": [Image(flag()), "How wide?"]}]
        assert (await client.stream(prompt, schema=int, examples=examples).result()).value == 40
    assert [picture.width for picture in pictures_in(engine.requests[0])] == [8, 40]
    assert json.dumps(engine.requests[0].prompt.messages)


async def test_a_checkpoint_knows_an_image_by_its_content(tmp_path):
    first, moved = tmp_path / "a.png", tmp_path / "b.png"

    async def is_restored(source):
        async with Client(ScriptedEngine("A flag")) as client:
            outcomes = client.map(
                [source], lambda row: [Image(row), "Hi"], checkpoint=tmp_path / "c"
            )
            return [outcome.restored async for outcome in outcomes] == [True]

    flag().save(first)
    assert not await is_restored(first)
    assert await is_restored(first.rename(moved))
    assert await is_restored(moved.read_bytes())
    flag().rotate(180).save(moved)
    assert not await is_restored(moved)
    assert [await is_restored(flag()), await is_restored(flag())] == [False, True]
