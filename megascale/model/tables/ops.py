"""Tables about what runs inside a slice."""

from megascale.model.tables.identity import OP
from megascale.model.tables.schema import public, real, text

ICI_KIND = text("kind", "The kind of collective, such as `all-gather`.")

ICI = public(
    "ici",
    "A row for each op of an in-slice (ICI) collective.",
    [
        *(*OP, ICI_KIND),
        real("occurrences", "How many times it ran, as a mean over cores."),
        real("total_ms", "How long it held the core over the whole capture, as a mean over cores."),
    ],
)
