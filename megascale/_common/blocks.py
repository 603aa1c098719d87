"""A report as plain blocks of text, which each format then lays out and escapes for itself."""

from msgspec import Struct, field


class Lead(Struct):
    """The main answer, which opens a report."""

    label: str
    text: str
    tone: str = "neutral"  # "good" or "bad"


class Heading(Struct):
    text: str


class Paragraph(Struct):
    text: str
    quiet: bool = False


class Detail(Struct):
    """A labelled line under an item. A quiet one is shown with less emphasis."""

    label: str
    text: str
    quiet: bool = False


class Item(Struct):
    text: str
    title: str = ""
    details: list[Detail] = field(default_factory=list)
    link: str = ""  # one of our own sources, never text from the input


class Items(Struct):
    items: list[Item]
    numbered: bool = False


class Column(Struct):
    title: str
    numeric: bool = True
    optional: int = 0  # a narrow terminal drops the highest number first, and never drops 0
    meaning: str = ""


class Table(Struct):
    columns: list[Column]
    rows: list[list[str]]
    values: list[list[object]] | None = None  # what the cells sort by, where that differs
    anchors: list[str] | None = None  # on a page, the Fold that each row opens; "" for none


class Facts(Struct):
    """Labelled values, one to a line."""

    pairs: list[tuple[str, str]]


class Code(Struct):
    """Lines that are quoted as they are, such as a log's or a call stack's."""

    lines: list[str]


class Picture(Struct):
    """A plot. Only HTML shows it."""

    name: str
    png: bytes


class Fold(Struct):
    """Detail that a page hides until it is clicked. Other formats show it under a heading."""

    label: str
    blocks: "list[Block]"
    anchor: str = ""


Block = Lead | Heading | Paragraph | Items | Table | Facts | Code | Picture | Fold
