"""Gather many stacks into the few pieces of code that a user should look at, and name them."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct

from megascale._common.arrays import Columns
from megascale.analysis.gaps.idle import Times, idle_within, step_idle
from megascale.analysis.steps.parts import Steps, steps_where
from megascale.model.frames import read_frame, users_frames
from megascale.model.host_code import Activity
from megascale.model.summary import HostSummary

_OWN_NAME = 0.2  # time goes to the innermost function that has at least this share of it
_MOST_PEERS = 8  # enough to show what hosts usually do
_PHRASES = {  # with a function, and without
    ("python", "working"): ("in {}", "in Python, outside any traced function"),
    ("compile", "working"): ("compiling {}", "compiling"),
    ("transfer", "working"): ("copying data in {}", "copying data"),
    ("transfer", "waiting"): ("reading a result in {}", "reading a result"),
    ("transfer", "launched"): ("waiting for the inputs of {} to arrive", ""),
    ("dispatch", "working"): ("dispatching {}", "dispatching"),
    ("dispatch", "waiting"): ("waiting for a result in {}", "waiting for a result"),
    ("dispatch", "launched"): ("in the runtime, after the call of {}", ""),
    ("memory", "working"): ("in the runtime's {}", ""),
    ("unknown", "working"): ("", "in code that was not traced"),
}
_AROUND = {"compiling {}": "compiling in {}", "dispatching {}": "dispatching ops in {}"}


class Culprit(Struct, frozen=True):
    code: Activity  # with no stack
    time_ms: float
    stacks: list[tuple[str, ...]]  # costliest first


def culprits(times: Times) -> list[Culprit]:
    """The code that the idle time was spent in, costliest first."""
    inclusive_ms: dict[str, float] = defaultdict(float)
    for activity, time_ms in times.items():
        for frame in set(activity.stack) if activity.cause == "python" else ():
            inclusive_ms[frame] += time_ms
    least_ms = _OWN_NAME * sum(times.values())
    gathered: dict[Activity, list[Activity]] = {}
    for activity in sorted(times, key=lambda each: -times[each]):
        function, source = activity.function, activity.source
        if activity.cause == "python":
            frames = (activity.stack[place] for place in reversed(users_frames(activity.stack)))
            if large := next((name for name in frames if inclusive_ms[name] >= least_ms), None):
                function, source = read_frame(large)[:2]
        code = Activity(activity.cause, (), function, source, activity.state)
        gathered.setdefault(code, []).append(activity)
    found = [
        Culprit(code, sum(map(times.__getitem__, own)), [activity.stack for activity in own])
        for code, own in gathered.items()
    ]
    return sorted(found, key=lambda culprit: -culprit.time_ms)


def phrase(activity: Activity) -> str:
    """Words to follow "idle for 80 ms,": "in load_batch (train.py:61)"."""
    cause = activity.cause
    named, unnamed = _PHRASES.get((cause, activity.state)) or _PHRASES[cause, "working"]
    if not activity.function:
        return unnamed
    if not activity.source:
        return named.format(activity.function)
    # A function with a source line is the Python that made the call, and not the jitted function.
    return _AROUND.get(named, named).format(f"{activity.function} ({activity.source})")


def doing_in_steps(host: HostSummary, steps: Columns) -> str | None:
    """What a host mostly did while idle in these rows of CORE_STEPS. None if it isn't recorded."""
    return _leading(idle_within(host, steps["start_ps"], steps["start_ps"] + steps["step_ps"]))


def doing_more_than_peers(hosts: Sequence[HostSummary], late: int, gaps: Steps) -> str | None:
    """What the host `late` did while idle, beyond what the others did. Interruptions aside."""

    def idle(chosen: list[int]) -> Times:
        own = {core: steps for core, steps in gaps.items() if core[0] in chosen}
        return step_idle(hosts, steps_where(own, lambda steps: ~steps["is_interrupted"])).times

    others = [host for host in range(len(hosts)) if host != late]
    own, peers = idle([late]), idle(others[:: len(others) // _MOST_PEERS + 1])
    return _leading({each: max(own[each] - peers.get(each, 0), 0) for each in own})


def _leading(times: Times) -> str | None:
    found = culprits(times)
    return phrase(found[0].code) if found and found[0].code.cause != "unknown" else None
