"""Every spelling of a collective's groups gives the same members."""

import pytest

from megascale.hlo.text import parse_instruction
from megascale.model import topology
from megascale.model.groups import parse_groups


@pytest.mark.parametrize(
    ("text", "members"),
    [
        ("{{0,2},{1,3}}", [[0, 2], [1, 3]]),
        ("[2,2]<=[4]", [[0, 1], [2, 3]]),
        ("[4,2]<=[2,4]T(1,0)", [[0, 4], [1, 5], [2, 6], [3, 7]]),
        ("mesh['a'=2,'b'=3] {'a'}", [[0, 3], [1, 4], [2, 5]]),
        ("mesh['a'=2,'b'=2] {'b','a'}", [[0, 2, 1, 3]]),
        ("mesh['a'=4] {'a':(1)2}", [[0, 2], [1, 3]]),
        ("mesh['a'=4] {'a':(2)2}", [[0, 1], [2, 3]]),
        ("mesh['a'=2,'b'=2], device_ids=([2,2]T(1,0)) {'b'}", [[0, 2], [1, 3]]),
        ("mesh['a'=2,'b'=2], device_ids=(3,2,1,0) {'b'}", [[3, 2], [1, 0]]),
        ("mesh['a'=2] {'z'}", []),
        ("[1,0]<=[4]", []),
        ("[1,2]<=[99999,99999]", []),
    ],
)
def test_members(text, members):
    op = parse_instruction(f"%a = f32[] all-reduce(%b), replica_groups={text}, to_apply=%add")
    assert list(map(list, parse_groups(op.groups).members)) == members
    assert op.calls == ("add",)


def test_a_topology_counts_slices_and_hosts():
    job = topology.Topology(parse_groups("{1,2,3}x{0:7}").devices, devices_per_host=4)
    assert (job.device_count, job.slice_count, job.host_count) == (24, 3, 6)
    assert job.devices_of(3) == [topology.device_id(1, index) for index in range(4, 8)]
    assert (topology.slice_of(300004), topology.index_in_slice(300004)) == (2, 4)
