"""A small support desk: a chat that looks up orders, asks before a refund, and writes a ticket."""

import argparse
import asyncio
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal
from uuid import UUID

import uvicorn
from fastapi import Body, FastAPI, HTTPException
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel, Field

from asyncsdk import AsyncSDKError, Client, Quote, Stream, ToolCall
from asyncsdk.integrations.web import SSEResponse, error_response, health, lifespan

SYSTEM = "You are the support desk of a small shop. Be brief. If you need an order ID, ask for it."
# Only what the visitor or a tool has said can be an id: the model cannot make one up.
OrderId = Annotated[Quote, Field(pattern=r"^[Aa]-\d{4}$")]
Text = Annotated[str, Body(embed=True, max_length=600)]


class Ticket(BaseModel):
    order_id: OrderId | None
    wants: Literal["refund", "replacement", "information"]
    problem: str = Field(max_length=160)


class Visit:
    """One visitor's orders and conversation. Its tools can reach nobody else's."""

    def __init__(self) -> None:
        self.orders = {
            "A-1001": {"item": "Glass teapot", "euros": 39.9, "status": "delivered"},
            "A-1002": {"item": "Desk lamp", "euros": 24.5, "status": "in transit"},
        }
        self.last_reply: Stream[str] | None = None
        self.question: tuple[ToolCall, asyncio.Future[bool]] | None = None

    def look_up_order(self, order_id: OrderId) -> object:
        """Look up an order's item, price and status."""
        return self.orders.get(order_id.upper(), "There is no such order.")

    async def refund(self, order_id: OrderId) -> str:
        """Refund an order."""
        order = self.orders.get(order_id.upper())
        if order is None or order["status"] == "refunded":
            return "Error: there is no such order, or it has been refunded already."
        order["status"] = "refunded"
        return f"Refunded {order['euros']} euros."

    async def approve(self, call: ToolCall) -> bool:
        if call.name != "refund":
            return True
        self.question = (call, asyncio.Future())
        try:
            return await self.question[1]
        finally:  # A visitor who leaves cancels the wait.
            self.question = None

    def history(self) -> list[Any]:
        return self.last_reply.messages if self.last_reply else []


def create_app(client: Client) -> FastAPI:
    app = FastAPI(lifespan=lifespan(client), exception_handlers={AsyncSDKError: error_response})
    visits = lru_cache(maxsize=1000)(lambda _id: Visit())

    @app.post("/visits/{id}/chat")
    async def chat(id: UUID, text: Text) -> SSEResponse:
        visit = visits(id)
        if visit.last_reply:
            await visit.last_reply.aclose()  # A new message interrupts it.
        visit.last_reply = client.stream(
            [*visit.history(), {"role": "user", "content": text}],
            system=SYSTEM,
            tools=[visit.look_up_order, visit.refund],
            approve=visit.approve,
            on_overflow="trim",
            max_tokens=200,
            cache_salt=id,
            timeout=300,
        )
        return SSEResponse(visit.last_reply)

    @app.get("/visits/{id}")
    async def state(id: UUID) -> dict[str, Any]:
        question = visits(id).question
        return {"orders": visits(id).orders, "question": question and question[0]}

    @app.post("/visits/{id}/calls/{call_id}")
    async def decide(id: UUID, call_id: str, approved: Annotated[bool, Body(embed=True)]) -> None:
        call, answer = visits(id).question or (None, None)
        if call is None or call.id != call_id or answer.done():
            raise HTTPException(409, "This refund is no longer waiting.")
        answer.set_result(approved)

    @app.post("/visits/{id}/ticket")
    async def ticket(id: UUID) -> SSEResponse:
        said = [each["content"] for each in visits(id).history() if each["role"] == "user"]
        task = {"system": "Write a ticket for this customer.", "on_limit": "close"}
        stream = client.stream("\n".join(said)[-1200:], schema=Ticket, cache_salt=id, **task)
        return SSEResponse(stream, view="partials")

    app.add_route("/health", health)
    app.mount("/", StaticFiles(directory=Path(__file__).parent / "static", html=True))
    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="ibm-granite/granite-4.0-350m")
    parser.add_argument("--host", default="127.0.0.1", help="the app has no authentication")
    parser.add_argument("--port", type=int, default=8000)
    arguments = parser.parse_args()
    # So short a context is outgrown within a few questions.
    client = Client(arguments.model, max_model_len=1024, max_in_flight=256)
    uvicorn.run(create_app(client), host=arguments.host, port=arguments.port, access_log=False)
