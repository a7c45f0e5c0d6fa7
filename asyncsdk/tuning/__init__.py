"""`tune`: labelled rows in, a LoRA adapter out. It needs the `tune` extra."""

from asyncsdk.tuning.api import TuneOptions, tune

__all__ = ["TuneOptions", "tune"]
