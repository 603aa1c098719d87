"""Work out when each task of a graph ends. task_graph.c does the same in C.

A task starts once every task before it has ended, each by that edge's lag. It then needs its
`work` of time on its resource. A *link* is divided among the tasks on it by their shares. A *queue*
serves one task at a time, in the order that they came. A task with no resource just takes its time.
"""

import math
from heapq import heappop, heappush

import numpy as np
from numpy.typing import ArrayLike

from megascale._common.arrays import Array
from megascale._native import c_extension

NO_RESOURCE = -1


class TaskGraph:
    """Resources are numbered from 0. The first `links` of them are links, and the rest queues."""

    def __init__(self, links: int):
        self.links, self._count = links, 0
        self._tasks: list[list[Array]] = []
        self._edges: list[list[Array]] = [[np.zeros(0)] * 3]

    def tasks(
        self,
        work: ArrayLike,
        resource: ArrayLike = NO_RESOURCE,
        earliest: ArrayLike = -math.inf,
        share: ArrayLike = 1.0,
    ) -> Array:
        """Add a task for each value of `work`, and return their numbers in its shape."""
        columns = np.broadcast_arrays(work, resource, earliest, share)
        self._tasks.append([column.ravel() for column in columns])
        first, self._count = self._count, self._count + columns[0].size
        return np.arange(first, self._count).reshape(columns[0].shape)

    def edges(self, before: Array, after: Array, lag: ArrayLike = 0.0) -> None:
        self._edges.append([column.ravel() for column in np.broadcast_arrays(before, after, lag)])

    def play(self) -> Array:
        """Each task's end. NaN for one that never starts, as it waits for itself."""
        work, resource, times, share = _joined(self._tasks, (float, np.int64, float, float))
        before, after, lag = _joined(self._edges, (np.int64, np.int64, float))
        resources = max(int(resource.max(initial=0)) + 1, self.links)
        play = extension.play_tasks if (extension := c_extension()) else _play_tasks
        play(resource, work, share, before, after, lag, times, self.links, resources)
        return times


def _joined(parts: list[list[Array]], types: tuple[type, ...]) -> list[Array]:
    columns = zip(zip(*parts, strict=True), types, strict=True)
    return [np.concatenate(each, dtype=kind, casting="unsafe") for each, kind in columns]


class _Resource:
    def __init__(self) -> None:
        self.now = -math.inf  # for a queue, when it is next free
        self.served = 0.0  # the work done so far for a task with a share of 1 that was always here
        self.shares = 0.0  # of the tasks on it now
        self.in_flight: list[tuple[float, int]] = []  # `served` when each will be done

    def advance(self, time: float) -> None:
        if time > self.now:
            self.served += (time - self.now) / self.shares if self.in_flight else 0
            self.now = time

    def due(self) -> float:
        return self.now + (self.in_flight[0][0] - self.served) * self.shares


def _play_tasks(
    resource: Array,
    work: Array,
    share: Array,
    before: Array,
    after: Array,
    lag: Array,
    out: Array,
    link_count: int,
    resource_count: int,
) -> None:
    uses, works, shares, times = resource.tolist(), work.tolist(), share.tolist(), out.tolist()
    missing = np.bincount(after, minlength=len(times)).tolist()
    edges: list[list[tuple[int, float]]] = [[] for _ in times]
    for first, second, time in zip(before.tolist(), after.tolist(), lag.tolist(), strict=True):
        edges[first].append((second, time))
    resources = [_Resource() for _ in range(resource_count)]
    ended: list[int] = []  # tasks whose edges have not been followed yet
    ready: list[tuple[float, int]] = []  # tasks that need a resource, by their start

    def end(task: int, time: float) -> None:
        times[task] = time
        ended.append(task)

    def start(task: int) -> None:
        if uses[task] < 0:
            end(task, times[task] + works[task])
        else:
            heappush(ready, (times[task], task))

    for task in (task for task, count in enumerate(missing) if not count):
        start(task)
    while True:
        while ended:
            for second, time in edges[task := ended.pop()]:
                times[second] = max(times[second], times[task] + time)
                missing[second] -= 1
                if not missing[second]:
                    start(second)
        busy = [link for link in resources[:link_count] if link.in_flight]
        link = min(busy, key=_Resource.due, default=None)
        if ready and (not link or ready[0][0] < link.due()):
            time, task = heappop(ready)
            own = resources[uses[task]]
            own.advance(time)
            if uses[task] < link_count:
                heappush(own.in_flight, (own.served + works[task] / shares[task], task))
                own.shares += shares[task]
            else:
                own.now += works[task]
                end(task, own.now)
        elif link:
            link.now = link.due()
            link.served, task = heappop(link.in_flight)
            link.shares -= shares[task]
            if not link.in_flight:
                link.served = link.shares = 0  # so that rounding errors don't add up
            end(task, link.now)
        else:
            break
    out[:] = np.where(missing, np.nan, times)
