"""Keep a long series of GPU samples short."""

from haltdecode.model.readings import Sample
from haltdecode.read import limits

# Thinning keeps the samples in which one of these takes a value seldom seen.
_STATES = (
    *("throttle_mask", "xid", "pcie_gen", "pcie_width", "remap_pending", "remap_failure"),
    *("retired_pending", "ecc_uncorrected_volatile"),
)


def thinned(samples: list[Sample]) -> list[Sample]:
    """Keep about MAX_SAMPLES of each GPU: an even spread, the last, and those in a rare state."""
    series: dict[tuple[object, ...], list[int]] = {}
    for at, sample in enumerate(samples):
        names = map(sample.labels.get, ("uuid", "pci", "gpu_index"))
        series.setdefault((sample.origin.own_host, *names), []).append(at)
    kept: set[int] = set()
    for places in series.values():
        states: dict[tuple[float | None, ...], list[int]] = {}
        for at in places:
            states.setdefault(tuple(map(samples[at].values.get, _STATES)), []).append(at)
        kept.update(places[:: -(-len(places) // limits.MAX_SAMPLES)], places[-1:])
        for same in list(states.values())[: limits.MAX_SAMPLES // 4]:
            kept.update(same[:4])
    return [samples[at] for at in sorted(kept)]
