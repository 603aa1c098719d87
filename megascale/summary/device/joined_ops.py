"""Join the cores' sums for each op into the host's catalog and tables of ops."""

import re
from collections.abc import Mapping
from functools import partial

import numpy as np
from msgspec import Struct

from megascale._common import arrays
from megascale._common.arrays import MISSING, Array, Columns
from megascale._native.texts import Dictionary
from megascale.model.summary import IciOp
from megascale.model.tables.schema import as_views
from megascale.model.tables.summary import SUMMARY
from megascale.read.trace import Plane, Values
from megascale.summary.device.catalog import STACK_STAT, STATS, RanOps, catalog
from megascale.summary.device.collective_times import CoreSummary
from megascale.summary.device.core import CoreOps
from megascale.summary.device.ici_times import join_ici
from megascale.summary.device.modules import Modules

OP_TABLES = ("ops", "core_ops", "ici")
_NAMED = re.compile(r"%?(\S+) = ")
_OPS_BY_CORE = 512  # enough to compare cores' speeds, and small enough for a thousand hosts


class HostOps(Struct):
    """The part of a host's summary that is about single ops."""

    catalog: str
    ici_ops: list[IciOp]
    tables: dict[str, Columns]  # OP_TABLES


def join_ops(
    planes: Mapping[int, Plane], cores: Mapping[int, CoreSummary], modules: Modules
) -> HostOps:
    described, tables = _all_ops(planes, {n: core.scanned for n, core in cores.items()}, modules)
    ici_ops, tables["ici"] = join_ici(
        {number: core.scanned.kinds.ici_ops for number, core in cores.items()},
        {number: core.ici_totals for number, core in cores.items()},
        {number: core.ici_occurrences for number, core in cores.items()},
    )
    return HostOps(described, ici_ops, tables)


def _all_ops(
    planes: Mapping[int, Plane], cores: Mapping[int, CoreOps], modules: Modules
) -> tuple[str, dict[str, Columns]]:
    """The catalog, and the summary's `ops` and `core_ops` tables."""
    programs = sorted({p for core in cores.values() for p in core.times.programs}, key=repr)
    code_of = {program: code for code, program in enumerate(programs)}
    parts = []
    for number, core in cores.items():
        own = np.array([code_of[program] for program in core.times.programs])
        place = {"core": np.full(len(core.work), number), "row": core.times.rows}
        parts.append(
            core.times.sums | place | {"program": own[core.times.program], "work": core.work}
        )
    every = arrays.concat(parts)
    names, name = _sorted_codes(
        Values.concat([op_names(planes[n], core.times.rows) for n, core in cores.items()])
    )
    # Ops are put in order of program and name, so that hosts get the same catalog.
    _, first, op = np.unique(
        every["program"] * len(name) + name, return_index=True, return_inverse=True
    )
    distinct = arrays.select(every, first)
    ops = RanOps(
        programs,
        [
            modules.opened.get((p.module, int(p.program_id) if p.program_id else None))
            for p in programs
        ],
        distinct["program"],
        distinct["work"],
        {stat: _stat(planes, distinct, stat) for stat in STATS} | {"op": names.take(name[first])},
        partial(_stat, planes, distinct, STACK_STAT),
    )
    sums = {}
    for column, values in cores[next(iter(cores))].times.sums.items():
        sums[column] = np.zeros(len(first), values.dtype)
        np.add.at(sums[column], op, every[column])
    compute_ps = np.where(distinct["work"] < 0, sums["self_ps"], 0)
    costliest = np.argsort(-compute_ps, kind="stable")[:_OPS_BY_CORE]
    by_core = np.isin(op, costliest[compute_ps[costliest] > 0])
    tables = {
        "ops": sums,
        "core_ops": arrays.select(every | {"op": op}, by_core),
    }
    return catalog(ops), {name: as_views(SUMMARY[name], table) for name, table in tables.items()}


def op_names(plane: Plane, rows: Array) -> Values:
    """Each op's display name, or else the name with which its HLO text starts."""
    shown = plane.metadata["display_name"].take(rows)
    unnamed = np.flatnonzero(shown.sizes() == 0)
    if not len(unnamed):
        return shown
    texts = plane.metadata["name"].take(rows[unnamed]).strings()
    names = [match[1] if (match := _NAMED.match(text)) else text for text in texts]
    place = np.arange(len(rows))
    place[unnamed] = len(rows) + np.arange(len(unnamed))
    return Values.concat([shown, Values.of_text(names)]).take(place)


def _sorted_codes(values: Values) -> tuple[Values, Array]:
    """The distinct texts in order, and each row's place among them."""
    dictionary = Dictionary()
    codes, names = dictionary.encode(values.texts), dictionary.texts.to_list()
    order = np.array(sorted(range(len(names)), key=names.__getitem__), np.int64)
    distinct = Values(np.full(len(order), MISSING), dictionary.texts.take(order).packed())
    return distinct, np.argsort(order)[codes]


def _stat(planes: Mapping[int, Plane], ops: Columns, stat: str) -> Values:
    """A stat of each op, from the core that it was first seen on."""
    by_core = arrays.groups(ops["core"])
    back = np.argsort(np.concatenate(list(by_core.values())))
    parts = []
    for core, own in by_core.items():
        plane = planes[core]
        held = plane.metadata if stat in plane.metadata else plane.metadata_stats([stat])
        parts.append(held[stat].take(ops["row"][own]))
    return Values.concat(parts).take(back)
