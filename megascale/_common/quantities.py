"""Values as users type them in flags and configuration. Each parser raises ValueError."""

import re

VERDICT_KINDS = (
    *("straggler", "slow_link", "no_dcn", "healthy"),
    *("bandwidth_bound", "poor_overlap", "slow_network", "undetermined"),
)
_BYTES = {"": 1, "b": 1} | {
    f"{prefix}{binary}b": base ** (power + 1)
    for power, prefix in enumerate("kmgt")
    for binary, base in (("", 1000), ("i", 1024))
}


def _quantity(value: object, units: dict[str, float], example: str) -> tuple[float, str]:
    match = re.fullmatch(
        r"\s*((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,2})?)\s*([a-z%]*)\s*", str(value).lower()
    )
    if not match or match[2] not in units:
        raise ValueError(f"{value!r} is not a value like {example}")
    return float(match[1]) * units[match[2]], match[2]


def parse_share(value: object) -> float:
    """`5%`. With no sign, a number from 1 up is a percentage, and a smaller one a fraction."""
    if isinstance(value, float) and 0 <= value < 2:  # in Python or TOML, 1.0 is the whole
        return value
    number, unit = _quantity(value, {"": 1, "%": 1}, "5%")
    return number / 100 if unit or number >= 1 else number


def parse_bytes(value: object) -> float:
    return _quantity(value, _BYTES, "200MB")[0]


def parse_ms(value: object) -> float:
    return _quantity(value, {"": 1, "ms": 1, "s": 1000}, "450")[0]
