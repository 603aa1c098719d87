"""Format numbers and lists for people to read. An unknown value is shown as a dash."""

import math
from collections.abc import Sequence

UNKNOWN = "-"
_ACRONYMS = ("dcn", "dma", "hbm", "ici", "nic")


def number(value: float | None) -> str:
    """Show three significant figures, but every whole digit and at most three decimals."""
    if value is None or not math.isfinite(value):
        return UNKNOWN
    size = abs(value)
    if size >= 99.95 or size == 0:
        return f"{value:,.0f}"
    if size >= 9.995:
        return f"{value:.1f}"
    return f"{value:.2f}" if size >= 1 else f"{value:.3f}"


def ms(value: float | None) -> str:
    return "unknown" if value is None else f"{number(value)} ms"


def times(value: float | None) -> str:
    """Format a count. It may be a mean, so it gets one decimal if it needs one."""
    return UNKNOWN if value is None else f"{value:,.1f}".removesuffix(".0")


def size(value: float | None) -> str:
    if value is None or not math.isfinite(value):
        return UNKNOWN
    for unit, factor in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if abs(value) >= factor:
            return f"{number(value / factor)} {unit}"
    return f"{value:.0f} B"


def percent(share: float) -> str:
    return f"{share:.0%}" if abs(share) >= 0.095 else f"{share:.1%}".replace(".0%", "%")


def listing(names: Sequence[str], most: int = 3) -> str:
    if len(names) > most:
        return f"{', '.join(names[: most - 1])} and {len(names) - most + 1:,} more"
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def words(kind: str) -> str:
    """Turn a kind such as `more_ici_bytes` into words: `more ICI bytes`."""
    text = kind.replace("recv_done", "recv-done").replace("_", " ")
    return " ".join(w.upper() if w in _ACRONYMS else w for w in text.split())


def sentence_case(text: str) -> str:
    return text[:1].upper() + text[1:]
