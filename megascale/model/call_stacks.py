"""Pick the user's own frame out of a call stack."""

import re
from collections.abc import Sequence
from functools import lru_cache

from megascale._common.patterns import lazy_pattern

# Frameworks that models are written in. A model's own package may be installed beside them.
_FRAMEWORKS = (
    "jax|jaxlib|flax|haiku|equinox|optax|keras|einops|absl|qwix|aqt|tokamax"
    "|torch|torchax|torch_xla2?"
)
_LIBRARY = lazy_pattern(
    rf"(?:^|(?:site|dist)-packages/|third_party/py/)(?:{_FRAMEWORKS})/"
    r"|/jax/(?:_src|experimental)/|/flax/(?:core|linen|nnx)/|/torch/nn/"  # from a checkout
    r"|/lib/python[\d.]+/(?!(?:site|dist)-packages/)|^<frozen "  # Python's own
)


@lru_cache(maxsize=4096)
def is_library(frame: str) -> bool:
    return bool(_LIBRARY.search(frame))


def user_frame(stack: Sequence[str]) -> str | None:
    """The innermost frame that is not a framework's. Frames are "file:line", innermost first."""
    return next((frame for frame in stack if not is_library(frame)), None)


@lru_cache(maxsize=4096)
def parse_stack(text: str) -> tuple[str, ...]:
    """The frames of a profile's `source_stack`, which has "file:line:column" on each line."""
    return tuple(re.sub(r"(:\d+):-?\d+$", r"\1", line) for line in text.splitlines() if line)
