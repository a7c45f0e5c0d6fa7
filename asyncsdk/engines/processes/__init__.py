"""Prepares the processes that vLLM runs in. The embedded engine and the server both use it.

Before vLLM starts, `environment.py` chooses its variables and `torch_addons.py` hides packages
that would break its import. `children.py` gives its child processes `child_main.py` as their main
module, which ends them with their parent and trims their heaps. `isolation.py` keeps the start from
changing the caller's process. `early_core.py` starts the first child ahead of time, and only in
that child does anything here import vLLM. `own_process.py` runs a training or a benchmark apart.
"""
