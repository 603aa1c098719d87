"""Find hosts with a slow link: a pair of hosts is as slow as the slower of its two links."""

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from megascale._common import arrays
from megascale._common.arrays import Array
from megascale.analysis.dcn.link_fit import Pairs, measure_pairs
from megascale.analysis.dcn.network import Network
from megascale.analysis.hosts import model

# Traffic that has no record or no time can take half of a link unseen, so it must be slower still.
_SLOW_BEYOND_DOUBT = 0.45


class SlowLink(Struct, frozen=True):
    hosts: list[int]  # into the network's names; several when they can't be told apart
    slow_gbps: float
    healthy_gbps: float
    is_in_doubt: bool = False  # nothing shows which of these hosts is slow, if any

    @property
    def ratio(self) -> float:
        return self.slow_gbps / self.healthy_gbps


class SlowLinks(Struct, frozen=True):
    suspects: list[SlowLink]  # the slowest first
    scores: model.Scores  # of each host's link, in the log of a byte's picoseconds
    compared: bool  # whether there are two pairs, without which no link is slower than another
    is_timed: bool  # as in `Pairs`
    rest_compared: bool  # the same without the suspects' pairs, and with every other host in one

    @property
    def usual_gbps(self) -> float | None:
        is_known = self.is_timed and np.isfinite(self.scores.usual)
        return _gbps(self.scores.usual) if is_known else None

    @property
    def slowest_gbps(self) -> float | None:
        """Of the links that don't stand out."""
        excess = np.fmax.reduce(self.scores.excess[~self.scores.is_slow], initial=0)
        return self.usual_gbps and _gbps(self.scores.usual + excess)


def find_slow_links(network: Network, spread: float, false_alarms: float) -> SlowLinks:
    pairs = measure_pairs(network)
    levels = model.fit(np.log(_round_trips(pairs)))
    # A link is at least as fast as its host's faster pairs.
    rows = {host: own // 2 for host, own in arrays.groups(pairs.ends.ravel()).items()}
    level, error = np.full((2, len(network.names)), np.nan)
    for host, own in rows.items():
        quick = own[np.argsort(levels.level[own])[int((len(own) - 1) * model.OWN_QUANTILE)]]
        level[host], error[host] = levels.level[quick], levels.error[quick]
    scores = model.compare(level, error, levels.freedom, false_alarms, max(spread, pairs.error))
    partners = {host: set(pairs.ends[own].ravel().tolist()) - {host} for host, own in rows.items()}
    compared = pairs.are_comparable and len(pairs.ends) > 1
    # Other traffic at a partner's end can flatter a slow link. Its own end shows its rate.
    own = np.fmax(level, np.log(pairs.least_ps_per_byte))
    suspects = _blame(scores, own, partners, network.job.topology.slice_count) if compared else []
    if not pairs.is_timed:
        # Transfers with no time make sound links look slow, so keep only the clear cases.
        suspects = [s for s in suspects if s.ratio <= _SLOW_BEYOND_DOUBT and not s.is_in_doubt]
    if not network.job.is_whole:
        suspects = [
            replace(s, is_in_doubt=True) if s.ratio > _SLOW_BEYOND_DOUBT else s for s in suspects
        ]
    slow = [host for link in suspects for host in link.hosts]
    rest = pairs.ends[~arrays.among(pairs.ends, slow).any(axis=1)]
    rest_compared = len(rest) > 1 and len(arrays.distinct(rest)) + len(slow) == len(rows)
    return SlowLinks(suspects, scores, compared, pairs.is_timed, rest_compared)


def _round_trips(pairs: Pairs) -> Array:
    """The mean of both directions, in which any offset between the two clocks cancels."""
    there, back = pairs.ps_per_byte[:, 0], pairs.ps_per_byte[:, 1]
    mean: Array = (np.fmin(there, back) + np.fmax(there, back)) / 2
    return mean


def _blame(
    scores: model.Scores, levels: Array, partners: dict[int, set[int]], slices: int | None
) -> list[SlowLink]:
    """A host that looks slow is at fault if one of its partners is faster with another host."""
    excess, slow = scores.excess, set(np.flatnonzero(scores.is_slow).tolist())

    def link(hosts: list[int], is_in_doubt: bool = False) -> SlowLink:
        return SlowLink(hosts, _gbps(levels[hosts].mean()), _gbps(scores.usual), is_in_doubt)

    def is_shown(host: int) -> bool:
        least = scores.needed * scores.error[host]
        return any(excess[host] - excess[partner] > least for partner in partners[host])

    guilty = set(filter(is_shown, slow))
    found = [link([host]) for host in guilty]
    left = {host for host in slow - guilty if not partners[host] <= guilty}
    while left:
        group = {min(left)}
        while joined := {partner for host in group for partner in partners[host]} & left - group:
            group |= joined
        left -= group
        # With two slices, a host's only partner looks just as slow, and both are named.
        # With more, it may only be the one partner that was captured.
        lacks_partners = len(group) > 1 and (slices or 0) > 2
        is_in_doubt = lacks_partners or any(len(partners[host]) > 1 for host in group)
        found.append(link(sorted(group), is_in_doubt))
    return sorted(found, key=lambda link: link.ratio)


def _gbps(log_ps_per_byte: float) -> float:
    return 8e3 / float(np.exp(log_ps_per_byte))
