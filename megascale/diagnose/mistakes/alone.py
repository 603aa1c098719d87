"""The mistakes that one dump shows by itself, with no base to compare it to."""

from collections.abc import Callable

from megascale._common.units import listing, percent, size, times
from megascale.diagnose.findings.finding import Finding, finding
from megascale.diagnose.mistakes.compiled_step import (
    CompiledStep,
    Row,
    commonest,
    cost_sentence,
    dtype,
    names,
    sent,
    time_a_step,
    where,
    width_bytes,
)
from megascale.model.results.dump import EstimatedStep, Footprint

_LEAST_BYTES = 1 << 20  # a step: nobody would change a program to save less
# With no base, name only what takes this share of the step's DCN bytes or of its HBM.
_LEAST_SHARE = 0.2
_LEAST_WEIGHTS_SHARE = 0.05  # lower, since such weights also add to their gradients' bytes
_USUAL_WIDTH_BYTES = 2  # bfloat16


def mistakes_alone(step: CompiledStep) -> list[Finding]:
    least_bytes = max(_LEAST_SHARE * sent(step.dcn), _LEAST_BYTES)
    found = [
        weights_over_dcn(step, max(_LEAST_WEIGHTS_SHARE * sent(step.dcn), _LEAST_BYTES)),
        repeated_reduction(step, least_bytes),
        _wide_reductions(step, least_bytes),
        _memory(step),
    ]
    return [each for each in found if each]


def weights_rows(step: CompiledStep) -> list[Row]:
    return [row for row in step.dcn if row.get("weights")]


def repeated_bytes(step: CompiledStep) -> float:
    """The bytes that reducing each sum only once would save."""
    return sum(row["sent"] * _repeated_share(row) for row in step.dcn)


def _repeated_share(row: Row) -> float:
    return 1 - 1 / (row.get("repeats") or 1)


def weights_over_dcn(
    step: CompiledStep, least_bytes: float, fits_a_slice: bool = False
) -> Finding | None:
    """Report weights that each step fetches from other slices.

    `fits_a_slice` says that shards of this size are known to fit inside one slice.
    """
    rows = weights_rows(step)
    if not rows or sent(rows) < least_bytes:
        return None
    shards = commonest(rows, lambda row: row.get("weight_shards"))
    said = (
        "Weights are sharded across slices, so each step fetches them over DCN:"
        f" {_part(rows, step)}"
        f" The largest is {commonest(rows, lambda row: row['weights'])}.{where(rows)}"
    )
    if fits_a_slice or (shards and shards <= (step.slice_devices or 0)):
        variant = "mesh_order"
        advice = (
            " This saves no HBM, because one slice has a device for every shard. The axes of the"
            " mesh may be in the wrong order."
        )
    else:
        variant, advice = None, _price_of_a_copy_in_each_slice(step, shards)
    return _on_the_link("weights_over_dcn", said, rows, advice=advice, variant=variant)


def _price_of_a_copy_in_each_slice(step: CompiledStep, shards: int | None) -> str:
    said = " This can be deliberate, because it saves HBM."
    hbm, capacity = step.step.hbm_bytes, step.step.hbm_capacity_bytes
    if not shards or not step.slice_devices or not step.footprint or not step.footprint.state_bytes:
        return said
    more = step.footprint.state_bytes * (shards / step.slice_devices - 1)
    said += f" A copy in each slice would take about {size(more)} more on each device"
    if not hbm or not capacity:
        return f"{said}."
    return f"{said}, and {size(max(capacity - hbm, 0))} is free."


def repeated_reduction(step: CompiledStep, least_bytes: float) -> Finding | None:
    rows = [row for row in step.dcn if _repeated_share(row)]
    if not rows or repeated_bytes(step) < least_bytes:
        return None
    repeats = commonest(rows, lambda row: row["repeats"])
    said = (
        f"The same gradients are reduced across slices {times(repeats)} times a step, and the"
        " results are only added up. Gradient accumulation does this for each microbatch. Adding"
        f" first and reducing once would save {_part(rows, step, _repeated_share)}{where(rows)}"
    )
    return _on_the_link("repeated_reduction", said, rows, _repeated_share)


