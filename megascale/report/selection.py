"""`--filter`, `--sort`, `--top` and `--table`, on every table of a result."""

import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa
from msgspec import Struct
from msgspec.structs import asdict, replace

from megascale._common.errors import InputError
from megascale._common.patterns import lazy_pattern
from megascale.model.results.base import Document, Row
from megascale.model.results.module_figures import ModuleFigures

D = TypeVar("D", bound=Document)
_OPERATORS = {">=": operator.ge, "<=": operator.le, "!=": operator.ne, "==": operator.eq}
_OPERATORS |= {"=": operator.eq, ">": operator.gt, "<": operator.lt}
_CONDITION = lazy_pattern(rf"\s*([a-z_0-9]+)\s*({'|'.join(_OPERATORS)})\s*(.+?)\s*")
# These lists are the answer itself, so they stay whole unless one is the table asked for.
_ANSWERS = ("findings", "problems", "gates", "warnings", "assumptions", "namesakes", "also")
_NOT_SEARCHED = ("program_id", "layout", "operands")  # nearly any number is in one of them


class Selection(Struct, frozen=True):
    filters: Sequence[str] = ()
    sort: str | None = None
    top: int | None = None  # 0 is all rows; None is each format's own default
    table: str | None = None

    @property
    def columns(self) -> list[tuple[str, str]]:
        """Each column that it names, with the flag that names it."""
        named = [("--filter", m[1]) for text in self.filters if (m := _CONDITION.fullmatch(text))]
        return named + ([("--sort", self.sort.partition(":")[0])] if self.sort else [])


class Listing(NamedTuple):
    """One table's chosen rows."""

    name: str
    columns: list[str]
    rows: list[Row]


class Tables:
    """A result's tables. `whole` has the full form of those that its JSON omits or cuts short."""

    def __init__(self, document: Document, whole: Mapping[str, pa.Table]):
        self._whole = whole
        self._held: dict[str, list[Any]] = {
            name: value
            for name in document.__struct_fields__
            if isinstance(value := getattr(document, name), list)
            # Gates read a saved dump's modules, so none of those may be left out.
            and not (value and isinstance(value[0], str | ModuleFigures))
        }

    def listing(self, selection: Selection, usual: str | None = None) -> Listing:
        """The table that --table names, or else the first that has the selection's columns."""
        names = self._names(selection, usual)
        self._check(selection, names)
        wanted = [column for _, column in selection.columns]
        having = [n for n in names if all(column_named(c, self._columns(n)) for c in wanted)]
        if not having:
            cause = "no one table has all of the columns that --sort and --filter name"
            raise InputError("--table", cause, "Name the table to print.", "bad_option")
        name = next((n for n in having if n == usual or self._held.get(n)), having[0])
        rows = self._select(name, selection)[: selection.top or None]
        return Listing(name, self._columns(name), [_as_row(row) for row in rows])

    def selected(self, document: D, selection: Selection, usual: str | None, cut: bool) -> D:
        """With its tables filtered and sorted, and with `cut` also cut to --top."""
        names = self._names(selection, usual)
        self._check(selection, names)
        changes: dict[str, Any] = {}
        is_partial = False
        for name in filter(self._held.__contains__, names):
            rows = self._held[name]
            if self._applies(name, selection):
                rows = self._select(name, selection)
                is_partial |= len(rows) < len(self._rows(name))
            changes[name] = rows[: selection.top or None] if cut else rows
            is_partial |= len(changes[name]) < len(rows)
        if is_partial and "partial" in document.__struct_fields__:
            changes["partial"] = True
        return replace(document, **changes)

    def sorted_by(self, selection: Selection) -> list[str]:
        """The tables that have the column of --sort."""
        if not selection.sort:
            return []
        column = selection.sort.partition(":")[0]
        return [name for name in self._held if column_named(column, self._columns(name))]

    def _names(self, selection: Selection, usual: str | None) -> list[str]:
        """The tables that the selection acts on, with the command's `usual` one first."""
        every = list(dict.fromkeys([*filter(None, [usual]), *self._held, *self._whole]))
        if selection.table is None:
            return [name for name in every if name not in _ANSWERS or name == usual]
        if selection.table not in every:
            cause = f"this result has no table named {selection.table}"
            raise InputError("--table", cause, f"Use one of: {', '.join(every)}.", "bad_option")
        return [selection.table]

    def _columns(self, name: str) -> list[str]:
        if name in self._whole:
            return list(self._whole[name].column_names)
        return [column for row in self._held.get(name, [])[:1] for column in _as_row(row)]

    def _rows(self, name: str) -> list[Any]:
        held = self._held.get(name)
        if name in self._whole and (held is None or len(held) != self._whole[name].num_rows):
            return list(self._whole[name].to_pylist())
        return held or []

    def _check(self, selection: Selection, names: list[str]) -> None:
        for flag, column in selection.columns:
            if not any(column_named(column, self._columns(name)) for name in names):
                known = dict.fromkeys(c for name in names for c in self._columns(name))
                remedy = f"Use one of: {', '.join(known)}." if known else "The result has no rows."
                raise InputError(flag, f"{column} is not a column", remedy, "bad_option")

    def _applies(self, name: str, selection: Selection) -> bool:
        has_text = any(not _CONDITION.fullmatch(text) for text in selection.filters)
        return has_text or any(column_named(c, self._columns(name)) for _, c in selection.columns)

    def _select(self, name: str, selection: Selection) -> list[Any]:
        """A test or a sort on a column that this table lacks leaves it as it is."""
        columns = self._columns(name)
        tests = [test for text in selection.filters if (test := _test(text, columns))]
        rows = [row for row in self._rows(name) if all(test(_as_row(row)) for test in tests)]
        return _sorted(rows, selection.sort, columns) if selection.sort else rows


