"""`asyncsdk serve`: vLLM's OpenAI-compatible server, with the hook installed in its core.

`command.py` is the command, and `launch.py` starts vLLM with `extension.py` added to its web
application. Each request passes through `access.py`, which checks its API key, `fields.py`, which
rewrites its JSON, and `guided.py`, which sends its constraint to the hook. `turns.py` reads the
thought and the tool calls in its output. The package and `command.py` import without vLLM.
"""

from asyncsdk.engines.processes import torch_addons

torch_addons.hide_broken()  # This must run before any module of this package imports vLLM.
