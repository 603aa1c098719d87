"""Say what the order of the incidents can't tell."""

from collections import Counter, defaultdict

from haltdecode.model.clock import gap_s
from haltdecode.model.incidents import Incident
from haltdecode.model.names import listed, natural
from haltdecode.model.readings import Readings
from megascale._common.text import count


def notes(ranked: list[Incident], readings: Readings) -> list[str]:
    if not ranked:
        return []
    root, said = ranked[0], []
    if root.secondary or root.entry.role == "follow_on":
        said.append("Only follow-on errors were found: the real one is not among these logs.")
        said += _leads(ranked, readings)
    else:
        rivals = [i for i in ranked[1:] if i.entry.rank == root.entry.rank]
        same = sorted({i.host for i in rivals if i.entry is root.entry} - {root.host}, key=natural)
        if same:
            said.append(f"The same fault is on {count(len(same), 'other host')}: {listed(same)}.")
        if any(
            i.host != root.host and gap_s(root.order, i.order) is None for i in rivals if i.events
        ):
            said.append("These logs lack the times to tell which host failed first.")
    if culprits := root.fields.get("culprit_workers"):
        said.append(
            f"{root.host} only printed the digest. The hosts that it blames are {culprits}."
        )
    return said + _odd_waits(ranked)


def _leads(ranked: list[Incident], readings: Readings) -> list[str]:
    """The hosts that do not complain of others are the ones to look at."""
    said, complaining = [], {incident.host for incident in ranked}
    clues = [event for event in readings.events if event.is_clue]
    crashed = {
        e.host: e for e in clues if e.entry == "clue:traceback" and e.host not in complaining
    }
    for host, event in list(crashed.items())[:3]:
        where = f"{event.evidence[0].file}:{event.evidence[0].line}"
        said.append(
            (
                f"{host} has a Python error of its own, at {where}. "
                f"{event.fields.get('exception', '')}"
            ).strip()
        )
    for event in [event for event in clues if event.entry == "clue:gpu_oom"][:1]:
        where = f"{event.evidence[0].file}:{event.evidence[0].line}"
        said.append(f"A process ran out of GPU memory, at {where}. That is rarely the hardware.")
    logged = {s.host for s in readings.sources if not s.wrapper_hosts and not s.formats}
    logged |= {host for source in readings.sources for host in source.wrapper_hosts}
    silent = sorted(logged - complaining - crashed.keys(), key=natural)
    if 0 < len(silent) < len(complaining):
        said.append(f"Start with {listed(silent)}: alone among these hosts, it logged no error.")
    if workers := list(dict.fromkeys(e.fields["worker"] for e in clues if e.entry == "clue:ssh")):
        said.append(
            f"gcloud mixes its workers' output. It says that worker {listed(workers)} failed."
        )
    return said


def _odd_waits(ranked: list[Incident]) -> list[str]:
    hosts = defaultdict(set)
    for incident in ranked:
        if incident.entry.id.startswith("sflag") and (op := incident.fields.get("hlo_op")):
            hosts[op].add(incident.host)
    sizes = Counter({op: len(own) for op, own in hosts.items()}).most_common()
    if len(sizes) < 2 or sizes[0][1] == sizes[-1][1]:
        return []
    (usual, most), (odd, _) = sizes[0], sizes[-1]
    odd_hosts = listed(sorted(hosts[odd], key=natural))
    return [f"{most} hosts wait at {usual}, but {odd_hosts} at {odd}. Start there."]
