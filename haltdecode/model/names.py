"""Sort and list the names of hosts and files."""

import re


def natural(name: str) -> list[tuple[int, str]]:
    """A sort key that puts s2 before s10."""
    return [
        (int(digits or -1), text) for digits, text in re.findall(r"([0-9]{1,18})|([^0-9]+)", name)
    ]


def listed(names: list[str], most: int = 4) -> str:
    """`a, b, c, d and 9 more`."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
