from asyncsdk.plugin.drafts.writer import EmptyProposer  # MOVED

__all__ = ["EmptyProposer"]
