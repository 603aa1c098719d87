"""Each C loop over a core's ops gives what its NumPy twin does."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from megascale._native import scanner_name
from megascale._native.choose import choose
from megascale._native.cover import Coverage
from megascale._native.op_pass import DROP, KEEP, KEEP_AS_ICI, OpPass
from megascale._native.pairing import (
    DONE,
    RECV,
    RECV_DONE,
    SEND,
    SEND_DONE,
    STALLED_PS,
    START,
    SYNCHRONOUS,
    UPDATE,
    pair_ici,
    pair_transfers,
)
from megascale.model import intervals

# Two collectives of four ops each, a callback, and a compute op.
DCN_ROLE = np.array([SEND, RECV, SEND_DONE, RECV_DONE] * 2 + [SEND, -1])
DCN_COLLECTIVE = np.array([1] * 4 + [0] * 4 + [-1, -1])
# Two asynchronous collectives, two synchronous ones, and two other ops.
ICI_ROLE = np.array([START, UPDATE, DONE] * 2 + [SYNCHRONOUS] * 2 + [-1] * 2)
ICI_COLLECTIVE = np.array([2, 2, 2, 0, 0, 0, 1, 3, -1, -1])

times = st.sampled_from([0, 1, 7, STALLED_PS, STALLED_PS + 1, 10**9])
events = st.lists(st.tuples(st.integers(0, 9), times, times), max_size=40)


def everything(scanner, rows, wanted, marks):
    op, gap, duration = np.array(rows, np.int64).reshape(-1, 3).T
    start = np.cumsum(gap)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MEGASCALE_SCANNER", scanner)
        assert scanner_name() == scanner
        transfers, unfinished = pair_transfers(op, start, duration, DCN_ROLE, DCN_COLLECTIVE)
        ici = pair_ici(op, start, duration, start + 3, ICI_ROLE, ICI_COLLECTIVE)
        coverage = Coverage(np.array(marks, np.int64))
        coverage.add_ops(op, start, duration, np.array(wanted))
        return (
            [{name: column.tolist() for name, column in t.items()} for t in (transfers, ici)],
            unfinished,
            coverage.before.tolist(),
            choose(op, np.array(wanted)).tolist(),
        )


@settings(max_examples=300, deadline=None, derandomize=True)
@given(events, st.lists(st.booleans(), min_size=10, max_size=10), st.lists(times, max_size=4))
def test_the_twins_agree(rows, wanted, marks):
    assert everything("C", rows, wanted, marks) == everything("protobuf", rows, wanted, marks)


def passed(scanner, rows, flags, marks, batch):
    op, gap, duration, drift, stretch = np.array(rows, np.int64).reshape(-1, 5).T
    start = np.cumsum(gap)
    columns = [op, start, duration, start + drift, duration + stretch]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MEGASCALE_SCANNER", scanner)
        found = OpPass(np.array(marks, np.int64), room=0)
    for first in range(0, len(op), batch):
        found.add([column[first : first + batch] for column in columns], np.array(flags, np.uint8))
    kept = [column.tolist() for own in (found.kept, found.ici) for column in own.columns().values()]
    return found.self_times.sums(len(flags)).tolist(), found.busy.before.tolist(), kept


off_clock = st.sampled_from([0, 0, 0, 0, 2, -3, -(2**62), 2**61])
lengths = st.integers(0, 6) | st.just(60)


@settings(max_examples=400, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.integers(0, 2), st.integers(0, 8), lengths, off_clock, off_clock)),
    st.permutations([DROP, KEEP, KEEP_AS_ICI]),
    st.lists(st.integers(-1, 80), max_size=5),
    st.integers(1, 30),
)
def test_the_one_pass_gives_what_its_separate_steps_do(rows, flags, marks, batch):
    assert passed("C", rows, flags, marks, batch) == passed("protobuf", rows, flags, marks, 99)


def test_an_op_with_no_row_in_the_table_is_refused():
    with pytest.raises(ValueError, match="out of range"):
        choose(np.array([2]), np.array([True, False]))
    with pytest.raises(ValueError, match="out of range"):
        pair_transfers(np.array([-1]), np.array([0]), np.array([1]), DCN_ROLE, DCN_COLLECTIVE)


@settings(deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.integers(0, 40), st.integers(0, 15))),
    st.lists(st.integers(-2, 60)),
    st.integers(1, 5),
    st.sampled_from(["C", "protobuf"]),
)
def test_coverage_counts_what_counting_instants_does(spans, marks, batch, scanner):
    start, length = np.array(sorted(spans), np.int64).reshape(-1, 2).T
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MEGASCALE_SCANNER", scanner)
        coverage = Coverage(np.array(marks, np.int64))
    for first in range(0, len(start), batch):
        coverage.add(start[first : first + batch], length[first : first + batch])
    instants = {t for at, size in spans for t in range(at, at + size)}
    assert coverage.before.tolist() == [sum(t < mark for t in instants) for mark in marks]
    assert intervals.length(start[::-1], (start + length)[::-1]) == len(instants)