def _wide_reductions(step: CompiledStep, least_bytes: float) -> Finding | None:
    # A reduction that runs less than once a step, such as DiLoCo's, is wide on purpose.
    rows = [
        row
        for row in step.dcn
        if row.get("repeats") and row["per_step"] >= 1 and dtype(row) in ("f32", "f64")
    ]

    def saved(row: Row) -> float:
        return 1 - _USUAL_WIDTH_BYTES / width_bytes(row)

    if not rows or sum(row["sent"] * saved(row) for row in rows) < least_bytes:
        return None
    said = (
        f"Reductions cross slices in {commonest(rows, dtype)}. Sending bf16 would save"
        f" {_part(rows, step, saved)}{where(rows)}"
    )
    return _on_the_link("wider_dtype", said, rows, saved)


def _part(rows: list[Row], step: CompiledStep, share: Callable[[Row], float] = lambda _: 1) -> str:
    amount = sum(row["sent"] * share(row) for row in rows)
    return f"{size(amount)} of the {size(sent(step.dcn))} that the busiest device sends."


def _on_the_link(
    kind: str,
    said: str,
    rows: list[Row],
    share: Callable[[Row], float] = lambda _: 1,
    advice: str = "",
    variant: str | None = None,
) -> Finding:
    """Make a finding whose cost is these collectives' wait for DCN.

    `share` is how much of a collective's bytes the mistake accounts for.
    """
    wait_ms = time_a_step(rows, "stall_ms", share)
    said += cost_sentence(time_a_step(rows, "transfer_ms", share), wait_ms) + advice
    return finding(kind, wait_ms, said, collectives=names(rows), variant=variant)


def _memory(step: CompiledStep) -> Finding | None:
    hbm, capacity = step.step.hbm_bytes, step.step.hbm_capacity_bytes
    if not hbm:
        return _memory_in_scenario(step.step)
    said = f"The step needs {hbm_against_capacity(hbm, capacity)}."
    if step.footprint and step.footprint.gathered_bytes >= max(_LEAST_SHARE * hbm, _LEAST_BYTES):
        return finding(
            "more_hbm", None, f"{said} {gathered_sentence(step.footprint)}", variant="gathered"
        )
    if capacity and hbm > capacity:
        return finding(
            "more_hbm",
            None,
            f"{said} {buffers_sentence('The largest buffers', step.buffers)}".strip(),
        )
    return None


def _memory_in_scenario(step: EstimatedStep) -> Finding | None:
    low, high, capacity = step.hbm_low_bytes, step.hbm_high_bytes, step.hbm_capacity_bytes
    if not (low and high and capacity) or step.fits_hbm:
        return None
    said = (
        f"With these options the step needs an estimated {size(low)} to {size(high)} of HBM, and"
        f" {'may' if step.fits_hbm is None else 'does'} not fit in a device's {size(capacity)}."
        " The compiler can recompute more to fit, which takes longer. Compile it so to be sure."
    )
    return finding("more_hbm", None, said)


def hbm_against_capacity(hbm: float, capacity: float | None) -> str:
    if not capacity:
        return f"{size(hbm)} of HBM"
    if hbm > capacity:
        return f"{size(hbm)} of HBM, which does not fit in a device's {size(capacity)}"
    return f"{size(hbm)} of HBM, {percent(hbm / capacity)} of a device's {size(capacity)}"


def gathered_sentence(footprint: Footprint) -> str:
    line = f" at {footprint.gathered_source}" if footprint.gathered_source else ""
    return (
        f"The weights of all layers are gathered before the loop over layers{line}, so each device"
        f" holds {size(footprint.gathered_bytes)} of them at once:"
        f" {listing(footprint.gathered_weights)}."
    )


def buffers_sentence(subject: str, buffers: list[Row]) -> str:
    described = []
    for row in buffers[:3]:
        origin = row["argument"] or row["source"]
        facts = f"{size(row['bytes'])}, from {origin}" if origin else size(row["bytes"])
        described.append(f"{row['shape']} ({facts})")
    return f"{subject}: {listing(described)}." if described else ""
