"""Engines turn a `Request` into a stream of events. `base.py` defines their interface.

`embedded/` runs vLLM as a child of the caller's process, and `remote/` talks to a vLLM server.
Both follow `rules.py`, `prompt_rules.py` and `extra.py`. `host/` runs any engine on an event loop
of its own.

The embedded engine shares the rest with `asyncsdk serve`: `args.py`, `settings.py` and `processes/`
set vLLM up, `rendering/` applies chat templates, and only `vllm_api.py` imports vLLM.
"""
