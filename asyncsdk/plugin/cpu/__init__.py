"""Fixes and speed-ups for vLLM's CPU build. All of them run in its worker processes.

`worker` is the entry point. It installs `sampling`, a quicker forward pass in `layer_loop`, and the
matrix `products` that suit the CPU. `lora` is installed by `asyncsdk.plugin.lora`, because adapters
need it with any worker.
"""
