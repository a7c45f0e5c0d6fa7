from asyncsdk.formats.finding import ON  # MOVED

__all__ = ["ON"]
