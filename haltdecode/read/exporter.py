"""Read scrapes of dcgm-exporter, under its metric names from before and after version 4.9."""

import re

from haltdecode.model import clock
from haltdecode.model.readings import Lines, Origin, Readings, Sample
from haltdecode.read import signals
from haltdecode.read.thinning import thinned
from megascale._common.errors import InputError

_METRIC = re.compile(r"\s*((?:DCGM|dcgm)_\w+)\s*\{(.*)\}\s+(\S+)(?:\s+(\d{1,16}))?\s*$")
_LABEL = re.compile(r'\b(\w+)="((?:[^"\\]|\\.)*)"')
_LABEL_NAMES = {
    "uuid": "uuid",
    "pci_bus_id": "pci",
    "modelname": "model",
    "gpu": "gpu_index",
    "gpu_i_id": "mig_instance",
    "dcgm_fi_driver_version": "driver",
    "dcgm_fi_system_driver_version": "driver",
    "dcgm_fi_dev_vbios_version": "firmware",
}
# DCGM reports "no value" as a number just above one of these, or as nearly 2**63.
_BLANKS = (0x7FFFFFF0, 2**47)


def scrape(lines: Lines, origin: Origin, readings: Readings) -> None:
    """Add a sample for each GPU in each scrape. A series that comes again starts a new scrape."""
    known = {
        metric: (signal, scale)
        for signal, metrics in signals.exporter_metrics().items()
        for metric, scale in metrics.items()
    }
    samples: list[Sample] = []
    current: dict[tuple[str | None, ...], tuple[Sample, set[str]]] = {}
    unknown = None
    for number, text in lines:
        if not (line := _METRIC.match(text)):
            continue
        metric, label_text, printed, time_ms = line.groups()
        if metric not in known:
            unknown = unknown or metric
            continue
        signal, scale = known[metric]
        labels = {key.lower(): value for key, value in _LABEL.findall(label_text)}
        labels["hostname"] = labels.get("hostname") or origin.own_host
        key = (time_ms, *map(labels.get, ("hostname", "uuid", "pci_bus_id", "gpu", "gpu_i_id")))
        if signal == "xid":  # each code may have a series of its own
            key += (labels.get("err_code"),)
        series = f"{metric}{{{label_text}}}"
        if key not in current or series in current[key][1]:
            samples.append(_new_sample(origin, labels, time_ms))
            current[key] = samples[-1], set()
        sample, seen = current[key]
        seen.add(series)
        value = signals.number(printed, is_whole=False)
        if value is not None and not _is_blank(value):
            value = round(value * scale, 6)
            if signal not in sample.values or value > sample.values[signal]:
                sample.put(signal, value, origin.quote(number, text))
    readings.gpus += thinned(samples)
    if unknown and not samples:
        raise InputError(
            origin.source.name,
            f"this scrape has no metric that haltdecode knows (its first is {unknown[:80]})",
            "Export the error counters and temperatures too, or upgrade haltdecode.",
            "unknown_metrics",
        )


def _new_sample(origin: Origin, labels: dict[str, str], time_ms: str | None) -> Sample:
    if host := labels["hostname"]:
        origin.source.wrapper_hosts.add(host)
    origin.source.formats.add("dcgm-exporter")
    time = clock.from_epoch(int(time_ms) / 1000) if time_ms else None
    own = {ours: labels[theirs] for theirs, ours in _LABEL_NAMES.items() if labels.get(theirs)}
    return Sample(Origin(origin.source, host), time, own)


def _is_blank(value: float) -> bool:
    return value > 9e18 or any(0 <= value - blank < 16 for blank in _BLANKS)
