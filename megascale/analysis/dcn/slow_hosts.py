"""Find a host whose transfers are slower than the others'."""

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from megascale._common import arrays
from megascale._common.arrays import Array, Columns
from megascale.analysis.dcn.link_fit import fitted_gbps
from megascale.analysis.dcn.network import Network, typical

_SLOWER = 0.93  # of the others' rate. Healthy hosts differ by less than this
_SLOWER_ONE_WAY = 0.8  # in one direction, chance overlaps of transfers can cost this much
_BEYOND_DOUBT = 0.5
_SLOWER_AT_BEST = 0.8
_STANDARD_ERRORS = 4
_MOST_SUSPECTS = 4
_CANDIDATES = 8
_WITNESSES = 3
_CAPPED = 0.75
_QUICK, _QUICKEST = 0.8, 0.95  # quantiles of transfers' rates


class SlowLink(Struct, frozen=True):
    hosts: list[int]  # into the network's names; several when they can't be told apart
    direction: str  # "to and from", "from" or "to"
    witnesses: int  # how many captured hosts show it
    slow_gbps: float
    healthy_gbps: float

    @property
    def is_of_a_group(self) -> bool:
        """Some of these hosts are slow, and nothing shows which."""
        return len(self.hosts) > 2

    @property
    def ratio(self) -> float:
        return self.slow_gbps / self.healthy_gbps


class SlowLinks(Struct, frozen=True):
    suspects: list[SlowLink]
    compared: bool  # whether any host could be compared with others at all
    rest_compared: bool  # whether each of the others could be, once the suspects were set aside


def find_slow_links(network: Network, out_of_step: bool) -> SlowLinks:
    """`out_of_step` says that some hosts send later than others, for a straggler or uneven work."""
    pairs = every = _pair_speeds(network)
    found: list[SlowLink] = []
    while len(found) < _MOST_SUSPECTS and (suspect := _next_suspect(network, pairs)):
        # A late sender, or another slow link, changes how transfers share their links. That makes
        # some of a sound host's transfers look slow, but not its fastest ones.
        # A host that was not captured may be such a sender, and nothing would show it.
        is_captured = min(suspect.hosts) < len(network.job.hosts)
        disturbed = out_of_step or bool(found) or (is_captured and not network.job.is_whole)
        in_doubt = suspect.ratio > _BEYOND_DOUBT or suspect.direction == "to"
        if disturbed and in_doubt and not _is_never_fast(network, suspect):
            break
        if len(suspect.hosts) == 2 and found and _is_partner(every, found[-1], suspect):
            # Every pair of these three is slow, so any two of them could be at fault.
            earlier = found.pop()
            suspect = replace(suspect, hosts=sorted([*earlier.hosts, *suspect.hosts]))
        found.append(suspect)
        pairs = arrays.select(pairs, ~_touching(pairs, suspect.hosts))
    found = found or _capped(network, every)
    return SlowLinks(found, _can_compare(every), _can_compare(pairs, every_host=True))


def _touching(pairs: Columns, hosts: list[int]) -> Array:
    return np.isin(pairs["source"], hosts) | np.isin(pairs["destination"], hosts)


def _can_compare(pairs: Columns, every_host: bool = False) -> bool:
    """A host's pairs can be judged only beside a pair that it is not in."""
    hosts = np.unique(pairs["destination"])[:3].tolist()
    each = [not _touching(pairs, [host]).all() for host in hosts]
    return bool(each) and (all(each) if every_host else any(each))


def _next_suspect(network: Network, pairs: Columns) -> SlowLink | None:
    if suspect := _worst(network, pairs):
        return suspect
    # A second slow link makes the other pairs look too uneven to judge by, so leave it out. That
    # also hides real noise, so only a link that is far slower, and never fast, then counts.
    second = _slowest_hosts(network, pairs)[1:2]
    suspect = _worst(network, arrays.select(pairs, ~_touching(pairs, second)))
    if not suspect or len(suspect.hosts) > 1 or suspect.ratio >= _BEYOND_DOUBT:
        return None
    return suspect if _is_never_fast(network, suspect) else None


