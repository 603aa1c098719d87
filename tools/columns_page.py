"""Print docs/columns.md from the tables' schemas: python -m tools.columns_page"""

from megascale.model.tables import PUBLIC
from megascale.model.tables.schema import meaning

_OPENING = """# Tables and their columns

`result.tables["collectives"]` gives a table as Arrow, and `megascale analyze --out DIR` writes each
as Parquet and CSV. With `--by host` or `--by core`, the tables of collectives gain those columns.

A column's name ends in its unit: `_ms`, `_ps` (whole picoseconds) or `_gbps` (1e9 bits a second).
An unknown value is null, never 0. [Metrics](metrics.md) explains slack, stall and the step's parts.
"""


def page() -> str:
    lines = [_OPENING]
    for name, schema in PUBLIC.items():
        lines += [f"## {name}\n", f"{schema.metadata[b'about'].decode()}\n"]
        lines += ["| Column | Type | Meaning |", "|---|---|---|"]
        lines += [f"| `{field.name}` | {field.type} | {meaning(field)} |" for field in schema]
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    print(page(), end="")
