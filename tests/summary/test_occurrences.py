"""Which occurrence of a collective each recorded receive belongs to. Times are us."""

import megascale
from megascale.read.trace import ACTION_PLANE, HOST_PLANE
from tests.summary.records import PERIOD, STEPS, host, older_receive, receive, send
from tests.traces import Plane, collective, repeated, save, space

USUAL = [step * PERIOD + 30_000 for step in range(STEPS)]


def occurrences(folder, message, plane, events):
    """Of the receives, in the order of their ends."""
    Plane(message, plane).line("other", sorted(events, key=lambda event: event[1]))
    job = megascale.analyze(save(folder, message), cache=False)._measured.job
    table = job.hosts[0].tables["transfers"]
    received = ~table["outgoing"]
    return table["occurrence"][received][table["end_ps"][received].argsort()].tolist()


def bare():
    message = host()
    del message.planes[-2:]  # its empty records
    return message


def of_execution(event, number):
    *timing, stats = event
    return (*timing, stats | {"graph_key": stats["graph_key"].replace("l-7", f"l-{number}")})


def test_a_peer_that_is_a_step_ahead_sends_for_the_next_occurrence(tmp_path):
    ends = [*USUAL[:2], USUAL[1] + 5000, *USUAL[3:]]
    events = [older_receive(end - 1000, end) for end in ends]
    assert occurrences(tmp_path, bare(), HOST_PLANE, events) == list(range(STEPS))


def test_a_receive_goes_with_the_send_of_its_own_execution(tmp_path):
    """The third receive is missing, so counting could not place the early fourth."""
    ends = {0: USUAL[0], 1: USUAL[1], 3: USUAL[2], 4: USUAL[4]}
    events = [of_execution(receive(end - 1000, end), step) for step, end in ends.items()]
    events += [of_execution(send(end - 20_000, end), step) for step, end in enumerate(USUAL)]
    assert occurrences(tmp_path, bare(), ACTION_PLANE, events) == list(ends)


def test_the_receive_of_an_occurrence_that_the_capture_cut_belongs_to_none(tmp_path):
    ops = [(op, at, 10) for op, at in zip(collective(), (0, 10, 20, 39_990), strict=True)]
    every, runs = repeated(ops, PERIOD, STEPS)
    events = [older_receive(end - 1000, end) for end in USUAL]
    found = occurrences(tmp_path, space(every[3:], runs), HOST_PLANE, events)
    assert found == [-1, *range(STEPS - 1)]


def test_the_transfers_of_a_dropped_occurrence_are_not_added_to_the_next(tmp_path):
    ops = [(op, at, 10) for op, at in zip(collective(), (0, 10, 20, 39_990), strict=True)]
    every, runs = repeated(ops, PERIOD, STEPS)
    events = [
        of_execution(each(end - 1000, end), step)
        for step, end in enumerate(USUAL)
        for each in (send, receive)
    ]
    message = space(every[:8] + every[12:], runs[:2] + runs[3:])
    assert occurrences(tmp_path, message, ACTION_PLANE, events) == [0, 1, -1, 2, 3]


def test_nor_are_those_of_the_older_record_which_has_no_sends(tmp_path):
    ops = [(op, at, 10) for op, at in zip(collective(), (0, 10, 20, 39_990), strict=True)]
    every, runs = repeated(ops, PERIOD, STEPS)
    message = space(every[:8] + every[12:], runs[:2] + runs[3:], dropped=[(2 * PERIOD, 50_000)])
    events = [older_receive(end - 1000, end) for end in USUAL]
    events += [older_receive(end - 3000, end - 2000) for end in USUAL]
    assert occurrences(tmp_path, message, HOST_PLANE, events)[4:8] == [-1, -1, 2, 2]


def test_an_occurrence_that_lacks_some_receives_has_as_many_chunks_as_the_others(tmp_path):
    """The older record times one chunk's copy, so half the chunks would make it twice as fast."""
    ends = [end - early for end in USUAL for early in (3000, 2000, 1000, 0)][2:]
    message = bare()
    Plane(message, HOST_PLANE).line("other", [older_receive(end - 500, end) for end in ends])
    job = megascale.analyze(save(tmp_path, message), cache=False)._measured.job
    assert job.hosts[0].tables["waits"]["chunks"].tolist() == [2] * STEPS
