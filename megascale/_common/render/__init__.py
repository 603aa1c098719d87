"""Lay out report blocks for a terminal, as Markdown or as HTML. Each does its own escaping."""

from collections.abc import Sequence

from megascale._common.blocks import Block, Fold, Heading, Picture


def without_folds(blocks: Sequence[Block]) -> list[Block]:
    """For plain text, which can't fold detail away or show a picture."""
    flat: list[Block] = []
    for block in blocks:
        if isinstance(block, Fold):
            flat += [Heading(block.label), *without_folds(block.blocks)]
        elif not isinstance(block, Picture):
            flat.append(block)
    return flat
