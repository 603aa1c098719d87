"""Classify a set of ops once, since every core of every host runs the same ones."""

import threading
from collections.abc import Sequence

import numpy as np

from megascale._common.arrays import Array
from megascale.model.collective import Program
from megascale.read.trace import Values
from megascale.summary.device.modules import Modules
from megascale.summary.device.op_kinds import OpKinds, classify

_STATS = ("name", "display_name", "hlo_category", "tf_op", "source")
_MOST_KEPT = 8
_known: dict[tuple, OpKinds] = {}
_lock = threading.Lock()


def classified(
    metadata: dict[str, Values],
    rows: Array,
    programs: Sequence[Program],
    modules: Modules,
    describing: bool,
) -> tuple[Array, OpKinds]:
    """`classify`, with a cache. Returns an order of `rows`, and the ops' kinds in that order.

    Each plane lists the same ops in an order of its own, so they are sorted to make the cache's
    key. The kinds are shared between cores, so don't change them.
    """
    texts = (metadata[stat].texts.take(rows).to_list() for stat in _STATS)
    ops = list(zip(((p.module, p.program_id or "") for p in programs), *texts, strict=True))
    order = sorted(range(len(ops)), key=ops.__getitem__)
    held = modules.held(programs)
    key = (describing, held, *(ops[index] for index in order))
    with _lock:
        kinds = _known.pop(key, None) or classify(
            metadata, rows[order], [programs[index] for index in order], modules, describing
        )
        if held is not None:
            _known[key] = kinds
        if len(_known) > _MOST_KEPT:
            del _known[next(iter(_known))]
    return np.array(order, np.int64), kinds
