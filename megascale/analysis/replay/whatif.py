"""Predict the step under a change: play the record with it and without it, and compare."""

from collections.abc import Sequence
from functools import cached_property

from msgspec import Struct, field
from msgspec.structs import replace

from megascale.analysis.dcn.network import Network
from megascale.analysis.dcn.slow_hosts import SlowLinks
from megascale.analysis.hosts.clocks import Clocks
from megascale.analysis.hosts.stragglers import Straggler
from megascale.analysis.job import Job
from megascale.analysis.replay import changes, run, sampling
from megascale.analysis.replay.changes import Change as Change
from megascale.analysis.replay.recording import Recording, record_sample
from megascale.analysis.steps.parts import Core

_ROUGH = 0.05  # a play that misses the job's step by more than this is of unusual steps


class Replayer(Struct, dict=True):
    job: Job
    network: Network
    clocks: Clocks
    links: SlowLinks
    stragglers: Sequence[Straggler]
    _played: dict[str, float] = field(default_factory=dict)

    @cached_property
    def recording(self) -> Recording | None:
        """None when the capture has no whole step."""
        suspects = {found.host for found in self.stragglers}
        suspects |= {host for link in self.links.suspects for host in link.hosts}
        sample = sampling.choose(self.job, self.clocks, suspects)
        return record_sample(self.network, self.links, sample) if sample else None

    @property
    def send_order(self) -> list[int]:
        """The collectives, in the order in which a step sends them."""
        if not self.recording:
            return []
        return list(dict.fromkeys(self.recording.record.exchanges.collective.tolist()))

    @property
    def lead_core(self) -> Core | None:
        """The core that the others wait for. None if no step holds a DCN collective."""
        if not self.recording or not self.send_order:
            return None
        return int(self.recording.record.hosts[0]), int(self.recording.record.cores[0])

    @property
    def gbps(self) -> float | None:
        """The rate of a usual link: as hosts recorded it, or else as the stalls show it."""
        return self.recording.gbps if self.recording else None

    def step_ms(self, change: Change) -> float | None:
        if not self.job.step or not self.recording:
            return None
        # Two plays share the errors of the network's model. A play with no network has none.
        after_ms = self._play_ms(self.recording, replace(change, perfect_overlap=False))
        before_ms = self.recording.step_ps / 1e9
        if not change.no_dcn:
            before_ms = self._play_ms(self.recording, Change())
        factor = after_ms / before_ms
        if change.perfect_overlap:  # which is never worse than the schedule that ran
            overlapped_ps = run.overlapped_step_ps(changes.changed(self.recording.record, change))
            factor = min(factor, overlapped_ps / self.recording.step_ps)
        return self.job.step.step_ms * factor

    def gain_ms(self, change: Change) -> float | None:
        predicted = self.step_ms(change)
        if predicted is None or not self.job.step:
            return None
        return max(self.job.step.step_ms - predicted, 0)

    @property
    def misfit(self) -> float | None:
        """How far the unchanged play is from the job's step, as a share of it."""
        if not self.recording or not self.job.step:
            return None
        return abs(self._play_ms(self.recording, Change()) / self.job.step.step_ms - 1)

    @property
    def is_rough(self) -> bool:
        return (self.misfit or 0) > _ROUGH

    def _play_ms(self, recording: Recording, change: Change) -> float:
        key = repr(replace(change, bandwidth=float(change.bandwidth)))
        if key not in self._played:
            record = changes.changed(recording.record, change)
            self._played[key] = run.step_ps(record, not change.no_dcn) / 1e9
        return self._played[key]
