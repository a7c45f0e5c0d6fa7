"""A generation service, with a page on which a form fills in as the model writes."""

import argparse
from pathlib import Path
from typing import Any, Self

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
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
        given = sum(
            it is not None for it in (self.json_schema, self.regex, self.choice, self.grammar)
        )
        if given > 1:
            raise ValueError("give only one of schema, regex, choice and grammar")
        if not given and self.backend != "auto":
            raise ValueError("backend needs one of schema, regex, choice and grammar")
        return self

    def options(self) -> dict[str, Any]:
        schema: object = self.json_schema
        for form, source in ((Regex, self.regex), (Choice, self.choice), (Grammar, self.grammar)):
            if source is not None:
                schema = form(source)
        chosen = self.model_dump(
            include={"max_tokens", "temperature", "backend"}, exclude_none=True
        )
        return {"schema": schema, **chosen}


def invalid_body(request: Request, error: RequestValidationError) -> Response:
    """Give a malformed request the same shape of error as any other."""
    problems = (f"{'.'.join(map(str, it['loc']))}: {it['msg']}" for it in error.errors())
    return error_response(request, RequestError("; ".join(problems)))


def create_app(client: Client) -> FastAPI:
    app = FastAPI(
        title="asyncsdk example",
        lifespan=lifespan(client),
        exception_handlers={AsyncSDKError: error_response, RequestValidationError: invalid_body},
    )

    @app.post("/generate")
    async def generate(ask: Ask) -> Response:
        if not ask.stream:
            return ResultResponse(client.generate(ask.prompt, **ask.options()))
        view = "deltas" if ask.json_schema is None else "partials"
        return SSEResponse(client.stream(ask.prompt, **ask.options()), view=view)

    app.add_route("/health", health)
    app.mount("/", StaticFiles(directory=Path(__file__).parent / "static", html=True))
    return app


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct", help="hub id")
    parser.add_argument("--host", default="127.0.0.1", help="the app has no authentication")
    parser.add_argument("--port", type=int, default=8000, help="where to listen")
    parser.add_argument("--max-in-flight", type=int, default=256, help="one more gets a 503")
    arguments = parser.parse_args()
    client = Client(arguments.model, max_model_len=2048, max_in_flight=arguments.max_in_flight)
    uvicorn.run(create_app(client), host=arguments.host, port=arguments.port, access_log=False)


if __name__ == "__main__":
    main()
