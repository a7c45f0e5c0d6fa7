"""A vLLM server at the other end of a connection. Nothing here imports vLLM."""

from asyncsdk.engines.remote.engine import RemoteEngine

__all__ = ["RemoteEngine"]
