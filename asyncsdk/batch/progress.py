"""The progress bar of a run."""

import sys
from typing import Any

from asyncsdk.batch.outcome import Outcome


class Progress:
    """A text bar on stderr, so a notebook needs no widgets to show it."""

    def __init__(self, enabled: bool | None, total: int | None) -> None:
        self._bar: Any = None
        self._failed = 0
        if _in_terminal_or_notebook() if enabled is None else enabled:
            from tqdm import tqdm

            # Rows end in bursts, so only the mean over the whole run gives a steady estimate.
            self._bar = tqdm(total=total, unit="row", smoothing=0, miniters=1, dynamic_ncols=True)

    def advance(self, outcome: Outcome[Any, Any]) -> None:
        if self._bar is None:
            return
        if outcome.restored:
            self._bar.initial += 1  # A restored row does not count towards the rate.
        if outcome.error is not None:
            self._failed += 1
            self._bar.set_postfix_str(f"{self._failed} failed", refresh=False)
        self._bar.update()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def _in_terminal_or_notebook() -> bool:
    if sys.stderr is None:
        return False
    return sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")