def _as_row(row: Row | Struct) -> Row:
    return asdict(row) if isinstance(row, Struct) else row


def column_named(name: str, columns: Collection[str]) -> str | None:
    """The column that a user means, who may leave off its unit: `stall` for `stall_ms`."""
    name = name.replace("-", "_")
    return next((c for c in (name, f"{name}_ms", f"{name}_gbps") if c in columns), None)


def _test(text: str, columns: Collection[str]) -> Callable[[Row], bool] | None:
    match = _CONDITION.fullmatch(text)
    if not match:
        return lambda row: _holds(row, text.lower())
    column, compare, wanted = (
        column_named(match[1], columns),
        _OPERATORS[match[2]],
        match[3].lower(),
    )
    if not column:
        return None

    def passes(row: Row) -> bool:
        value = row[column]
        if isinstance(value, int | float):
            return bool(compare(value, _number(wanted, column)))
        return value is not None and compare(str(value).lower(), wanted)

    return passes


def _holds(row: Row, wanted: str) -> bool:
    texts = (v.lower() for key, v in row.items() if isinstance(v, str) and key not in _NOT_SEARCHED)
    return any(wanted in text or fnmatchcase(text, wanted) for text in texts)


def _number(text: str, column: str) -> float:
    try:
        return float({"true": "1", "false": "0"}.get(text, text))
    except ValueError:
        cause = f"{column} holds numbers, and {text} is not one"
        raise InputError("--filter", cause, "", "bad_option") from None


def _sorted(rows: list[Any], sort: str, columns: Collection[str]) -> list[Any]:
    """Numbers sort largest first and text from A, unless `:asc` or `:desc` says otherwise."""
    name, _, way = sort.partition(":")
    if way not in ("", "asc", "desc"):
        raise InputError("--sort", f"{way} is not asc or desc", "", "bad_option")
    if not (column := column_named(name, columns)):
        return rows
    pairs = [(_as_row(row)[column], row) for row in rows]
    known = [(value, row) for value, row in pairs if value is not None]
    is_number = all(isinstance(value, int | float) for value, _ in known)
    known.sort(
        key=lambda pair: pair[0] if is_number else str(pair[0]),
        reverse=way == "desc" if way else is_number,
    )
    return [row for _, row in known] + [row for value, row in pairs if value is None]
