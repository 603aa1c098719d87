"""Fold the copies of each event in a file, so that memory stays bounded."""

from haltdecode.model.clock import gap_s
from haltdecode.model.events import Event
from haltdecode.read import limits


class Folder:
    """Keeps one file's events. Of a long run of one fault it keeps the changes and the pauses."""

    def __init__(self) -> None:
        self._groups: dict[tuple[object, ...], dict[tuple[object, ...], list[Event]]] = {}
        self.is_over_limit = False

    def add(self, event: Event) -> None:
        key: tuple[object, ...] = (event.entry, event.wrapper.host, event.wrapper.task)
        if key not in self._groups and len(self._groups) >= limits.MAX_HOSTS:
            key, self.is_over_limit = (event.entry,), True
        faults = self._groups.setdefault(key, {})
        fault: tuple[object, ...] = tuple(event.fields.get(name) for name in event.distinct)
        is_surplus = fault not in faults and len(faults) >= limits.MAX_DISTINCT_FAULTS
        self.is_over_limit |= is_surplus
        kept = faults.setdefault(next(reversed(faults)) if is_surplus else fault, [])
        # An event with copies stands for a flood that has run since the one before it.
        if kept and (is_surplus or event.copies > 1 or not _is_news(event, kept)):
            kept[-1].copies += event.copies
            kept[-1].last_time = event.time or kept[-1].last_time
        else:
            kept.append(event)

    def events(self) -> list[Event]:
        found = [e for faults in self._groups.values() for kept in faults.values() for e in kept]
        return sorted(found, key=lambda event: event.wrapper.line)


def _is_news(event: Event, kept: list[Event]) -> bool:
    """The more that is kept already, the more it takes."""
    gap_from_last_s = abs(gap_s(kept[-1].last_time, event.time) or 0)
    if len(kept) < 8:
        return True
    if len(kept) < 64:
        return event.fields != kept[-1].fields or gap_from_last_s > 1
    return len(kept) < 256 and gap_from_last_s > 60
