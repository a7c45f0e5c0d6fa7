"""The embedded engine: vLLM's frontend in the caller's process (the host), and its core in a child.

`engine.py` starts and stops it, with arguments from `settings.py`; `trial.py` checks that the hook
works. `frontend.py` runs each request, with `guiding.py` for its constraint, `adapters.py` and
`adapter_files.py` for LoRA, and `prompts.py` and `renderer.py` for its prompt. Only `vllm_api.py`
imports vLLM, when the engine starts.
"""

from asyncsdk.engines.embedded.engine import EmbeddedEngine

__all__ = ["EmbeddedEngine"]
