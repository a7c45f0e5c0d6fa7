from asyncsdk.tasks.extraction.run import DEFAULT_PIECE_SIZE, extract  # MOVED

__all__ = ["DEFAULT_PIECE_SIZE", "extract"]
