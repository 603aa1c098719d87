"""The verdict and findings of an estimate, by a capture's rules where those apply."""

from collections.abc import Iterator
from functools import cached_property

import pyarrow as pa
from msgspec.structs import replace

from megascale._common.text import count
from megascale._common.units import listing, ms, number, percent, size
from megascale.analysis.estimate.dump import DumpEstimate
from megascale.analysis.estimate.hbm import HbmNeed
from megascale.diagnose import flags, link_rules
from megascale.diagnose.advice import without_more_memory
from megascale.diagnose.findings.finding import finding
from megascale.diagnose.link_rules import CollectiveFacts, LinkFacts
from megascale.diagnose.thresholds import MATERIAL, NOTABLE
from megascale.model.results.base import Row
from megascale.model.results.dump import EstimatedBottleneck, EstimatedParts, EstimatedStep
from megascale.model.results.findings import Finding, Verdict

_UNTESTED = ("straggler", "slow_link")  # They depend on the machines that the job gets.
_MEMORY_BOUND_SHARE = 0.25  # of the step. A well tuned transformer spends 5 to 15% on such ops.
_USEFUL_RAISE = 1.25  # of the batch. If even that may not fit, a larger batch is no remedy.
_FAR_SLOWER = 2  # times an op's estimate
_PARTS = {
    "compute": "compute",
    "ici": "waiting on in-slice (ICI) collectives",
    "dcn_stall": "waiting on DCN",
    "host_transfer": "waiting on copies to and from the host",
}


