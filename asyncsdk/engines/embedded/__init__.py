"""The embedded engine: vLLM's frontend in the caller's process (the host), and its core in a child.

`engine.py` starts and stops it, and `trial.py` checks that the hook works. `frontend.py` runs each
request, with `guiding.py` for its constraint, and `adapters.py` and `adapter_files.py` for LoRA.
"""

from asyncsdk.engines.embedded.engine import EmbeddedEngine

__all__ = ["EmbeddedEngine"]