def _slowest_hosts(network: Network, pairs: Columns) -> list[int]:
    ends, size = np.append(pairs["source"], pairs["destination"]), len(network.names)
    degree = np.bincount(ends, minlength=size)
    mean = np.bincount(ends, np.tile(pairs["speed"], 2), size) / np.maximum(degree, 1)
    return [host for host in np.argsort(mean).tolist() if degree[host]][:_CANDIDATES]


def _capped(network: Network, pairs: Columns) -> list[SlowLink]:
    """Hosts whose fastest incoming transfers are far slower than other hosts' fastest.

    When hosts are far out of step, their usual rates scatter too much to compare. But a sound link
    is still fast now and then, and a slow one never is.
    """
    shares = enumerate(network.shares)
    fast = {host: np.quantile(own["gbps"], 0.9) for host, own in shares if len(own["gbps"])}
    ranked = sorted(fast, key=fast.__getitem__)
    if len(ranked) < 3:
        return []
    usual = np.median([fast[host] for host in ranked[1:]])
    slow = [host for host in ranked[:_MOST_SUSPECTS] if fast[host] < _CAPPED * usual]
    sound = arrays.select(pairs, ~_touching(pairs, slow))
    if not slow or len(ranked) - len(slow) < 2 or not arrays.rows_of(sound):
        return []

    def senders(host: int) -> Array:
        return np.setdiff1d(network.shares[host]["peer"], slow)

    def fastest_gbps(host: int) -> float:
        return fitted_gbps(network, {host: senders(host)}, _QUICKEST) or np.nan

    witnesses = ranked[max(len(slow), len(ranked) // 2) :][:_WITNESSES]
    limit_gbps = _CAPPED * (typical(np.array([fastest_gbps(host) for host in witnesses])) or 0)
    return [
        SlowLink(
            [host],
            "to",
            len(senders(host)),
            fitted_gbps(network, {host: senders(host)}, _QUICK) or float(fast[host]),
            _healthy_gbps(network, sound, _QUICK),
        )
        for host in slow
        # With one sender, that one could be the slow end.
        if len(senders(host)) > 1 and fastest_gbps(host) < limit_gbps
    ]


def _is_partner(pairs: Columns, link: SlowLink, other: SlowLink) -> bool:
    """Whether the hosts of one suspect exchange data with those of the other."""
    return bool((_touching(pairs, link.hosts) & _touching(pairs, other.hosts)).any())


def _is_never_fast(network: Network, suspect: SlowLink) -> bool:
    """Whether even the suspect's fastest incoming transfers are slow beside other hosts'."""
    shares = enumerate(network.shares)
    fast = {host: np.quantile(own["gbps"], 0.95) for host, own in shares if len(own["gbps"])}
    own = [fast.pop(host) for host in suspect.hosts if host in fast]
    return bool(own and fast) and max(own) < _SLOWER_AT_BEST * np.median(list(fast.values()))


def _pair_speeds(network: Network) -> Columns:
    """For each directed pair: the median log of its rates, their scatter, and its error."""
    shares = arrays.concat(
        [s | {"host": np.full(len(s["peer"]), h)} for h, s in enumerate(network.shares)]
    )
    keys, place = np.unique(
        shares["peer"] * len(network.names) + shares["host"], return_inverse=True
    )
    in_kbps = (shares["gbps"] * 1e9).astype(np.int64) + 1000  # `quantiles` rounds to thousands
    low, middle, high = np.log(arrays.quantiles(place, in_kbps, len(keys), [0.25, 0.5, 0.75]))
    # A host's cores send together and are slowed together, so they are not separate trials.
    recorded = max(len(ids) for ids in network.devices) or 1
    trials = np.maximum(np.bincount(place, minlength=len(keys)) / recorded, 1)
    return {
        "source": keys // len(network.names),
        "destination": keys % len(network.names),
        "speed": middle - np.log(1e9),
        "scatter": high - low,
        "error": (high - low) / np.sqrt(trials),
    }


def _worst(network: Network, pairs: Columns) -> SlowLink | None:
    source, destination, speed = pairs["source"], pairs["destination"], pairs["speed"]
    degree = np.bincount(np.append(source, destination), minlength=len(network.names))
    candidates = _slowest_hosts(network, pairs)
    for direction in ("to and from", "to", "from"):
        for host in candidates:
            sends, receives = source == host, destination == host
            own = {"from": sends, "to": receives}.get(direction, sends | receives)
            others = ~(sends | receives)
            if not others.any() or own.sum() < (1 if direction == "to and from" else 2):
                continue
            healthy = np.median(speed[others])
            gap = healthy - np.quantile(speed[own], 0.8, method="higher")
            noise = max(np.median(pairs["error"]), 1.5 * np.median(np.abs(speed[others] - healthy)))
            clear = (
                gap > -np.log(_SLOWER if direction == "to and from" else _SLOWER_ONE_WAY)
                and healthy - np.median(speed[own]) > _STANDARD_ERRORS * noise
            )
            if not clear:
                continue
            if direction == "to" and _senders_are_slow(pairs, receives, others):
                continue
            if direction == "from" and not _sends_slowly(network, host):
                continue
            partners = np.setdiff1d(np.append(source[own], destination[own]), [host])
            only_pair = len(partners) == 1 and degree[partners[0]] == degree[host]
            hosts = sorted([host, int(partners[0])]) if only_pair else [host]
            # What it receives is limited by its own link alone, so that is the better measure.
            slow = float(np.exp(np.median(speed[receives if (own & receives).any() else own])))
            quantile = _QUICK if _were_held_up(pairs, own, others) else 0.5
            good = _healthy_gbps(network, arrays.select(pairs, others), quantile)
            return SlowLink(hosts, direction, len(np.unique(destination[own])), slow, good)
    return None


def _senders_are_slow(pairs: Columns, slow: Array, others: Array) -> bool:
    """Whether the senders of these slow pairs are slow to other hosts too, and so in doubt."""
    speed = pairs["speed"]
    elsewhere = others & np.isin(pairs["source"], pairs["source"][slow])
    halfway = (np.median(speed[slow]) + np.median(speed[others])) / 2
    return bool(elsewhere.any() and np.median(speed[elsewhere]) < halfway)


def _were_held_up(pairs: Columns, slow: Array, sound: Array) -> bool:
    """Whether some transfers between sound hosts had a busy sender, and so hide the links' rate.

    A slow link limits all its own transfers, so their scatter is the network's noise alone.
    """
    return bool(np.median(pairs["scatter"][sound]) > 1.5 * np.median(pairs["scatter"][slow]))


def _healthy_gbps(network: Network, pairs: Columns, quantile: float) -> float:
    """The rate of the links between these pairs, which is no more than the line's."""
    receivers = np.unique(pairs["destination"])[:_WITNESSES].tolist()
    senders = {host: pairs["source"][pairs["destination"] == host] for host in receivers}
    usual_gbps = float(np.exp(np.median(pairs["speed"])))
    gbps = fitted_gbps(network, senders, quantile) or usual_gbps
    if usual_gbps > gbps:
        # Busy senders make the fit too low. The usual rate can be too high, as it gives a slow
        # host's transfers a full share of the link, so the quickest transfers set its limit.
        gbps = min(usual_gbps, fitted_gbps(network, senders, _QUICKEST) or usual_gbps)
    return min(gbps, float(max(network.job.link.gbps or np.inf, *network.received_gbps)))


def _sends_slowly(network: Network, host: int) -> bool:
    """A late host's transfers look slow to their receivers too, but they fill its own link."""
    return bool(
        network.sent_gbps[host] < _SLOWER * (typical(np.delete(network.sent_gbps, host)) or 0)
    )
