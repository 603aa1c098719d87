"""The `buffer_sizes` stat, which gives the peers and bytes of a host's transfers."""

import pytest

import megascale
from megascale.read.trace import ACTION_PLANE
from tests.traces import FUSION, Plane, repeated, save, space

ONE, TWO = "s200000->100000d|$c0=1000", "s300000->100000d|$c0=20,$c1=3"


def read(folder, *texts):
    message = space(*repeated([(FUSION, 0, 50)], 100))
    events = [
        (
            "NetworkReceive END",
            120 + n,
            1,
            {"network_transport_latency_us": 5, "buffer_sizes": text},
        )
        for n, text in enumerate(texts)
    ]
    Plane(message, ACTION_PLANE).line("actions", events)
    result = megascale.analyze(save(folder, message), cache=False)
    rows = [(row["label"], row["bytes"]) for row in result.tables["transfers"].to_pylist()]
    return rows, [p.message for p in result.problems if p.kind == "unreadable_transfers"]


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        (ONE, [("", 1000)]),  # as in XProf's own test
        (f"ar_0|{ONE}", [("ar_0", 1000)]),
        (f"ar_0|{ONE}, ag.1_0|{TWO}", [("ar_0", 1000), ("ag.1_0", 23)]),
        (f"{ONE}|{TWO}", [("", 1000), ("", 23)]),
        (f"{ONE}{TWO}", [("", 1000), ("", 23)]),
        (f"s100000->100000d|$c0=7 {ONE}", [("", 1000)]),  # a loopback is no problem
    ],
)
def test_entries_are_read_with_or_without_a_label(tmp_path, text, rows):
    assert read(tmp_path, text) == (rows, [])


@pytest.mark.parametrize(
    ("text", "entries"),
    [
        ("", 1),
        ("1000 bytes", 1),
        ("s2->1d|$c0=1.5e6", 1),
        (f"s2->1d|$c0={'9' * 30}", 1),
        ("sA->1d|$c0=5,sB->1d|$c0=5", 2),
    ],
)
def test_every_entry_that_cannot_be_read_is_counted(tmp_path, text, entries):
    rows, [problem] = read(tmp_path, text, ONE, text)
    assert rows == [("", 1000)]
    assert f"{2 * entries} recorded transfers" in problem


def test_an_entry_cut_short_is_counted_beside_a_whole_one(tmp_path):
    rows, [problem] = read(tmp_path, f"ar_0|{ONE},ar_0|s300000->100000d|$c")
    assert (rows, "1 recorded transfer " in problem) == ([("ar_0", 1000)], True)
