"""`LocalModel`: a client as a model for Pydantic AI's agents. It needs the `pydantic-ai` extra."""

from importlib.util import find_spec

if find_spec("pydantic_ai") is None:
    raise ImportError("LocalModel needs Pydantic AI: install asyncsdk[pydantic-ai].")

from asyncsdk.integrations.pydantic_ai.model import LocalModel

__all__ = ["LocalModel"]
