"""The remote engine: a client of `asyncsdk serve`, or of a stock vLLM server. It needs no vLLM.

`engine.py` runs each request: `bodies.py` writes it, `connection.py` sends it and `chunks.py` reads
the answer. `failures.py` turns the server's errors into the SDK's, and repeats what may pass.
`tokens.py` renders prompts and scores labels.
"""

from asyncsdk.engines.remote.engine import RemoteEngine

__all__ = ["RemoteEngine"]
