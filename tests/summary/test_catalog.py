"""The catalog reads one op of each sort, and every op still gets its own description."""

import numpy as np
import pytest

from megascale.model.collective import Program
from megascale.model.op_catalog import catalog_columns
from megascale.read.trace import Values
from megascale.summary.device.catalog import STATS, RanOps, catalog

ADD = "%{} = f32[{}]{{0}} fusion(f32[8]{{0}} %x.{}), kind=kLoop, calls=%body.{}"
OPS = [  # name, elements, FLOPs, scope
    ("fusion.1", 8, 10, "jvp(a)/add"),
    ("fusion.2", 8, 10, "transpose(jvp(b))/add"),
    ("fusion.3", 8, 20, ""),
    ("fusion.4", 9, 10, ""),
    ("copy_fusion.5", 8, 10, ""),
    ("fusion.6.remat2", 8, 10, ""),
]


def described(ops):
    names, _, flops, scopes = zip(*ops, strict=True)
    stats = dict.fromkeys(STATS, Values.empty(len(ops))) | {
        "op": Values.of_text(names),
        "name": Values.of_text([ADD.format(op[0], op[1], n, n) for n, op in enumerate(ops)]),
        "hlo_category": Values.of_text(["loop fusion"] * len(ops)),
        "tf_op": Values.of_text(scopes),
        "flops": Values.of_numbers(np.array(flops)),
    }
    program, work = np.zeros(len(ops), int), np.full(len(ops), -1)
    columns = catalog_columns(
        catalog(RanOps([Program("m", "1")], [None], program, work, stats, None))
    )
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


@pytest.mark.parametrize("scanner", ["C", "protobuf"])
def test_an_op_is_described_as_it_would_be_alone(monkeypatch, scanner):
    monkeypatch.setenv("MEGASCALE_SCANNER", scanner)
    catalog.cache_clear()
    together = described(OPS)
    assert together == [described([op])[0] for op in OPS]
    assert [(op["work"], op["pass"], op["shape"], op["flops"]) for op in together] == [
        ("vector", "forward", "f32[8]", 10),
        ("vector", "backward", "f32[8]", 10),
        ("vector", "other", "f32[8]", 20),
        ("vector", "other", "f32[9]", 10),
        ("copy", "other", "f32[8]", 10),
        ("vector", "remat", "f32[8]", 10),
    ]
