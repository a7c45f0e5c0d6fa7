"""Engines turn a `Request` into a stream of events. `base.py` defines their interface.

`embedded/` runs vLLM as a child of the caller's process, and `remote/` talks to a vLLM server.
Both follow `rules.py`. `host/` runs any engine on an event loop of its own. `args.py` and
`processes/` set vLLM up, for the embedded engine and for `asyncsdk serve`.
"""
