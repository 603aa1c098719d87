"""Find the ops that a name stands for. Every name that a report prints stands for some."""

from collections.abc import Callable, Iterable, Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import cache
from typing import NamedTuple

from msgspec import convert

from megascale._common.errors import InputError
from megascale._common.units import listing
from megascale.analysis.compute.op_sets import like_sets
from megascale.model.results.base import Row
from megascale.model.results.op_explanation import Group, Member
from megascale.model.scopes import kernel_family, scope_family, stable_scope

_FINDINGS = {"copies": "work:copy", "rematerialization": "pass:remat"}


class Match(NamedTuple):
    kind: str  # one of _TESTS
    name: str
    rows: list[Row]  # in the order given
    others: list[str]  # what else has this name, each as `kind:name`


def _is_op(row: Row, name: str) -> bool:
    own = row["name"]
    return name.lstrip("%") in (own, f"{row['module']}/{own}", f"{row['program_id']}/{own}")


def _is_kernel(row: Row, name: str) -> bool:
    return bool(row["kernel"]) and name in (row["kernel"], kernel_family(row["kernel"]))


def _is_module(row: Row, name: str) -> bool:
    module = row["module"]
    return name in (module, module.removeprefix("jit_"), f"{module}({row['program_id']})")


def _is_scope(row: Row, name: str) -> bool:
    """Whether the op is in this scope, which tables may print with no start or `pallas_call`."""
    groups = (row["scope_group"], row["scope_group"].removesuffix("/pallas_call"))
    if name.startswith(".../"):
        return any(group.endswith(name[3:]) for group in groups)
    return name in groups or name in _spellings(row["scope"] or "")


def _is_in_scope(row: Row, name: str) -> bool:
    paths = (row["scope_group"], *_spellings(row["scope"] or ""))
    return any(f"/{name.strip('/')}/" in f"/{path}/" for path in paths)


@cache
def _spellings(scope: str) -> tuple[str, ...]:
    return (scope, stable_scope(scope), scope_family(scope)) if scope else ()


def _is_source(row: Row, name: str) -> bool:
    """Whether the op comes from this line, or from anywhere in this file."""
    source = f"/{row['source'] or ''}"
    return any(
        text.endswith(f"/{name.lstrip('/')}") for text in (source, source.rpartition(":")[0])
    )


def _fits_glob(row: Row, name: str) -> bool:
    is_glob = "*" in name or "?" in name
    return is_glob and any(fnmatchcase(row[key], name) for key in ("name", "scope_group"))


def _equals(column: str) -> Callable[[Row, str], bool]:
    return lambda row, name: row.get(column) == name


# Where a name has several meanings, the first holds. `KIND:NAME` picks another.
_TESTS: dict[str, Callable[[Row, str], bool]] = {
    "op": _is_op,
    "kernel": _is_kernel,
    "module": _is_module,
    "scope": _is_scope,
    "category": _equals("category"),
    "collective": _equals("collective_kind"),
    "pass": _equals("pass"),
    "work": _equals("work"),
    "source": _is_source,
    "shape": _equals("shape"),
    "under": _is_in_scope,
    "glob": _fits_glob,
}
_LOOSE = ("under", "glob")  # tried only if nothing has the very name


def find(rows: Sequence[Row], wanted: str) -> Match | None:
    """The ops that a name means, and what else it could mean. `rows` are of the table `ops`."""
    kind, _, name = _FINDINGS.get(wanted, wanted).partition(":")
    kinds, name = ([kind], name) if kind in _TESTS and name else (list(_TESTS), wanted)
    found: dict[str, list[Row]] = {}
    for kind in kinds if name else ():
        if found and kind in _LOOSE:
            break
        own = [row for row in rows if _TESTS[kind](row, name)]
        if own and own not in found.values():
            found[kind] = own
    if not found:
        return None
    first, *others = found
    return Match(first, name, found[first], [f"{kind}:{name}" for kind in others])


def not_found(rows: Sequence[Row], wanted: str, more: Iterable[str], where: str) -> InputError:
    """The error for an unknown name, with near matches. `more` are names of things besides ops."""
    columns = ("name", "kernel", "module", "scope_group", "category")
    names = {*more, *(row[column] for row in rows for column in columns if row[column])}
    near = get_close_matches(wanted[:200], sorted(names), 5, 0.5)
    near = near or get_close_matches(wanted[:200], [row["name"] for row in rows], 5, 0.0)
    remedy = f"The closest names are {listing(near, 5)}." if near else ""
    return InputError(wanted, f"the {where} has nothing of this name", remedy, "not_found")


def as_group(match: Match) -> tuple[Group | None, list[Member]]:
    """The sums of a match, and its like ops taken together. One op is no group."""
    if match.kind == "op":
        return None, []
    members = [
        convert(first | _sums([first, *rest]) | {"example": first["name"]}, Member)
        for first, *rest in like_sets(match.rows)
    ]
    members.sort(key=lambda member: (-(member.per_step_ms or 0), -(member.total_ms or 0)))
    return Group(match.kind, match.name, **_sums(match.rows)), members


def _sums(rows: list[Row]) -> Row:
    """A sum is unknown if any row's figure is."""
    sums: Row = {"ops": len(rows)}
    for column in ("total_ms", "per_step", "per_step_ms"):
        values = [row[column] for row in rows]
        sums[column] = None if None in values else float(sum(values))
    return sums
