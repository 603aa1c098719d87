"""How far a fault reaches over a fleet, which suggests where its cause lies."""

from collections import defaultdict

from haltdecode.gpu.devices import Fleet
from haltdecode.model.incidents import Incident

_ADVICE = {
    "gpu": "",
    "node": "Several GPUs of this node have it, which points to the platform, not to one GPU.",
    "rack": "It is confined to rack {}, which points to cooling, power or a rollout there.",
    "driver": "Only hosts with driver {} have it: freeze the rollout, and roll one back to check.",
    "firmware": (
        "Only GPUs with firmware {} have it: freeze the rollout, and check that driver and "
        "firmware match."
    ),
    "fleet": (
        "Several nodes have it, with no rack or version in common that sets them apart. If it "
        "began after a change, suspect software."
    ),
}


def assign(incidents: list[Incident], fleet: Fleet, racks: dict[str, str]) -> None:
    traits: dict[str, dict[str, set[str]]] = {
        "rack": {host: {rack} for host, rack in racks.items() if rack}
    }
    for trait in ("driver", "firmware"):
        traits[trait] = defaultdict(set)
        for device in fleet.devices:
            if trait in device.labels:
                traits[trait][device.host].add(device.labels[trait])
    for host, driver in fleet.drivers.items():
        traits["driver"].setdefault(host, {driver})
    faults = defaultdict(list)
    for incident in incidents:
        if incident.entry.severity in ("failure", "degradation") and not incident.secondary:
            faults[incident.entry.kind, incident.fields.get("xid")].append(incident)
    for (kind, _), same in faults.items():
        hosts = {incident.host for incident in same}
        if len(hosts) > 1:
            shared = [
                (trait, value) for trait in traits if (value := _sets_apart(hosts, traits[trait]))
            ]
        else:
            gpus = {tuple(map(i.fields.get, ("uuid", "pci", "gpu_index"))) for i in same}
            is_host_wide = kind in ("gpu.sxid", "gpu.nic_errors", "gpu.fabric_manager")
            shared = [("node" if len(gpus) > 1 else "gpu", "")]
            if is_host_wide:
                for incident in same:
                    incident.scope = "node"
                continue
        for incident in same:
            incident.scope = shared[0][0] if shared else "fleet"
            advice = [_ADVICE[scope].format(value) for scope, value in shared or [("fleet", "")]]
            incident.remarks += filter(None, advice)
            incident.fields |= {scope: value for scope, value in shared if value}


def _sets_apart(hosts: set[str], values: dict[str, set[str]]) -> str | None:
    """The one value that all these hosts have, if there are others with another."""
    own = [values.get(host, set()) for host in hosts]
    shared = set.intersection(*own)
    others = [value for host, value in values.items() if host not in hosts and value]
    return min(shared) if len(shared) == 1 and any(value != shared for value in others) else None
