"""Compare achieved FLOP and HBM rates with the chip's peaks."""

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from megascale._common import arrays
from megascale._common.arrays import Array, Columns
from megascale._common.means import ratio
from megascale.analysis.job import Job
from megascale.model.hardware import Chip, find_chip
from megascale.model.results.hardware import Utilization

_BOUNDS = arrays.objects(("compute", "hbm", None))
CLOCK_MARGIN = 1.05  # a chip's clock may run a little above the one that its peak assumes


class Peaks(Struct, frozen=True):
    """One traced core's peak rates. They are NaN, and `source` is None, if the chip is unknown."""

    tflop_per_s: float = np.nan
    hbm_gb_per_s: float = np.nan
    source: str | None = None


def job_chip(job: Job) -> Chip | None:
    megacore = next((h.has_megacore for h in job.hosts if h.has_megacore is not None), None)
    return find_chip(job.link.chip, megacore)


def type_speedups(job: Job) -> dict[str, float]:
    """How many times faster than bf16 the chip multiplies each input type."""
    chip = job_chip(job)
    rates = chip.flops_per_s if chip else {}
    return {dtype: rate / rates["bf16"] for dtype, rate in rates.items()}


def find_peaks(job: Job, best_matmul_tflop_per_s: float) -> Peaks:
    """The peaks that the capture states, or else those in hardware.toml."""
    known = Peaks()
    if chip := job_chip(job):
        known = Peaks(chip.flops_per_s["bf16"] / 1e12, chip.hbm_bytes_per_s / 1e9, "hardware.toml")
    host = next((host for host in job.hosts if host.peak_flops_per_s), None)
    if not host or not host.peak_flops_per_s:
        return known
    hbm = host.peak_hbm_bytes_per_s / 1e9 if host.peak_hbm_bytes_per_s else known.hbm_gb_per_s
    stated = Peaks(host.peak_flops_per_s / 1e12, hbm, "capture")
    # A megacore chip states the peaks of one TensorCore. A matmul that beats them was costed for
    # both TensorCores, and then so were the other ops.
    if host.has_megacore and best_matmul_tflop_per_s > stated.tflop_per_s * CLOCK_MARGIN:
        return replace(stated, tflop_per_s=2 * stated.tflop_per_s, hbm_gb_per_s=2 * hbm)
    return stated


def rates(flops: Array, speedup: Array, hbm_bytes: Array, time_ms: Array, peaks: Peaks) -> Columns:
    """The roofline's columns. NaN is unknown. `speedup` raises the peak for a narrow type."""
    tflop_per_s, hbm_gb_per_s = ratio(flops, time_ms) / 1e9, ratio(hbm_bytes, time_ms) / 1e6
    shares = np.stack(
        [tflop_per_s / speedup / peaks.tflop_per_s, hbm_gb_per_s / peaks.hbm_gb_per_s]
    )
    larger = shares.max(axis=0)
    return {
        "tflop_per_s": tflop_per_s,
        "hbm_gb_per_s": hbm_gb_per_s,
        "flops_utilization": shares[0],
        "hbm_utilization": shares[1],
        "roofline_share": larger,
        "bound_by": _BOUNDS[np.where(larger > 0, shares.argmax(axis=0), -1)],
    }


def utilization(ops: Columns, step_ms: float, peaks: Peaks) -> Utilization:
    """The whole step's rates against the peaks.

    `ops` has `per_step`, `per_step_ms`, `flops`, `speedup`, `hbm_bytes`, and the masks `is_compute`
    and `lacks_cost`.
    """
    compute_ms = ops["per_step_ms"][ops["is_compute"]].sum()
    unknown_ms = ops["per_step_ms"][ops["lacks_cost"]].sum()
    costed = ops["is_compute"] & (ops["per_step"] > 0)
    flops, hbm_bytes = (
        np.nansum(ops[cost] * ops["per_step"]) if np.isfinite(ops[cost][costed]).any() else np.nan
        for cost in ("flops", "hbm_bytes")
    )
    speedup = flops / (np.nansum(ops["flops"] / ops["speedup"] * ops["per_step"]) or 1) or 1
    found = rates(
        np.array([flops]), np.array([speedup]), np.array([hbm_bytes]), np.array([step_ms]), peaks
    )
    # Name the bound only if it leads by more than the ops of unknown cost could make up.
    lead = abs(found["flops_utilization"][0] - found["hbm_utilization"][0])
    return Utilization(
        peak_tflop_per_s=_known(peaks.tflop_per_s),
        peak_hbm_gb_per_s=_known(peaks.hbm_gb_per_s),
        peak_source=peaks.source,
        flops_per_step=_known(flops),
        hbm_bytes_per_step=_known(hbm_bytes),
        tflop_per_s=_known(found["tflop_per_s"][0]),
        hbm_gb_per_s=_known(found["hbm_gb_per_s"][0]),
        flops_utilization=_known(found["flops_utilization"][0]),
        hbm_utilization=_known(found["hbm_utilization"][0]),
        bound_by=found["bound_by"][0] if lead * step_ms > unknown_ms else None,
        unknown_cost_share=float(unknown_ms / compute_ms) if compute_ms else 0.0,
    )


def _known(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None
