"""Growing pauses between attempts, for reconnecting to a server and restarting an engine."""

import math
import random
from dataclasses import dataclass


@dataclass
class Backoff:
    """Each pause is twice the one before, up to `longest` seconds.

    With `jitter`, a pause is shortened by up to half, to spread out callers that failed together.
    """

    first: float
    longest: float = math.inf
    jitter: bool = False
    pauses: int = 0
    """How many pauses have been handed out."""

    def next_pause(self) -> float:
        doublings = min(self.pauses, 64)  # More would overflow a float in the end.
        self.pauses += 1
        pause = min(self.first * 2.0**doublings, self.longest)
        return pause * random.uniform(0.5, 1) if self.jitter else pause
