"""What a job's processes say of each other when one of them is lost."""

from collections import Counter
from dataclasses import dataclass
from enum import Enum

from haltdecode.job.roster import Key, key_of, task_ids
from haltdecode.model.events import Event


class Symptom(Enum):
    """What befalls a process when a peer fails, in the order in which these happen."""

    CONNECTION = "A collective's connection to a peer broke"
    BARRIER = "Waited at a barrier until it timed out"
    JOIN = "Timed out waiting for all tasks to join"
    HEARTBEAT = "The coordinator missed a task's heartbeats"
    SHUTDOWN = "JAX's shutdown barrier timed out, since not all tasks had finished"
    COORDINATOR = "Lost the connection to the coordinator"
    ABORT = "JAX's distributed service ended the process"


def symptom(fields: dict[str, str]) -> Symptom:
    """From the fields of a signature in `signatures.toml` that reports a lost peer."""
    barrier = fields.get("barrier", "").lower()
    if "transport" in fields:
        return Symptom.CONNECTION
    if fields.get("rpc") == "RegisterTask" or "register" in barrier or "client_connect" in barrier:
        return Symptom.JOIN
    if barrier:
        return Symptom.SHUTDOWN if barrier.startswith("shutdown") else Symptom.BARRIER
    if "tasks" in fields:
        return Symptom.HEARTBEAT
    if "Failed to send RPC" in fields.get("detail", "") or fields.get("rpc") == "Heartbeat":
        return Symptom.COORDINATOR
    return Symptom.ABORT


@dataclass
class Complaints:
    """Tasks and addresses are listed with the most blamed first."""

    events: list[Event]
    lost: list[int]  # the tasks whose heartbeats stopped
    late: list[int]  # those that most tasks waited for at a barrier
    early: list[int]  # those that shut down while most tasks worked on
    addresses: list[str]  # those to which a connection broke
    sufferers: dict[Symptom, set[Key]]
    exiting: set[Key]  # the processes that were shutting down when JAX ended them
    task_count: int  # 0 if no message says


def complaints(events: list[Event]) -> Complaints:
    lost: Counter[int] = Counter()
    late: Counter[int] = Counter()
    early: Counter[int] = Counter()
    addresses: Counter[str] = Counter()
    sufferers: dict[Symptom, set[Key]] = {kind: set() for kind in Symptom}
    task_count = 0
    for event in events:
        fields, kind = event.fields, symptom(event.fields)
        sufferers[kind].add(key_of(event))
        tasks = task_ids(fields.get("tasks") or fields.get("restarted_task", ""))
        arrived, total = (int(part[:9]) for part in fields.get("reached", "0/0").split("/"))
        # Older releases give no count. At shutdown, that leaves it open who is out of step.
        unknown_share = 0.5 if kind is Symptom.SHUTDOWN else 1
        share = arrived / total if total else unknown_share
        task_count = max(task_count, total)
        if "barrier" not in fields:
            lost.update(tasks)
        # When half of the tasks shut down, nothing shows whether they left early or the rest hung.
        elif share > 0.5 or (share == 0.5 and kind is not Symptom.SHUTDOWN):
            late.update(tasks)
        elif share < 0.5 and kind is Symptom.SHUTDOWN:
            early.update(task_ids(fields.get("first_task", "")))
        if address := fields.get("peer") or fields.get("worker"):
            has_port = address.count(":") == 1
            addresses[address.partition(":")[0] if has_port else address] += 1
    return Complaints(
        events,
        [task for task, _ in lost.most_common()],
        [task for task, _ in late.most_common()],
        [task for task, _ in early.most_common()],
        [address for address, _ in addresses.most_common()],
        sufferers,
        {key_of(e) for e in events if e.fields.get("rpc", "").startswith("ShutdownTask")},
        task_count,
    )
