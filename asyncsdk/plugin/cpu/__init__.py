"""Fixes and speed-ups for vLLM's CPU build. All of them run in its worker processes.

`worker` is the entry point, and installs `masks`, `sampling`, a quicker forward pass for `llama`
models, and the matrix products that suit the CPU: `linear`, `packed` or `int8`. `lora` is installed
by `asyncsdk.plugin.lora`, because adapters need it with any worker.
"""
