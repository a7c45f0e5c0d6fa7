# MOVED
from asyncsdk.schemas.json import unwrap as unwrapped_source

__all__ = ["unwrapped_source"]
