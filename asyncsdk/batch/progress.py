"""Progress bars. None is made unless it is shown, as even a disabled one starts tqdm's thread."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from asyncsdk.batch.job import Outcome


def _bar(unit: str, total: int | None = None) -> Any:
    """A text bar on stderr, so a notebook needs no widgets to show it."""
    from tqdm import tqdm

    # Rows end in bursts, so only the mean over the whole run gives a steady estimate.
    settings: dict[str, Any] = {"smoothing": 0, "miniters": 1, "dynamic_ncols": True}
    return tqdm(total=total, unit=unit, **settings)


@contextmanager
def counting_steps(enabled: bool | None) -> Iterator[Callable[[int, int], None]]:
    """Yield a function that shows how many steps are done, and of how many."""
    if not _is_shown(enabled):
        yield lambda done, total: None
        return
    with _bar("step") as bar:

        def show(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        yield show


class Progress:
    def __init__(self, enabled: bool | None, total: int | None) -> None:
        self._bar = _bar("row", total) if _is_shown(enabled) else None
        self._failed = 0

    def advance(self, outcome: Outcome[Any, Any]) -> None:
        if self._bar is None:
            return
        if outcome.restored or (outcome.result is None and outcome.error is None):
            self._bar.initial += 1  # A restored or skipped row does not count towards the rate.
        if outcome.error is not None:
            self._failed += 1
            self._bar.set_postfix_str(f"{self._failed} failed", refresh=False)
        self._bar.update()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def _is_shown(enabled: bool | None) -> bool:
    """By default, only in a terminal or a notebook."""
    if enabled is not None or sys.stderr is None:
        return bool(enabled)
    return sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")
