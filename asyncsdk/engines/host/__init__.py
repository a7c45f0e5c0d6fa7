"""Runs an engine on a thread and event loop of its own, so that any loop or thread may use it.

Callers hold an `EngineHost` (`host.py`), and read each request's output from a `Mailbox`
(`mailbox.py`). `thread.py` runs the engine from its start to its close, and `restarting.py` revives
it in between. `salts.py` decides which calls share cached prompts, and `notebook_cells.py` closes
the engine of a cell that is run again.
"""

from asyncsdk.engines.host.host import EngineHost
from asyncsdk.engines.host.mailbox import Mailbox

__all__ = ["EngineHost", "Mailbox"]
