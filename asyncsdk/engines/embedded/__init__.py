"""vLLM inside the caller's process. Nothing here imports vLLM until the engine starts."""

from asyncsdk.engines.embedded.engine import EmbeddedEngine

__all__ = ["EmbeddedEngine"]
