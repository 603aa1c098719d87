"""A file, a line of it, and an error that was found on such lines."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from haltdecode.model import clock
from haltdecode.model.clock import Time
from haltdecode.model.findings import Evidence


@dataclass(eq=False)
class Source:
    """One file. `host` is settled once all files are known; see `read/hosts.py`."""

    name: str
    parts: tuple[str, ...]  # the folders from the one that was given, then the file's name
    host: str = ""
    is_named: bool = False  # `host` comes from content, not from a file's name
    is_bundled: bool = False
    attempt: str | None = None
    own_host: str | None = None  # the file says that it is all about this host
    wrapper_hosts: set[str] = field(default_factory=set)
    formats: set[str] = field(default_factory=set)

    def host_of(self, wrapper_host: str | None) -> str:
        """A bundle is of one host, whatever its kernel or its exporter calls that host."""
        return self.host if self.is_bundled or not wrapper_host else wrapper_host

    @property
    def folder(self) -> str:
        return os.path.dirname(self.name)


@dataclass(slots=True)
class Record:
    """One line of text, and what its wrappers said."""

    text: str
    line: int = 0
    host: str | None = None
    is_pod: bool = False
    machine: str | None = None  # the node under a pod
    rank: str | None = None  # PyTorch's
    task: str | None = None  # Slurm's, which may be on any host
    stream: tuple[str, ...] = ()  # equal for the lines of one process
    header: str | None = None
    stamp: Mapping[str, str | None] | Time | None = None
    is_export: bool = False  # such entries may come newest first
    covers_next: bool = False  # a line with no prefix after this one is from the same host
    width: int = 0  # as printed, to tell where a terminal folded it
    is_cut: bool = False  # the next record goes on in mid-word
    weight: int = 1  # how many lines it stands for; 0 if it is only context

    @property
    def time(self) -> Time | None:
        if self.stamp is None or isinstance(self.stamp, Time):
            return self.stamp
        return clock.from_parts(self.stamp)


@dataclass(slots=True)
class Event:
    """A signature's match, and the copies that followed it closely."""

    entry: str
    fields: dict[str, str]
    evidence: list[Evidence]
    source: Source
    wrapper: Record
    time: Time | None
    last_time: Time | None
    copies: int
    distinct: tuple[str, ...]  # the fields that tell two faults of this signature apart

    @property
    def is_clue(self) -> bool:
        return self.entry.startswith("clue:")

    @property
    def host(self) -> str:
        return self.source.host_of(self.wrapper.host)
