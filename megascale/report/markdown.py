"""Blocks as Markdown, for a pull request."""

from collections.abc import Sequence

from megascale._common.blocks import Block, Heading, Item, Items, Lead, Paragraph
from megascale._common.text import markdown, markdown_table


def render(blocks: Sequence[Block]) -> str:
    return "\n".join(map(_block, blocks))


def _block(block: Block) -> str:
    if isinstance(block, Lead):
        return f"## {markdown(block.label)}\n\n{markdown(block.text)}\n"
    if isinstance(block, Heading):
        return f"### {markdown(block.text)}\n"
    if isinstance(block, Paragraph):
        return f"{markdown(block.text)}\n"
    if isinstance(block, Items):
        return "".join(_item(item, "1." if block.numbered else "-") for item in block.items)
    return markdown_table([column.title for column in block.columns], block.rows)


def _item(item: Item, mark: str) -> str:
    title = f"**{markdown(item.title)}**: " if item.title else ""
    details = [f"{detail.label}: {markdown(detail.text)}" for detail in item.details]
    if item.link:
        details.append(f"[Source]({item.link})")
    return f"{mark} {title}{markdown(item.text)}\n" + "".join(f"   - {line}\n" for line in details)
