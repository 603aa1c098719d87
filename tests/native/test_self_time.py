"""The C pass, its Python twin and the definition of self time give the same sums."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from megascale._native import c_extension
from megascale._native.op_pass import OpPass

OPS = 6
needs_c = pytest.mark.skipif(not c_extension(), reason="the C extension is not built")


def events_of(times):
    return st.lists(st.tuples(st.integers(0, OPS - 1), times, times), max_size=40)


def sums(events, batch, in_c):
    """The events' times are the chip's. The host's clock stands still, which is in order."""
    op_pass = OpPass(np.zeros(OPS), np.zeros(0, np.int64), room=0)
    if not in_c:
        op_pass._c = None
    columns = np.array(events, np.int64).reshape(-1, 3)
    for first in range(0, len(columns), batch):
        op, *times = columns[first : first + batch].T
        op_pass.add(op, op * 0, op * 0, times)
    return op_pass.sums().tolist()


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
@given(events_of(st.integers(-5, 20) | st.integers(-(2**61), 2**61)), st.integers(1, 50))
@settings(max_examples=100, deadline=None)
def test_the_twins_agree_on_disordered_and_absurd_times(events, batch):
    assert sums(events, batch, in_c=True) == sums(events, batch, in_c=False)


@needs_c
def test_nesting_of_any_depth_is_followed():
    nested = [(depth % 2, depth, 2 * (1000 - depth)) for depth in range(1000)]
    assert sums(nested, 300, in_c=True)[:2] == [[500, 1000], [500, 1000]]


@needs_c
def test_the_c_pass_refuses_what_lies_outside_its_buffers():
    op, times = np.zeros(1, np.int32), np.ones((2, 1), np.int64)
    op_pass = OpPass(np.zeros(1), np.zeros(0, np.int64), room=0)
    buffers = op_pass.buffers(1)
    for outside in (-1, 1):
        with pytest.raises(ValueError, match="out of range"):
            c_extension().pass_ops(buffers, op + outside, times)
    with pytest.raises(ValueError, match="sizes"):  # there is room for one event
        c_extension().pass_ops(buffers, op.repeat(2), times.repeat(2))
    state, stack = buffers[0], buffers[6]
    stack[:] = 7
    for state[0] in (-1, 1, 3):  # the depth. At 1, the open event's op has no row in the sums
        with pytest.raises(ValueError, match="sizes"):
            c_extension().pass_ops(buffers, op[:0], times[:, :0])
    assert not op_pass.sums().any()
