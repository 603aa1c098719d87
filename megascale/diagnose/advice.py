"""Take advice that needs more HBM out of a verdict or a remedy."""

from megascale._common.patterns import lazy_pattern

# A sentence that asks for more memory opens with these words, so that it can be found.
_NEEDS_MEMORY = lazy_pattern(r" ?If memory allows, .*?\.(?= [A-Z]|$)")


def without_more_memory(advice: str) -> str:
    if not advice or (advice := _NEEDS_MEMORY.sub("", advice).strip()):
        return advice
    return "The usual remedy needs more HBM, which is nearly full. Free some first."
