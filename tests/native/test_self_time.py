"""The C pass, its Python twin and the definition of self time give the same sums."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from megascale._native import c_extension
from megascale._native.self_time import SelfTimes

OPS = 6
needs_c = pytest.mark.skipif(not c_extension(), reason="the C extension is not built")


def events_of(times):
    return st.lists(st.tuples(st.integers(0, OPS - 1), times, times), max_size=40)


def sums(events, batch, in_c):
    times = SelfTimes()
    if not in_c:
        times._c = None
    columns = np.array(events, np.int64).reshape(-1, 3)
    for first in range(0, len(columns), batch):
        times.add(*columns[first : first + batch].T)
    return times.sums(OPS).tolist()


def by_definition(events):
    """Each instant goes to the event that started last, then to the shortest, then to the latest."""
    found = [[sum(op == event[0] for event in events), 0] for op in range(OPS)]
    for instant in range(64):
        covering = [
            (start, -duration, index, op)
            for index, (op, start, duration) in enumerate(events)
            if start <= instant < start + duration
        ]
        if covering:
            found[max(covering)[-1]][1] += 1
    return found


@pytest.mark.parametrize("in_c", [pytest.param(True, marks=needs_c), False])
@given(events_of(st.integers(0, 20)), st.integers(1, 50))
@settings(max_examples=100, deadline=None)
def test_each_instant_goes_to_the_innermost_event(in_c, events, batch):
    events.sort(key=lambda event: event[1])
    assert sums(events, batch, in_c) == by_definition(events)


@needs_c
@given(events_of(st.integers(-5, 20) | st.integers(-(2**63), 2**63 - 1)), st.integers(1, 50))
@settings(max_examples=100, deadline=None)
def test_the_twins_agree_on_disordered_and_absurd_times(events, batch):
    assert sums(events, batch, in_c=True) == sums(events, batch, in_c=False)


@needs_c
def test_nesting_of_any_depth_is_followed():
    nested = [(depth % 2, depth, 2 * (1000 - depth)) for depth in range(1000)]
    assert sums(nested, 300, in_c=True)[:2] == [[500, 1000], [500, 1000]]


@needs_c
def test_the_c_pass_refuses_what_lies_outside_its_buffers():
    op, time = np.zeros(1, np.int32), np.ones(1, np.int64)
    stack, totals = np.full((2, 3), 7, np.int64), np.zeros((1, 2), np.int64)
    for depth in (-1, 1, 3):  # at 1, the open event's op has no row in the totals
        with pytest.raises(ValueError, match="sizes"):
            c_extension().self_times(op, time, time, stack, depth, totals)
    for outside in (-1, 1):
        assert c_extension().self_times(op + outside, time, time, stack, 0, totals) == (0, 0)
    assert not totals.any()
