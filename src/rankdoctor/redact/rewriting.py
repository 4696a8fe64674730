"""Visits and rewrites all the text in a model, without needing to know its fields."""

from collections.abc import Iterator
from functools import cache
from typing import Any, Literal, TypeVar, cast, get_args, get_origin

from msgspec import Struct, structs

T = TypeVar("T")

_OWN_WORDS = ("rule", "made_by", "version", "key")
"""The fields that hold rankdoctor's own vocabulary. Like those of a Literal type, they are never rewritten."""


class Rewriter:
    """Copies a model and rewrites its text. An object that is shared in the model is shared in the copy."""

    def __init__(self) -> None:
        self._texts: dict[str, str] = {}
        self._done: dict[int, tuple[object, object]] = {}

    def text(self, text: str) -> str:
        return text

    def words(self, words: list[str]) -> list[str]:
        """Rewrite a sequence of strings, which may be a command."""
        return [self.rewrite(word) for word in words]

    def field(self, owner: object, name: str, value: Any) -> Any:
        return self.rewrite(value)

    def rewrite(self, value: T) -> T:
        if isinstance(value, str):
            if value not in self._texts:
                self._texts[value] = self.text(str(value))
            return cast(T, self._texts[value])
        if not isinstance(value, Struct | dict | list | tuple):
            return value
        if id(value) not in self._done:
            self._done[id(value)] = value, self.copy(value)
        return cast(T, self._done[id(value)][1])

    def copy(self, value: Any) -> object:
        """Copy a struct, dict, list or tuple, and rewrite its contents."""
        if isinstance(value, Struct):
            fields = {name: self.field(value, name, getattr(value, name)) for name in _rewritable_fields(type(value))}
            return structs.replace(value, **fields)
        if isinstance(value, dict):
            return {self.rewrite(key): self.rewrite(each) for key, each in value.items()}
        if hasattr(value, "_fields"):
            return type(value)(*(self.field(value, name, getattr(value, name)) for name in value._fields))
        is_words = len(value) > 1 and all(isinstance(each, str) for each in value)
        return type(value)(self.words(list(value)) if is_words else map(self.rewrite, value))


class Sharer(Rewriter):
    """Merges equal objects into one, so that a thousand equal hosts are processed and stored only once."""

    def __init__(self) -> None:
        super().__init__()
        self._by_repr: dict[str, object] = {}

    def copy(self, value: Any) -> object:
        is_whole = isinstance(value, tuple) or (isinstance(value, Struct) and value.__struct_config__.frozen)
        if not (is_whole or (isinstance(value, dict) and isinstance(next(iter(value), None), str))):
            return super().copy(value)
        if (text := repr(value)) not in self._by_repr:
            self._by_repr[text] = super().copy(value)
        return self._by_repr[text]


def parts(value: object) -> Iterator[tuple[str, Any]]:
    """Yield every string and container in a model, each with the name of the field or key that holds it."""
    pending: list[tuple[str, Any]] = [("", value)]
    seen: set[object] = set()
    while pending:
        name, each = part = pending.pop()
        if not isinstance(each, str | Struct | dict | list | tuple):
            continue
        if (mark := part if isinstance(each, str) else (name, id(each))) in seen:
            continue
        seen.add(mark)
        yield part
        if isinstance(each, Struct):
            pending += [(field, getattr(each, field)) for field in _rewritable_fields(type(each))]
        elif isinstance(each, dict):
            pending += [("", key) for key in each]
            pending += [(key if isinstance(key, str) else "", inner) for key, inner in each.items()]
        elif not isinstance(each, str):
            pending += zip(getattr(each, "_fields", [name] * len(each)), each, strict=True)


@cache
def _rewritable_fields(kind: type[Struct]) -> list[str]:
    def is_fixed(annotation: object) -> bool:
        return get_origin(annotation) is Literal or any(map(is_fixed, get_args(annotation)))

    def is_free(field: structs.FieldInfo) -> bool:
        return field.name not in _OWN_WORDS and (get_origin(field.type) is dict or not is_fixed(field.type))

    return [field.name for field in structs.fields(kind) if is_free(field)]
