"""The report as Markdown, and as HTML for notebooks."""

import re
from html import escape

from haltdecode.model.outcome import Outcome
from haltdecode.report import rows
from megascale._common.text import markdown as as_markdown
from megascale._common.text import markdown_table, one_line


def fenced(lines: list[str]) -> str:
    """A code block that no line within it can close."""
    text = "\n".join(map(one_line, lines))
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}text\n{text}\n{fence}\n"


def _lists(result: Outcome) -> dict[str, list[str]]:
    lists = {
        "Notes": result.notes,
        "Not covered by this evidence": result.not_covered,
        "Problems in reading": [
            f"{problem.file}: {problem.message}" for problem in result.problems
        ],
    }
    return {title: items for title, items in lists.items() if items}


def markdown(result: Outcome) -> str:
    parts = [f"## {as_markdown(rows.headline(result))}\n"]
    if root := result.root_cause:
        parts.append(
            "".join(f"- **{name}:** {as_markdown(value)}\n" for name, value in rows.facts(result))
        )
        if result.chain:
            stages = (f"- **{role}:** {as_markdown(text)}\n" for role, text in rows.chain(result))
            parts += ["### What happened\n", "".join(stages)]
        parts += [
            "### Evidence\n",
            *(
                f"{as_markdown(e.file)}, line {e.line}:\n\n{fenced([e.text])}"
                for e in root.evidence
            ),
        ]
        if root.fields:
            parts.append(markdown_table(("Field", "Value"), root.fields.items()))
        parts += [
            "### Incidents\n",
            markdown_table(rows.SUMMARY_HEADER, rows.summary(result.findings)),
        ]
    for title, items in _lists(result).items():
        parts += [f"### {title}\n", "".join(f"- {as_markdown(item)}\n" for item in items)]
    return "\n".join(parts)


def html(result: Outcome) -> str:
    """Colours are inherited, to suit light and dark themes."""

    def text(value: str) -> str:
        return escape(one_line(value))

    def row(cells: tuple[str, ...], tags: str) -> str:
        styled = 'style="text-align:left;vertical-align:top;padding:2px 10px"'
        names = ["th" if tag == "h" else "td" for tag in tags]
        return (
            "<tr>"
            + "".join(f"<{n} {styled}>{text(c)}</{n}>" for n, c in zip(names, cells, strict=True))
            + "</tr>"
        )

    parts = [f"<h3>{text(rows.headline(result))}</h3>"]
    if root := result.root_cause:
        quoted = "\n".join(text(f"{e.file}:{e.line}: {e.text}") for e in root.evidence)
        parts += [
            "<table>",
            *(row(fact, "hd") for fact in rows.facts(result) + rows.chain(result)),
            f'</table><h4>Evidence</h4><pre style="white-space:pre-wrap">{quoted}</pre>',
            "<details><summary>Fields</summary><table>",
            *(row(field, "hd") for field in root.fields.items()),
            f"</table></details><h4>Incidents</h4><table>{row(rows.SUMMARY_HEADER, 'hhhhh')}",
            *(row(cells, "ddddd") for cells in rows.summary(result.findings)[:100]),
            "</table>",
        ]
    for title, items in _lists(result).items():
        parts += [
            f"<h4>{title}</h4><ul>",
            *(f"<li>{text(item)}</li>" for item in items[:100]),
            "</ul>",
        ]
    # The classes keep MathJax from reading a log's dollar signs as a formula.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore" style="max-width:60em">{"".join(parts)}</div>'
    )
