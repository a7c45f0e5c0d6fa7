"""An app that passes a visitor's constraint and options on, for the tests of the responses."""

from typing import Any, Self

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ConfigDict, Field, model_validator

from asyncsdk import AsyncSDKError, Choice, Client, Grammar, Regex, RequestError
from asyncsdk.integrations.web import ResultResponse, SSEResponse, error_response, health, lifespan


class Ask(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    prompt: str
    max_tokens: int = 256
    temperature: float | None = None
    json_schema: dict[str, Any] | None = Field(None, alias="schema")
    regex: str | None = None
    choice: list[str] | None = None
    grammar: str | None = None
    backend: str = "auto"
    stream: bool = False

    @model_validator(mode="after")
    def _one_constraint(self) -> Self:
        if len(self.constraints()) > 1:
            raise ValueError("give only one of schema, regex, choice and grammar")
        if not self.constraints() and self.backend != "auto":
            raise ValueError("backend needs one of schema, regex, choice and grammar")
        return self

    def constraints(self) -> list[object]:
        forms = (
            self.json_schema,
            None if self.regex is None else Regex(self.regex),
            None if self.choice is None else Choice(self.choice),
            None if self.grammar is None else Grammar(self.grammar),
        )
        return [form for form in forms if form is not None]

    def options(self) -> dict[str, Any]:
        names = {"max_tokens", "temperature", "backend"}
        chosen = self.model_dump(include=names, exclude_none=True)
        return {"schema": next(iter(self.constraints()), None), **chosen}


async def invalid_body(request: Request, error: RequestValidationError) -> Response:
    """Give a malformed request the same shape of error as any other."""
    problems = (f"{'.'.join(map(str, it['loc']))}: {it['msg']}" for it in error.errors())
    return await error_response(request, RequestError("; ".join(problems)))


def create_app(client: Client) -> FastAPI:
    app = FastAPI(
        lifespan=lifespan(client),
        exception_handlers={AsyncSDKError: error_response, RequestValidationError: invalid_body},
    )

    @app.post("/generate")
    async def generate(ask: Ask) -> Response:
        if not ask.stream:
            return ResultResponse(client.generate(ask.prompt, **ask.options()))
        stream = client.stream(ask.prompt, **ask.options())
        return SSEResponse(stream, view="deltas" if ask.json_schema is None else "partials")

    app.add_route("/health", health)
    return app
