"""Say what holds a device's peak of HBM, from its allocations and its programs' HLO.

The runtime records an array's size, but not the line that made it. A program's buffer assignment
has the lines, for its arguments and outputs and for the temporaries in the runtime's reserve.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache

from msgspec.structs import replace

from megascale.hlo.arguments import arguments
from megascale.hlo.assignment import Assignment
from megascale.hlo.origin import array_origin
from megascale.model.collective import Program
from megascale.model.memory import AtPeak, Holder, Holds
from megascale.summary.device.modules import ModuleFacts, Modules
from megascale.summary.host.allocations import Peak

_MOST_ARRAYS = 1000  # only a program's largest arrays are traced to their source lines
_MOST_HOLDERS = 200
_LEAST_SHARE = 0.01  # arrays with a smaller share of the peak are not traced to a program
_PASSED = ("state", "batch", "output")


def at_peak(peak: Peak, ran: Iterable[Program], modules: Modules) -> AtPeak:
    """List what is in HBM at the peak: the arrays of the largest program that fits, then others."""
    total_bytes = peak.allocated_bytes + peak.reserved_bytes
    found = (modules.find(int(p.program_id), p.module, []) for p in ran if p.program_id)
    programs = [each for each in map(_assignment, filter(None, found)) if each.hbm_bytes]
    # The host allocates ahead of its device, so the time of the peak doesn't name its program.
    fitting = [
        each
        for each in programs
        if each.passed_bytes <= peak.allocated_bytes and each.temporary_bytes <= peak.reserved_bytes
    ]
    largest = max(fitting, key=lambda each: each.hbm_bytes, default=None)
    held = _arrays(largest).copy() if largest else Counter()

    room_bytes = peak.allocated_bytes - (largest.passed_bytes if largest else 0)
    for other in list(_other_arrays(peak, held)):
        count = min(other.count, room_bytes // other.bytes)
        room_bytes -= count * other.bytes
        maker = None
        if count * other.bytes >= _LEAST_SHARE * total_bytes:
            maker = _only_maker(other, programs)
        held[replace(maker or other, holds="other array", count=1)] += count

    if room_bytes:
        held[Holder("older", room_bytes)] = 1
    holders = [replace(holder, count=count) for holder, count in held.items() if count]
    holders = sorted(holders, key=lambda h: -h.bytes * h.count)[:_MOST_HOLDERS]
    rest = total_bytes - sum(holder.bytes * holder.count for holder in holders)
    if rest > 0:
        holders.append(Holder("unlisted", rest))
    return AtPeak(largest.module.name if largest else None, holders)


# These two are cached, since every host has the same modules.
@lru_cache(maxsize=8)
def _assignment(facts: ModuleFacts) -> Assignment:
    return Assignment(facts.module)


@lru_cache(maxsize=8)
def _arrays(program: Assignment) -> Counter[Holder]:
    given, found = arguments(program.module), Counter[Holder]()
    for array in program.arrays()[:_MOST_ARRAYS]:
        holder = Holder("batch" if array.role == "argument" else array.role, array.bytes)
        if array.role != "argument":
            scope, source = array_origin(program.module, array.place, array.op)
            holder = replace(holder, scope=scope or None, source=source or None)
        elif argument := given.get(array.op.name):
            holds: Holds = "state" if argument.is_state else "batch"
            holder = replace(holder, holds=holds, argument=argument.name)
        found[replace(holder, shape=array.shape)] += 1
    return found


def _other_arrays(peak: Peak, held: Counter[Holder]) -> Iterator[Holder]:
    """The allocations that are not the program's arguments or outputs, largest first."""
    passed: Counter[int] = Counter()
    for holder, count in held.items():
        if holder.holds in _PASSED:
            passed[holder.bytes] += count
    for (size_bytes, shape), count in sorted(peak.arrays.items(), reverse=True):
        known = min(count, passed[size_bytes])
        passed[size_bytes] -= known
        yield Holder("other array", size_bytes, count - known, shape or None)


def _only_maker(array: Holder, programs: list[Assignment]) -> Holder | None:
    """The program output that this array must be, if all of its size and shape share a line."""
    alike = [
        each
        for program in programs
        if program.passed_bytes >= array.bytes
        for each in _arrays(program)
        if (each.holds, each.bytes) == ("output", array.bytes) and array.shape in (None, each.shape)
    ]
    return alike[0] if len({(each.source, each.shape) for each in alike}) == 1 else None
