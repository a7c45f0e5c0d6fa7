"""Runs an engine on a thread and event loop of its own, so that any loop or thread may call it."""

from asyncsdk.engines.host.host import EngineHost
from asyncsdk.engines.host.mailbox import Mailbox

__all__ = ["EngineHost", "Mailbox"]
