# MOVED
from asyncsdk.schemas.forms import QUOTE_FORMAT, Quote

__all__ = ["QUOTE_FORMAT", "Quote"]
