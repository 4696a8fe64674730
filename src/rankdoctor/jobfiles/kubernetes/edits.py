"""Minimal edits to a manifest's structure. Each function returns no edit if the text does not allow one."""

import json
from collections.abc import Mapping, Sequence
from itertools import pairwise

from rankdoctor.jobfiles.kubernetes.nodes import Node
from rankdoctor.model.report import Edit
from rankdoctor.text.source import Span


def in_quotes(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def as_items(old: Sequence[Node], words: Sequence[str]) -> tuple[Edit, ...]:
    """Return the edit that replaces consecutive items of a sequence with these words."""
    first, parent = old[0].span, old[0].parent
    span = first._replace(end=old[-1].span.end)
    gaps = (span.source.text[one.span.end : other.span.start] for one, other in pairwise(old))
    if parent is None or any(each.shared or each.parent is not parent for each in old) or "#" in "".join(gaps):
        return ()
    lead = span.source.text[span.lines.start : span.start]
    if parent.composed.flow_style:
        return (span.edit(", ".join(map(in_quotes, words))),)
    if lead.strip() != "-":
        return ()
    # A block scalar's span includes its trailing newlines.
    span = span._replace(end=span.start + len(span.text.rstrip()))
    return (span.edit((span.source.newline + lead).join(map(in_quotes, words))),)


def with_item(owner: Node, key: str, item: Mapping[str, object]) -> tuple[Edit, ...]:
    """Return the edit that adds a mapping to the sequence under `key`, creating the sequence if necessary."""
    sequence, source = owner[key], owner.document.source
    if owner.shared or sequence.shared or (key in owner.fields and not list(sequence)):
        return ()
    # Insert it before the first item, or else before the owner's last key: no block scalar or comment is open there.
    holder = sequence or owner
    beside = next(iter(sequence)) if sequence else list(owner.fields.values())[-1]
    if beside.shared:
        return ()
    start = beside.label.start
    if holder.composed.flow_style:
        new = json.dumps(item) if sequence else f'"{key}": [{json.dumps(item)}]'
        return (Span(source, start, start).edit(f"{new}, "),)
    line = Span(source, start, start).lines.start
    lead = source.text[line:start]
    if lead.strip() != ("-" if sequence else ""):
        return ()
    dash = lead if sequence else f"{lead}- "
    lines = [f"{' ' * len(dash) if at else dash}{text}" for at, text in enumerate(_block(item))]
    lines = lines if sequence else [f"{lead}{key}:", *lines]
    return (Span(source, line, line).edit("".join(each + source.newline for each in lines)),)


def _block(mapping: Mapping[str, object]) -> list[str]:
    """Format a mapping as lines of block-style YAML."""
    lines = []
    for key, value in mapping.items():
        nested = isinstance(value, Mapping) and [f"  {line}" for line in _block(value)]
        lines += [f"{key}:", *nested] if nested else [f"{key}: {value}"]
    return lines
