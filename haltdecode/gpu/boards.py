"""What a GPU's model name says about how it is wired. The alert rules use the same patterns."""

import re

# SXM and Grace boards always have NVLinks. On a PCIe card, they need an optional bridge.
_ALWAYS_LINKED = r"(?!.*(?:PCIe|NVL))(?:.*SXM|.*HBM3|.*\b(?:H200|H20|G?B[123]00)\b)"
# Clouds and workstations often give these cards 8 of their 16 PCIe lanes.
OFTEN_HALF_WIDTH = r".*(\b(T4G?|L4|A2|A10G?|A16|P4|M60)\b|GeForce|RTX|Quadro|TITAN).*"
# These reach their CPU over NVLink, and use one PCIe lane for management.
ONE_LANE = r".*\bG[BH][0-9]+\b.*"


def is_always_linked(model: str) -> bool:
    return bool(re.match(_ALWAYS_LINKED, model, re.IGNORECASE))


def is_often_half_width(model: str) -> bool:
    return bool(re.fullmatch(OFTEN_HALF_WIDTH, model))


def has_one_lane(model: str) -> bool:
    return bool(re.fullmatch(ONE_LANE, model))
