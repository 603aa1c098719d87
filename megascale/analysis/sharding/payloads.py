"""What each DCN collective of a step carries: weights, or sums that could be sent once."""

import math

import pyarrow as pa

from megascale.hlo.dcn import Rendezvous, dcn_collectives
from megascale.hlo.model import Module
from megascale.hlo.repeats import repeated_reductions
from megascale.hlo.weights import WeightTracer
from megascale.model.tables.schema import from_rows
from megascale.model.tables.sharding import PAYLOADS


def with_payloads(collectives: pa.Table, module: Module, tracer: WeightTracer) -> pa.Table:
    """Add the columns of `PAYLOADS`. They are null in the rows of other modules."""
    own = dcn_collectives(op for _, op in module.scheduled())
    reductions = {
        op.name: c.name for c in own if _is_reduction(c) for op in c.ops.get("recv-done", ())
    }
    repeats = repeated_reductions(module, reductions)
    program = module.name, None if module.program_id is None else str(module.program_id)
    rows = []
    for row in collectives.select(["module", "program_id", "name"]).to_pylist():
        payload = dict.fromkeys(PAYLOADS.names)
        if (row["module"], row["program_id"]) == program:
            payload["repeats"] = repeats.get(row["name"])
            if weights := tracer.sent_by(row["name"]):
                largest = max(weights, key=lambda argument: math.prod(argument.dimensions))
                payload |= {"weights": largest.name, "weight_shards": largest.shards}
        rows.append(payload)
    for field, column in zip(PAYLOADS, from_rows(PAYLOADS, rows).columns, strict=True):
        collectives = collectives.append_column(field, column)
    return collectives


def _is_reduction(collective: Rendezvous) -> bool:
    # With host reduction turned off, an all-reduce becomes other transfers that keep its name.
    named = collective.name.startswith(("all-reduce", "reduce-scatter"))
    return named or collective.transfer_type in ("ALL_REDUCE", "REDUCE_SCATTER")
