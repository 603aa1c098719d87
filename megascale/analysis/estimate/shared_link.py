"""A host's DCN link, which all the transfers in flight share equally."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field


@dataclass
class SharedLink:
    """Times are in seconds, and must not go backwards from one call to the next."""

    time: float = 0
    left: dict[Hashable, float] = field(default_factory=dict)  # what each needs of the whole link
    ended: dict[Hashable, float] = field(default_factory=dict)

    def start(self, key: Hashable, seconds: float, now: float) -> None:
        self._carry(now)
        self.time = now
        self.left[key] = seconds

    def end_of(self, key: Hashable) -> float:
        """When a transfer ends. The core waits for it, so no other starts before then."""
        self._carry(math.inf, key)
        return self.ended.pop(key, 0)

    def copy(self, later: float = 0) -> "SharedLink":
        ended = {key: time + later for key, time in self.ended.items()}
        return SharedLink(self.time + later, dict(self.left), ended)

    def _carry(self, until: float, awaited: Hashable = None) -> None:
        while self.left and self.time < until and (awaited is None or awaited in self.left):
            share = min(min(self.left.values()), (until - self.time) / len(self.left))
            self.time += share * len(self.left)
            # A picosecond that is left over is only a rounding error.
            self.ended |= {key: self.time for key, s in self.left.items() if s - share <= 1e-12}
            before = len(self.left)
            self.left = {key: s - share for key, s in self.left.items() if s - share > 1e-12}
            if len(self.left) == before:
                break
