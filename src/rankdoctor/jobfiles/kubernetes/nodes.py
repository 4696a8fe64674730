"""A view of composed YAML that keeps source positions. A node that is absent or of the wrong shape is empty."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from rankdoctor.jobfiles.kubernetes.scalars import NULLS, PROPERTIES, Type, plain_type, traced
from rankdoctor.text.source import Source, Span, Unreadable
from rankdoctor.text.traced import Traced

MASKS = str.maketrans("{}", "\ue000\ue001")
"""Hides the braces of a `${VAR}` from the parser, which would read them as a mapping inside `[...]`."""
_UNMASK = str.maketrans("\ue000\ue001", "{}")
_DASH = re.compile(r"[ \t]*-\s+")
_COMMA = re.compile(r"\s*,\s*")


class Unrendered(Unreadable):
    """A template, which is YAML only once Helm, Jinja or `envsubst` has filled it in."""


@dataclass(eq=False)
class Document:
    """One YAML document of a file."""

    source: Source
    composed: Any
    masked: bool = False
    aliased: set[Any] = field(default_factory=set)
    """The composed nodes that an alias names."""
    repeats: list[tuple[Any, Any, Any]] = field(default_factory=list)
    """Each key that a mapping has twice: the mapping, and its earlier and later pair of key and value."""

    @cached_property
    def root(self) -> "Node":
        return Node(self, self.composed)

    def repeated(self) -> Iterator[tuple["Node", "Node"]]:
        """Yield the earlier and the later value of each key that appears twice in a mapping."""
        for mapping, (first, earlier), (second, later) in self.repeats:
            parent = Node(self, mapping)
            yield Node(self, earlier, parent, first), Node(self, later, parent, second)


class Node:
    __slots__ = ("_fields", "composed", "document", "key", "parent")

    def __init__(self, document: Document, composed: Any, parent: "Node | None" = None, key: Any = None) -> None:
        self.document, self.composed, self.parent, self.key = document, composed, parent, key
        self._fields: dict[str, Node] | None = None

    def __bool__(self) -> bool:
        composed = self.composed
        return composed is not None and (composed.id != "scalar" or bool(composed.style) or composed.value not in NULLS)

    def __getitem__(self, path: str) -> "Node":
        """Return the value under a dotted path of keys."""
        node = self
        for name in path.split("."):
            found = (node._fields or node.fields).get(name)
            if found is None:
                return Node(self.document, None, node)
            node = found
        return node

    def __iter__(self) -> Iterator["Node"]:
        return (Node(self.document, item, self) for item in self._content("sequence"))

    @property
    def fields(self) -> dict[str, "Node"]:
        """Return a mapping's fields as Kubernetes reads them.

        The last of several equal keys wins, even if `<<` merges it in after an explicit one.
        """
        if self._fields is None:
            self._fields = {}
            for key, value in self._content("mapping"):
                child = Node(self.document, value, self, key)
                if key.value == "<<" and not key.style:
                    for merged in reversed(list(child) or [child]):
                        self._fields.update(merged.fields)
                else:
                    self._fields[key.value] = child
        return self._fields

    @property
    def type(self) -> Type:
        if self.composed is None:
            return "null"
        shape: Type = self.composed.id
        if shape in ("mapping", "sequence"):
            return shape
        kind = "string" if self.composed.style else plain_type(self.composed.value)
        return "string" if kind == "string" or "!!str" in self._properties()[0] else kind

    @property
    def value(self) -> str:
        """Return a scalar's text, without source positions."""
        value: str = self.composed.value if self.composed is not None and self.composed.id == "scalar" else ""
        return value.translate(_UNMASK) if self.document.masked else value

    @property
    def text(self) -> Traced:
        """Return a scalar's text, with source positions. A null gives empty text."""
        if self.composed is None or self.composed.id != "scalar":
            return Traced()
        text = traced(self.value, self.composed.style, self.span)
        return text if self else text.cut(0, 0)

    def count(self, default: int | None) -> int | None:
        """Return the value as an integer, `default` if it is absent, or None otherwise (as for a placeholder)."""
        if not self:
            return default
        return int(float(self.value)) if re.fullmatch(r"[0-9]{1,9}(\.0)?", self.value) else None

    @property
    def is_true(self) -> bool:
        return self.type == "boolean" and self.value.lower() in ("y", "yes", "on", "true")

    @property
    def span(self) -> Span:
        """Return the node's span, quotes included. For an absent node, return the label of its nearest parent."""
        if self.composed is None:
            assert self.parent is not None
            return self.parent.label
        start, last = self.composed.start_mark.index, self.composed
        if self.document.source.text.startswith(("&", "!"), start):
            start = self._properties().end()
        # A block collection's own end mark comes after the comments that follow it.
        while last.id != "scalar" and not last.flow_style:
            last = last.value[-1][1] if last.id == "mapping" else last.value[-1]
        return Span(self.document.source, start, max(start, last.end_mark.index))

    @property
    def name(self) -> Traced:
        """Return the text of the node's key."""
        return Node(self.document, self.key).text

    @property
    def label(self) -> Span:
        """Return the span of the node's key, or of the node itself if it has no key."""
        return self.span if self.key is None else Node(self.document, self.key).span

    @property
    def shared(self) -> bool:
        """Return whether an alias repeats the node, so that an edit would change other places too."""
        return self.is_aliased or (self.parent is not None and self.parent.shared)

    @property
    def is_aliased(self) -> bool:
        return self.composed in self.document.aliased

    @property
    def entry(self) -> Span | None:
        """Return the span to delete to remove the node from its sequence or mapping and leave valid YAML."""
        if self.composed is None or self.parent is None or self.shared or self._holds_alias(self.composed):
            return None
        source, text = self.document.source, self.document.source.text
        start, end = (self.key or self.composed).start_mark.index, self.span.end
        if self.parent.composed.flow_style:
            if comma := _COMMA.match(text, end):
                return Span(source, start, comma.end())
            before = _before_space(text, start)
            return Span(source, before - 1 if text[before - 1] == "," else start, end)
        lines = Span(source, start if self.key else _before_space(text, start) - 1, end).lines
        lead = text[lines.start : start]
        return lines if (not lead.strip() if self.key else _DASH.fullmatch(lead)) else None

    def _holds_alias(self, composed: Any) -> bool:
        if not self.document.aliased or composed in self.document.aliased:
            return bool(self.document.aliased)
        if composed.id == "mapping":
            return any(self._holds_alias(each) for pair in composed.value for each in pair)
        return composed.id == "sequence" and any(map(self._holds_alias, composed.value))

    def _content(self, shape: str) -> Any:
        return self.composed.value if self.composed is not None and self.composed.id == shape else ()

    def _properties(self) -> re.Match[str]:
        found = PROPERTIES.match(
            self.document.source.text, self.composed.start_mark.index, self.composed.end_mark.index
        )
        assert found
        return found


def _before_space(text: str, at: int) -> int:
    while at and text[at - 1].isspace():
        at -= 1
    return at
