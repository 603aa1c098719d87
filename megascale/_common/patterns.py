"""Regular expressions that are compiled when first used.

Compiling one takes 0.1 to 1 ms. A command imports over a hundred, and uses few of them.
"""

import re
from typing import Any, AnyStr, cast


def lazy_pattern(source: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    """As `re.compile`, for a module's constants. Use its methods: `re.search` won't take it."""
    return cast(re.Pattern[AnyStr], _Later(source, flags))


class _Later:
    def __init__(self, source: Any, flags: int):
        self._arguments = source, flags

    def __getattr__(self, name: str) -> Any:
        # The method is kept on this object, so that later calls cost no more than usual.
        found = self.__dict__[name] = getattr(re.compile(*self._arguments), name)
        return found
