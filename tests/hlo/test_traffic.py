"""The bytes that cross slices, for the busiest device and the busiest host."""

import numpy as np
import pytest

from megascale.analysis.dcn.traffic import dcn_traffic
from megascale.model.collective import DCN, Collective
from megascale.model.topology import Topology

GRID = ((4, 4, 1), (2, 2, 1))


def collective(kind, groups, size=1200):
    return Collective(DCN, "step", None, "name", kind, groups, bytes=size)


def traffic(collectives, per_step, cores=4, grids=None):
    return dcn_traffic(collectives, np.array(per_step, float), Topology(frozenset(), cores, grids))


@pytest.mark.parametrize(
    ("kind", "groups", "expected"),
    [
        ("ALL_REDUCE", "{1,2}x{0:3}", 1200),
        ("ALL_TO_ALL", "{{100000,100001,200000,200001}}", 800),  # two of its three peers
        ("ALL_TO_ALL", "{{100000,100001,100002,200000}}", 1200),  # the lone member is busiest
        ("ALL_TO_ALL", "{{100000,100001},{200000,200001}}", 0),
        ("RAGGED_ALL_TO_ALL", "{{100000,100001,200000,200001}}", 1200),
        ("ONE_TO_ONE", "{{100000->100001},{200000->200001}}", 0),
        ("ONE_TO_ONE", "{{100000->100001},{100001->200000}}", 1200),
        ("ONE_TO_ONE", "unreadable", 1200),
    ],
)
def test_only_what_leaves_the_slice_is_counted(kind, groups, expected):
    assert collective(kind, groups).cross_slice_bytes == expected


def test_the_busiest_is_chosen_over_the_whole_step():
    ring = [
        collective("ONE_TO_ONE", "{{100000->200015},{200000->100015}}"),
        collective("ONE_TO_ONE", "{{100015->200000},{200015->100000}}"),
        collective("ALL_REDUCE", "{1,2}x{0:15}", 100),
    ]
    found = traffic(ring, [2, 3, 1])
    assert found.device_bytes.tolist() == [0, 1200, 100]
    assert found.link_bytes.tolist() == [0, 1200, 400]
    assert found.peak_link_bytes.tolist() == [1200, 1200, 400]
    assert found.device_share == pytest.approx(3700 / 6100)


@pytest.mark.parametrize(
    ("senders", "cores", "on_one_host"), [((0, 5), 4, 2), ((1, 2), 4, 1), ((0, 11), 8, 2)]
)
def test_a_host_holds_a_block_of_chips(senders, cores, on_one_host):
    pairs = ",".join(f"{{{100000 + device}->{200000 + device}}}" for device in senders)
    found = traffic([collective("ONE_TO_ONE", f"{{{pairs}}}")], [1], cores, GRID)
    assert found.link_bytes.tolist() == [1200 * on_one_host]


def test_more_cores_than_a_slice_has_all_send():
    assert traffic([collective("ALL_REDUCE", "{1,2}x{0:3}")], [1], 8).link_bytes == [9600]


def test_unknown_stays_unknown():
    reduction = collective("ALL_REDUCE", "{1,2}x{0:3}")
    assert np.isnan(traffic([collective("NEW", "{1,2}x{0:3}", None)], [1]).device_bytes[0])
    no_machine = traffic([reduction], [1], cores=0)
    assert no_machine.device_bytes == [1200] and np.isnan(no_machine.link_bytes[0])
    assert traffic([], []).device_share == 0
