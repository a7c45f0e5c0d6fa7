"""Streams some text, then extracts a typed object. The first run downloads a 700 MB model."""

import asyncio

from pydantic import BaseModel

from asyncsdk import Client

TEXT = "Invoice 2041 from Harbor Books, dated 2025-03-14. The total is 86.50 EUR."


class Invoice(BaseModel):
    number: int
    vendor: str
    total: float
    currency: str


async def main() -> None:
    async with Client("HuggingFaceTB/SmolLM2-360M-Instruct") as client:
        async for delta in client.stream("Tell me a story in one sentence.", max_tokens=60):
            print(delta.text, end="", flush=True)
        print("\n")

        result = await client.generate(f"Extract the invoice: {TEXT}", schema=Invoice)
        print(repr(result.value))


asyncio.run(main())
