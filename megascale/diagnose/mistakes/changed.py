"""The mistakes that a new dump has and its base does not."""

from operator import itemgetter

from msgspec.structs import replace

from megascale._common.units import ms, size
from megascale.diagnose.findings.finding import finding
from megascale.diagnose.mistakes import alone
from megascale.diagnose.mistakes.compiled_step import (
    CompiledStep,
    Row,
    bytes_by,
    names,
    sent,
    where,
)
from megascale.diagnose.mistakes.widths import widened
from megascale.diagnose.mistakes.workload_growth import workload_growth
from megascale.model.results.findings import Finding

# A new counter or metric adds a few padded scalars, which is a large share of next to nothing.
LEAST_RISE_BYTES = 16 << 10


def mistakes_since(base: CompiledStep, new: CompiledStep, threshold: float) -> list[Finding]:
    """`threshold` is the share by which a figure may rise. A larger workload is no mistake."""
    change = _Change(base, new, threshold)
    found = [
        change.weights_over_dcn(),
        change.repeated_reduction(),
        change.wider_dtype(),
        change.more_hbm(),
        change.more_ici_bytes(),
    ]
    return [each for each in found if each]


class _Change:
    def __init__(self, base: CompiledStep, new: CompiledStep, threshold: float):
        self.base, self.new, self.threshold = base, new, threshold
        self.least_dcn_bytes = max(threshold * sent(base.dcn), LEAST_RISE_BYTES)
        self.growth = workload_growth(base, new)

    def weights_over_dcn(self) -> Finding | None:
        old, now = (sent(alone.weights_rows(side)) for side in (self.base, self.new))
        state_before, state = (
            s.footprint and s.footprint.state_bytes for s in (self.base, self.new)
        )
        # Shards as large as those that fitted inside a slice still fit there.
        fits_a_slice = bool(not old and state and state == state_before)
        found = alone.weights_over_dcn(self.new, self.least_dcn_bytes, fits_a_slice)
        return self._if_worse(found, old, now)

    def repeated_reduction(self) -> Finding | None:
        old, now = (alone.repeated_bytes(side) for side in (self.base, self.new))
        return self._if_worse(alone.repeated_reduction(self.new, self.least_dcn_bytes), old, now)

    def _if_worse(self, found: Finding | None, old: float, now: float) -> Finding | None:
        """Keep a finding only if its mistake grew since the base.

        `old` and `now` are the DCN bytes that the mistake accounts for on each side.
        """
        if not found:
            return None
        before, after = sent(self.base.dcn), sent(self.new.dcn)
        if self.base.footprint:
            has_risen = after - before >= self.least_dcn_bytes
            # More layers or slices raise all bytes alike, so weigh these against the rest.
            has_spread = now * (before - old) > (1 + self.threshold) * old * (after - now)
            is_worse = has_risen and (has_spread or not old)
            said = f"In the base this took {size(old)}." if old else "The base has none of this."
        else:
            rise = sum(row["bytes_per_step"] or 0 for row in self.new.dcn) - before
            is_worse = rise >= self.least_dcn_bytes
            said = "The baseline is too old to say whether it had some of this already."
        if not is_worse:
            return None
        # The mistake also changes the collectives around it, so its cost is the whole rise.
        cost_ms = self._rise_ms("dcn_stall_ms")
        if cost_ms is None:
            cost_ms = found.cost_ms
        else:
            said += f" In all, the estimated wait on DCN rose by {ms(cost_ms)}."
        return replace(found, evidence=f"{found.evidence} {said}", cost_ms=cost_ms)

    def _rise_ms(self, part: str) -> float | None:
        old, now = self.base.part_ms(part), self.new.part_ms(part)
        return None if old is None or now is None else max(now - old, 0)

    def wider_dtype(self) -> Finding | None:
        sentences: list[str] = []
        collectives: list[str] = []
        costs = []
        for network, part, old, now in (
            ("over DCN", "dcn_stall_ms", self.base.dcn, self.new.dcn),
            ("over ICI", "ici_ms", self.base.ici, self.new.ici),
        ):
            wider = widened(old, now)
            if wider and wider.added_bytes > max(self.threshold * sent(old), LEAST_RISE_BYTES):
                sentences.append(
                    f"Data that was sent {network} as {wider.was} is now sent as {wider.now},"
                    f" which adds {size(wider.added_bytes)} a step to the base's"
                    f" {size(sent(old))}.{'' if sentences else where(wider.rows)}"
                )
                collectives = collectives or names(wider.rows)
                costs.append(self._rise_ms(part))
        if not sentences:
            return None
        cost_ms = None if None in costs else sum(filter(None, costs))
        return finding("wider_dtype", cost_ms, " ".join(sentences), collectives=collectives)

    def _is_beyond(self, old: float, now: float, growth: float) -> bool:
        """Whether bytes rose by more than the threshold, on top of an expected `growth`."""
        return now - old * growth > max(self.threshold * old, LEAST_RISE_BYTES)

    def more_hbm(self) -> Finding | None:
        old, now = self.base.step.hbm_bytes, self.new.step.hbm_bytes
        before, after = self.base.footprint, self.new.footprint
        if old is None or now is None or not before or not after:
            return None
        capacity = self.new.step.hbm_capacity_bytes
        stops_fitting = capacity and old <= capacity < now
        if not stops_fitting and not self._is_beyond(old, now, 1):
            return None
        said = (
            f"The step needs {alone.hbm_against_capacity(now, capacity)}. That is {size(now - old)}"
            " more than the base."
        )

        def accounts_for_much(was: float, is_now: float) -> bool:
            return is_now - was * self.growth.explained_state > (now - old) / 4

        if accounts_for_much(before.gathered_bytes, after.gathered_bytes):
            variant, why = "gathered", alone.gathered_sentence(after)
        elif accounts_for_much(before.state_bytes, after.state_bytes):
            variant = "state"
            why = (
                f"Each device holds {size(after.state_bytes)} of weights and optimizer state, up"
                f" from {size(before.state_bytes)}. They are probably sharded less, or kept"
                " in a wider type."
            )
            state = [row for row in self._new_buffers() if row["holds"] == "state"]
            why += f" {alone.buffers_sentence('The largest of them', state)}"
        elif stops_fitting or self._is_beyond(old, now, self.growth.explained):
            variant, why = (
                None,
                alone.buffers_sentence("The largest new buffers", self._new_buffers()),
            )
        else:
            return None
        return finding("more_hbm", None, f"{said} {why}".strip(), variant=variant)

    def _new_buffers(self) -> list[Row]:
        counts = {row["shape"]: row["count"] or 1 for row in self.base.buffers}
        return [r for r in self.new.buffers if (r["count"] or 1) > counts.get(r["shape"], 0)]

    def more_ici_bytes(self) -> Finding | None:
        old, now = self.base.step.ici_bytes, self.new.step.ici_bytes
        if old is None or now is None or not self._is_beyond(old, now, self._ici_growth()):
            return None
        before, after = (bytes_by(side.ici, itemgetter("kind")) for side in (self.base, self.new))
        kind = max(after, key=lambda kind: after[kind] - before[kind], default=None)
        said = f"A device sends {size(now)} inside its slice in a step, up from {size(old)}."
        rows = self._new_ici([row for row in self.new.ici if row["kind"] == kind])
        if kind:
            said += (
                f" The largest rise is in {kind}, from {size(before[kind])} to"
                f" {size(after[kind])}.{where(rows)}"
            )
        wider, variant = widened(self.base.ici, self.new.ici), None
        if wider and wider.added_bytes > (now - old) / 2:
            variant = "wider"
        elif self._runs_more_often():
            variant = "more_often"
            said += " The same collectives run more often than in the base."
        cost_ms = self._rise_ms("ici_ms")
        return finding("more_ici_bytes", cost_ms, said, collectives=names(rows), variant=variant)

    def _ici_growth(self) -> float:
        """The factor by which ICI bytes may grow with no mistake.

        Besides the workload, a larger slice adds some: each of n devices sends (n - 1) / n.
        """
        old, now = self.base.slice_devices, self.new.slice_devices
        if not old or not now or not 1 < old < now:
            return self.growth.explained
        return self.growth.explained * (1 - 1 / now) / (1 - 1 / old)

    def _new_ici(self, rows: list[Row]) -> list[Row]:
        """Those of a shape that the base doesn't send, or all of them if there are none."""
        known = {(row["kind"], row["shape"]) for row in self.base.ici}
        added = [row for row in rows if (row["kind"], row["shape"]) not in known]
        return added if sent(added) > sent(rows) / 10 else rows

    def _runs_more_often(self) -> bool:
        """Whether most of the rise is in collectives of a kind and size that the base has too."""
        known = {(row["kind"], row.get("wire_bytes")) for row in self.base.ici}
        alike = sent(row for row in self.new.ici if (row["kind"], row.get("wire_bytes")) in known)
        return alike > (sent(self.base.ici) + sent(self.new.ici)) / 2
