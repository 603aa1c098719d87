"""`result.plot`: each method returns a Figure, and draws on `ax` if given one."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from megascale._common import arrays
from megascale.analysis.dcn import detail
from megascale.analysis.evidence import Evidence
from megascale.analysis.replay.sampling import step_occurrences
from megascale.report.plots import canvas, collectives, hosts
from megascale.report.views.profile import collective_rows

NAMES = ("steps", "stall", "bandwidth", "slack", "heatmap", "pairs", "throughput", "timeline")
_MOST_COLLECTIVES = 20
_STEPS_OF_THROUGHPUT, _BINS = 2, 400


class Plots:
    def __init__(self, evidence: Evidence, document: dict[str, Any]):
        self._evidence, self._job = evidence, evidence.job
        self._rows, self._capture = collective_rows(document), document["capture"]

    def stall(self, ax: Axes | None = None) -> Figure:
        """Collectives ranked by aggregated stall."""
        return collectives.stall(self._rows, ax)

    def bandwidth(self, ax: Axes | None = None) -> Figure:
        """Required bandwidth x cores, against the link."""
        return collectives.bandwidth(self._rows, self._capture, ax)

    def slack(self, ax: Axes | None = None) -> Figure:
        """Slack against stall."""
        return collectives.slack(self._rows, ax)

    def steps(self, ax: Axes | None = None) -> Figure:
        """The step's five parts on each host."""
        return hosts.steps(detail.hosts_table(self._evidence).to_pylist(), ax)

    def heatmap(self, ax: Axes | None = None) -> Figure:
        """Stall by host, for the collectives that stall most."""
        labels = self._labels()
        values = detail.stall_by_host_ms(self._job)[:, list(labels)]
        return hosts.heatmap(values, self._job.names, list(labels.values()), ax)

    def pairs(self, ax: Axes | None = None) -> Figure:
        """Achieved throughput for each pair of hosts."""
        return hosts.pairs(self._evidence.network.pairs(), self._job.names, ax)

    def throughput(self, ax: Axes | None = None) -> Figure:
        """Two steps of the slowest, the middle and the fastest host, against the link."""
        network, clocks, series = self._evidence.network, self._evidence.clocks, {}
        ranked = [h for h in np.argsort(network.received_gbps).tolist() if len(network.devices[h])]
        if ranked and (span := detail.shared_span_ps(self._evidence, _STEPS_OF_THROUGHPUT)):
            edges = np.linspace(*span, _BINS + 1)
            for host in dict.fromkeys([ranked[0], ranked[len(ranked) // 2], ranked[-1]]):
                own, table = edges - clocks.shift_ps(host), network.received[host]
                # Outside a host's capture its rate is unknown, not 0.
                seen = (own[1:] > table["start_ps"][0]) & (own[:-1] < table["end_ps"].max())
                gbps = np.where(seen, network.over_time(host, own)["received_gbps"], np.nan)
                series[self._job.names[host]] = ((edges[1:] + edges[:-1]) / 2e9, gbps)
        return hosts.throughput(series, self._job.link.gbps, ax)

    def timeline(self, ax: Axes | None = None) -> Figure:
        """One typical step of the core that others wait for."""
        model = self._evidence.replayer.model
        if not model:
            return hosts.timeline({}, "One step", 0, ax)
        core = model.recording.cores[0]
        steps = self._job.detailed_steps(*core)
        middle = int(np.argsort(steps["step_ps"])[len(steps["step_ps"]) // 2])
        found = step_occurrences(self._job.core_occurrences(*core), steps, middle)
        times = np.stack([found[name] for name in ("start_ps", "wait_ps", "end_ps")], axis=1)
        times = (times - steps["start_ps"][middle]) / 1e9
        labels, by_code = self._labels(), arrays.groups(found["collective"])
        codes = sorted(labels.keys() & by_code.keys(), key=lambda code: by_code[code][0])
        lanes = {labels[code]: times[by_code[code]] for code in codes}
        title = f"One step of {self._job.names[core[0]]} TPU:{core[1]}"
        return hosts.timeline(lanes, title, steps["step_ps"][middle] / 1e9, ax)

    def _labels(self) -> dict[int, str]:
        code = {collective.key: i for i, collective in enumerate(self._job.collectives)}
        top = self._rows[:_MOST_COLLECTIVES]
        return {code[row["module"], row["program_id"], row["name"]]: row["label"] for row in top}


def as_png(plots: Plots) -> dict[str, bytes]:
    return {name: canvas.png(getattr(plots, name)()) for name in NAMES}
