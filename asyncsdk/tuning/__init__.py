"""`tune`: labelled rows in, a LoRA adapter out. It needs the `tune` extra.

`api.py` is the call. It checks the pairs and writes a `Recipe` (`recipe.py`), and hands that to a
separate process. There `tokens.py` turns the rows into tokens, and `training.py` trains on them.
"""

from asyncsdk.tuning.api import TuneOptions, tune

__all__ = ["TuneOptions", "tune"]
