"""Sets up vLLM's processes, for the embedded engine and for the server.

The *host* is the caller's process. vLLM spawns a *core* from it, and a core may spawn *workers*.
No child outlives the host, none runs the host's script, and the host is left as it was.

In the host:
    environment.py       The variables that vLLM starts with.
    isolation.py         Keeps the start from changing or stalling the host.
    parent.py            Makes the children run `child.py`, and collects their output.

In a child:
    child.py             The main module. It ends the child when its parent ends.

In both:
    early_core.py        Spawns the core ahead of time, so that both import vLLM at once.
    torch_addons.py      Hides packages that would break the import of vLLM.
    python_internals.py  Every patch of Python, and every use of its undocumented parts.
"""
