"""Join the cores' times of in-slice (ICI) collectives, and find how long each waited for a peer."""

from collections.abc import Mapping, Sequence

import numpy as np

from megascale._common import arrays
from megascale._common.arrays import Array, Columns
from megascale.model.summary import IciOp
from megascale.model.tables.schema import as_views
from megascale.model.tables.summary import SUMMARY

_CLOCK_SKEW_PS = 10_000_000  # a host's chips agree within a few microseconds
_MOST_MATCHED, _STRETCHES = 20_000, 8  # match this many of a core, in about 8 stretches
_TIME_BITS = 44  # of a sort key that holds a collective and a time in ns: 4.9 hours


def sampled_stretches(occurrences: int, span_ps: int) -> int:
    """A bit mask that picks evenly spaced stretches of a long capture.

    Occurrences are matched across cores only at times for which `time_ps & mask` is 0. With few
    occurrences the mask is 0, which picks all of the capture.
    """
    if occurrences <= _MOST_MATCHED:
        return 0
    length_bits = (span_ps * _MOST_MATCHED // occurrences // _STRETCHES).bit_length()
    every = 1 << (occurrences // _MOST_MATCHED).bit_length()
    return (every - 1) << length_bits


def _late_times(cores: Mapping[int, Columns]) -> dict[int, Array]:
    """For each core's occurrences, how long it waited for a late chip; -1 where unknown.

    A collective ends at about the same time on all its chips, and the chip that came last waited
    for nobody. So whatever a core spent beyond the quickest core's time was spent waiting.
    `op` must number collectives alike on every core.
    """
    reference = max(cores.values(), key=arrays.rows_of)
    size = arrays.rows_of(reference)
    if len(cores) < 2 or not size:
        return {core: np.full(len(own["op"]), -1) for core, own in cores.items()}
    origin_ps = int(reference["end_ps"].min())

    def keys(own: Columns) -> Array:
        time_ns = np.clip((own["end_ps"] - origin_ps) // 1000, 0, 2**_TIME_BITS - 1)
        return own["op"] << _TIME_BITS | time_ns

    reference = arrays.select(reference, np.argsort(keys(reference), kind="stable"))
    least, seen = reference["exposed_ps"].copy(), np.zeros(size, np.int64)
    reference_keys, matches = keys(reference), {}
    for core, own in cores.items():
        twin = arrays.nearest(reference_keys, keys(own))
        reach = np.maximum(own["in_flight_ps"], reference["in_flight_ps"][twin]) + _CLOCK_SKEW_PS
        same = own["op"] == reference["op"][twin]
        same &= np.abs(own["end_ps"] - reference["end_ps"][twin]) <= reach
        np.minimum.at(least, twin[same], own["exposed_ps"][same])
        seen[twin[same]] += 1
        matches[core] = twin, same
    return {
        core: np.where(same & (seen[twin] > 1), cores[core]["exposed_ps"] - least[twin], -1)
        for core, (twin, same) in matches.items()
    }


def join_ici(
    ops: Mapping[int, Sequence[IciOp]], totals: Mapping[int, Columns], found: Mapping[int, Columns]
) -> tuple[list[IciOp], Columns]:
    """The host's ICI ops and its `ici` table, from each core's ops, totals and occurrences."""
    described: dict[tuple, IciOp] = {}
    for op in (op for own in ops.values() for op in own):
        # If a core's capture missed the start op, prefer another core's description of the op.
        if op.key not in described or op.start_op != op.name:
            described[op.key] = op
    place = {key: code for code, key in enumerate(described)}
    codes = {core: np.array([place[op.key] for op in own], np.int64) for core, own in ops.items()}
    late = _late_times({core: own | {"op": codes[core][own["op"]]} for core, own in found.items()})
    parts = []
    for core, own in found.items():
        summed = {
            "matched": late[core] >= 0,
            "late_ps": np.maximum(late[core], 0),
        }
        sums = {name: arrays.sums_by(own["op"], v, len(ops[core])) for name, v in summed.items()}
        # Continuous profiling lists an op once in each record, so a core may have it twice.
        distinct, row = np.unique(codes[core], return_inverse=True)
        sums = {
            name: arrays.sums_by(row, v, len(distinct)) for name, v in (sums | totals[core]).items()
        }
        sums |= {"op": distinct, "core": np.full(len(distinct), core)}
        parts.append(as_views(SUMMARY["ici"], sums))
    return list(described.values()), arrays.concat(parts)
