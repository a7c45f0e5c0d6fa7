"""The messages that cross a process boundary. Both ends import their definitions from here.

`hook.py` has those between an engine's frontend and the hook, which is our code in vLLM's core.
`server.py` has what `asyncsdk serve` adds to vLLM's HTTP API.
"""