class EstimateDiagnosis:
    def __init__(self, estimate: DumpEstimate, step: EstimatedStep, hbm: HbmNeed):
        self._estimate, self._step, self._hbm = estimate, step, hbm

    @cached_property
    def least_batch(self) -> float | None:
        planning = self._estimate.main.planning
        return planning.least_batch(MATERIAL) if planning else None

    @property
    def _is_as_captured(self) -> bool:
        """Whether a capture measured this very job, so that its times beat the estimate."""
        main = self._estimate.main
        return bool(main.measured and main.site.is_own_chip and not self._step.from_measured)

    @property
    def verdict(self) -> Verdict:
        kind, message, untested = self._ruling()
        need = self._hbm.at(self._step.batch)
        if need and need.may_not_fit:
            message += f" But the step {'may' if need.fits is None else 'does'} not fit in HBM."
            if kind == "healthy":
                kind, untested = "undetermined", ["healthy"]
        return Verdict(kind, [], self.usable(message), [*_UNTESTED, *untested], True)

    def _ruling(self) -> link_rules.Ruling:
        main, undecided = self._estimate.main, list(link_rules.LINK_VERDICTS)
        if not main.planning or not main.planning.step_ms:
            if self._step.dcn_bytes == 0 and not self._estimate.module.is_fragment:
                return link_rules.Ruling("no_dcn", "No collective crosses slices.", [])
            reason = "This dump alone does not give an estimated step. Its problems say why."
            return link_rules.Ruling("undetermined", reason, undecided)
        step = main.planning.expected
        said = link_rules.opening(
            f"{'Captured' if self._is_as_captured else 'Estimated'} step {ms(step.step_ms)}",
            step.parts["dcn_stall_ms"] / step.step_ms,
        )
        if not self._step.dcn_bytes:
            return link_rules.Ruling("no_dcn", f"{said} No collective crosses slices.", [])
        if step.slices_ms >= NOTABLE * step.step_ms:
            said += f" Of that, {ms(step.slices_ms)} is what large jobs lose to having more slices."
        kind, reason, untested = link_rules.judge_link(self._link_facts)
        if kind != "healthy" and self._estimate.assumes_all_reduce:
            reason = "That is with no overlap, since a one-slice dump has no DCN schedule."
            return link_rules.Ruling("undetermined", f"{said} {reason}", undecided)
        if kind != "healthy":
            reason += f" {self._batch_sentence()}"
        return link_rules.Ruling(kind, f"{said} {reason}", untested)

    def _batch_sentence(self) -> str:
        if not self.least_batch:
            return "A larger batch would not hide them."
        need = self._hbm.at(self.least_batch)
        said = f"{number(self.least_batch)} times the compiled batch would hide them"
        if need and need.may_not_fit:
            return f"{said}, but {'may' if need.fits is None else 'does'} not fit in HBM."
        return f"{said}."

    @cached_property
    def _link_facts(self) -> LinkFacts:
        main, timing = self._estimate.main, self._estimate.main.planning
        assert timing  # The step has a time.
        wire_ms, in_flight_ms = (
            float(seconds(main.scenario) @ main.load.per_step) * 1e3
            for seconds in (timing.model.line_seconds, timing.model.dcn_seconds)
        )
        line_gbps = main.site.link.gbps
        return LinkFacts(
            step_ms=timing.expected.step_ms,
            stall_ms=timing.expected.link_stall_ms,
            wire_ms=wire_ms,
            in_flight_ms=in_flight_ms,
            line_gbps=line_gbps,
            achieved_gbps=line_gbps * wire_ms / in_flight_ms if line_gbps and wire_ms else None,
            rate_basis="an estimated ",
        )

    @cached_property
    def _has_room(self) -> bool:
        """Whether a larger batch would fit in HBM, as far as the dump tells."""
        need = self._hbm.at(self._step.batch * _USEFUL_RAISE)
        return not (need and need.may_not_fit)

    def usable(self, advice: str) -> str:
        """The advice, less flags that are set already and anything that won't fit in HBM."""
        advice = flags.without_set(advice, self._estimate.flags)
        return advice if self._has_room else without_more_memory(advice)

    @property
    def bottleneck(self) -> EstimatedBottleneck | None:
        step_ms, parts = self._step.step_ms, self._step.parts
        if not step_ms or not parts:
            return None
        part = max(_PARTS, key=lambda name: getattr(parts, f"{name}_ms"))
        share = getattr(parts, f"{part}_ms") / step_ms
        message = f"The largest part of the estimated step is {_PARTS[part]}, at {percent(share)}."
        return EstimatedBottleneck(part, share, message)

    @property
    def findings(self) -> list[Finding]:
        """The costliest first."""
        step_ms, parts = self._step.step_ms, self._step.parts
        if not step_ms or not parts:
            return []
        if self._is_as_captured:  # For all else, `megascale analyze` has the measured findings.
            return list(self._slow_ops(self._step.measured_ms or 0))
        estimated = [*self._dcn_findings(step_ms), *self._slice_findings(step_ms, parts)]
        found = [replace(each, evidence=f"Estimated: {each.evidence}") for each in estimated]
        return sorted(found, key=lambda each: -(each.cost_ms or 0))

    def _dcn_findings(self, step_ms: float) -> Iterator[Finding]:
        """Say why collectives wait: their slack is too short, or others fill the link."""
        rows = [row for row in self._estimate.main.collectives.to_pylist() if row["stall_ms"]]
        if self._estimate.assumes_all_reduce or not rows:
            return
        collectives = [
            CollectiveFacts(
                *(row["name"], row["transfer_type"], row["source"], row["slack_ms"] or 0),
                *(row["transfer_ms"], _total(row, "stall_ms")),
            )
            for row in rows
        ]
        yield from link_rules.small_slack(self._link_facts, collectives)
        queued = [row for row in rows if (row["slack_ms"] or 0) >= row["transfer_ms"]]
        queued.sort(key=lambda row: -_total(row, "stall_ms"))
        cost_ms = sum(_total(row, "stall_ms") for row in queued)
        if cost_ms >= NOTABLE * step_ms:
            worst = queued[0]
            evidence = (
                f"{count(len(queued), 'DCN collective')} will wait because others fill the link."
                f" The costliest, {_named(worst)}, needs the whole link for"
                f" {ms(worst['transfer_ms'])}, has {ms(worst['slack_ms'])} of slack, and waits"
                f" {ms(worst['stall_ms'])} each time."
            )
            names, variant = [row["name"] for row in queued], worst["transfer_type"]
            yield finding("combined_demand", cost_ms, evidence, collectives=names, variant=variant)

    def _slice_findings(self, step_ms: float, parts: EstimatedParts) -> Iterator[Finding]:
        rows = self._estimate.main.ici.to_pylist()
        if rows and parts.ici_ms >= MATERIAL * step_ms:
            blocking_ms = sum(_total(row, "exposed_ms") for row in rows if not row["slack_ms"])
            worst = max(rows, key=lambda row: _total(row, "exposed_ms"))
            evidence = (
                f"the core waits {ms(parts.ici_ms)} a step for in-slice collectives,"
                f" {percent(min(blocking_ms / parts.ici_ms, 1))} of it for ones with no slack. The"
                f" costliest is {_named(worst)}: {worst['kind']} of {size(worst['bytes'])}, for"
                f" {ms(_total(worst, 'exposed_ms'))} a step."
            )
            yield finding("exposed_ici", parts.ici_ms, evidence)
        ops = _rows(self._estimate.ops, "category", "total_ms")
        if parts.host_transfer_ms >= MATERIAL * step_ms:
            copies = [_named(r) for r in ops if r["category"] == "host copy" and r["total_ms"]]
            evidence = (
                f"the core waits {ms(parts.host_transfer_ms)} a step for copies to and from the"
                f" host's memory, most of all for {listing(copies[:2])}."
            )
            yield finding("host_transfers", parts.host_transfer_ms, evidence, variant="offload")
        moving = [row for row in ops if row["category"] in ("elementwise", "gather or scatter")]
        moving_ms = sum(row["total_ms"] or 0 for row in moving)
        if moving_ms >= _MEMORY_BOUND_SHARE * step_ms:
            evidence = (
                f"ops with no matmul take {percent(moving_ms / step_ms)} of the step, most"
                f" of all {listing([_named(row) for row in moving[:2]])}."
            )
            yield finding("memory_bound_ops", moving_ms, evidence)

    def _slow_ops(self, run_ms: float) -> Iterator[Finding]:
        """Ops that a capture shows to take far longer than their work should."""
        ops = _rows(self._estimate.ops, "category", "per_step", "time_ms", "measured_ms")
        slow = [
            row | {"excess_ms": row["measured_ms"] - row["time_ms"]}
            for row in ops
            if row["category"] != "unknown"
            and (row["measured_ms"] or 0) > _FAR_SLOWER * row["time_ms"]
        ]
        slow.sort(key=lambda row: -_total(row, "excess_ms"))
        cost_ms = sum(_total(row, "excess_ms") for row in slow)
        if slow and cost_ms >= MATERIAL * run_ms:
            evidence = (
                f"{count(len(slow), 'op')} took over {_FAR_SLOWER} times the estimate."
                f" The costliest, {_named(slow[0])}, took {ms(slow[0]['measured_ms'])} each time"
                f" against an estimated {ms(slow[0]['time_ms'])}."
            )
            yield finding("slower_than_estimated", cost_ms, evidence)


def _rows(ops: pa.Table, *columns: str) -> list[Row]:
    return ops.select(["name", "source", *columns]).to_pylist()


def _total(row: Row, column: str) -> float:
    return float((row[column] or 0) * (row["per_step"] or 0))


def _named(row: Row) -> str:
    return f"{row['name']} ({row['source']})" if row["source"] else str(row["name"])
