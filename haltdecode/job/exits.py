"""Read launchers' reports of how a process ended: an exit code, or the name of a signal."""

from haltdecode.job.roster import Key, key_of
from haltdecode.model.entry import Entry
from haltdecode.model.events import Event
from haltdecode.model.incidents import Incident

# Linux's numbers, whatever this machine is. A shell adds 128 to one, and Python negates it.
_SIGNALS = {
    "SIGILL": (4, "illegal instruction"),
    "SIGABRT": (6, "aborted"),
    "SIGBUS": (7, "bus error"),
    "SIGFPE": (8, "floating point exception"),
    "SIGKILL": (9, "killed"),
    "SIGSEGV": (11, "segmentation fault"),
    "SIGTERM": (15, "terminated"),
}
# A process that loses its peers ends in one of these ways too.
_SYMPTOMS = (None, "SIGABRT", "SIGTERM")


def signal_of(report: Event) -> str | None:
    code, ending = report.fields.get("exit_code"), report.fields.get("ending", "").lower()
    for name, (number, words) in _SIGNALS.items():
        if code in (str(-number), str(128 + number)) or ending == words:
            return name
    return None


def is_telling(report: Event) -> bool:
    """Whether the process ended in a way that the loss of a peer does not explain."""
    return signal_of(report) not in _SYMPTOMS or report.fields.get("ending") == "SYSTEM_ERROR"


def subject(event: Event, labelled: set[Key]) -> Key:
    """The process that a launcher's line is about. `labelled` are those with a Slurm label."""
    fields = event.fields
    if (event.host, fields.get("task")) in labelled:
        return event.host, fields["task"]
    if event.entry == "job:exit" and "worker" in fields:
        return f"worker {fields['worker']}", None
    return (fields["node"], None) if "node" in fields else key_of(event)


def incident_of(reports: list[Event], entries: dict[str, Entry]) -> Incident:
    """For the reports of one process."""
    reports = sorted(reports, key=lambda report: not is_telling(report))
    signal = signal_of(reports[0])
    if signal == "SIGKILL":
        name = "killed"
    elif signal == "SIGTERM":
        name = "terminated"
    elif signal:
        name = "signal"
    else:
        name = "vanished" if is_telling(reports[0]) else "exited"
    incident = Incident.of(entries[name], reports)
    if signal:
        incident.fields["signal"] = signal
    return incident
