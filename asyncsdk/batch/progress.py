"""The progress bar of a run."""

import sys
from typing import Any

from asyncsdk.batch.outcome import Outcome


class Progress:
    """A line of text on stderr, which a notebook shows with no need for widgets."""

    def __init__(self, wanted: bool | None, total: int | None) -> None:
        self._bar: Any = None
        self._failed = 0
        if _someone_is_watching() if wanted is None else wanted:
            from tqdm import tqdm

            # Rows end in bursts, so only the mean over the whole run gives a steady estimate.
            self._bar = tqdm(total=total, unit="row", smoothing=0, miniters=1, dynamic_ncols=True)

    def advance(self, outcome: Outcome[Any, Any]) -> None:
        if self._bar is None:
            return
        if outcome.restored:
            self._bar.initial += 1  # Keeps it out of the rate.
        if outcome.error is not None:
            self._failed += 1
            self._bar.set_postfix_str(f"{self._failed} failed", refresh=False)
        self._bar.update()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def _someone_is_watching() -> bool:
    if sys.stderr is None:
        return False
    return sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")
