"""Expands words as bash does, with UNKNOWN for whatever depends on the machine or on a command's output."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.shell.interpret import patterns
from rankdoctor.shell.interpret.arithmetic import Bounds, Expression, exact
from rankdoctor.shell.interpret.results import Expansion, Reading, Setting
from rankdoctor.shell.interpret.state import ARGUMENTS, State, Value
from rankdoctor.shell.interpret.words import Arithmetic, Literal, Parameter, Part, Substitution, Word, parts_of
from rankdoctor.text.counts import parse_count
from rankdoctor.text.traced import Loose, Traced, extent, is_known, joined, spans, standing_for, verbatim

MAX_VALUE = 65536
MAX_WORDS = 4096
MAX_STEPS = 50_000

_SET_BY_SHELL = re.compile(r"[?$!0_-]|BASH\w*|S?RANDOM|SECONDS|LINENO|E?UID|PPID|HOST(NAME|TYPE)|\w+TYPE|EPOCH\w+|"
                         r"PIPESTATUS|FUNCNAME|OPT(ARG|IND)|REPLY|SHLVL|PATH|SHELL|OLDPWD")  # fmt: skip
_SET_BY_LAUNCHER = re.compile(
    r"(SLURM|OMPI|PMIX?|PET|PBS|LSB)_\w+|\w*RANK|\w*WORLD_SIZE|MASTER_ADDR|JOB_COMPLETION_INDEX"
)
_FRACTION = re.compile(r"(?<![\w.])\d*\.\d+(?![\w.])|\b\d+e-\d+")
_ELEMENT = re.compile(r"(\w+)\[(.*)\]")


class TooLong(Exception):
    """The text takes more steps than are allowed."""


class _Piece(NamedTuple):
    text: str
    quoted: bool
    splits: bool = False


_GAP = _Piece("", False)
"""The separator between the elements of an array."""


class Expander:
    def __init__(self, state: State) -> None:
        self.state, self.reading = state, Reading()
        self.steps = 0
        self.assumptions = 0
        """The number of times that a value which depends on an assumed default has been read."""
        self._random_operands = self._bounded_operands = 0

    def output(self, substitution: Substitution) -> str:
        """Return what a command substitution prints."""
        raise NotImplementedError

    def step(self, count: int = 1) -> None:
        self.steps += count
        if self.steps > MAX_STEPS:
            raise TooLong

    def fields(self, words: Iterable[Word]) -> list[str]:
        """Expand words into the fields that a command receives."""
        fields: list[str] = []
        for word in words:
            if isinstance(word, str):
                fields.append(word)
                continue
            for parts in patterns.braced(word):
                fields += self._split(self._pieces(self._expand_tilde(parts)))
        self.step(len(fields) // 4)
        return fields if len(fields) <= MAX_WORDS else [Loose.of(standing_for(UNKNOWN, fields[0]))]

    def string(self, word: Word) -> Traced:
        """Expand a word without field splitting, as in an assignment."""
        if isinstance(word, str):
            return word
        return self.concatenate(
            [" " if piece is _GAP else piece.text for piece in self._pieces(self._expand_tilde(word))]
        )

    def pattern(self, word: Word) -> re.Pattern[str] | None:
        return patterns.compiled(piece[:2] for piece in self._pieces(parts_of(word)))

    def calculate(self, text: str, origin: str = "") -> Traced:
        """Evaluate an arithmetic expression. The result is traced to `origin`, or else to the expression."""
        assumptions, random_operands, bounded_operands = self.assumptions, self._random_operands, self._bounded_operands
        bounds = Expression(Traced(text), self._operand, self._store).value()
        if (fraction := _FRACTION.search(text)) and (place := extent(Traced(text).cut(*fraction.span()))):
            self.reading.fractions[extent(origin) or place] = fraction[0]
        result = standing_for(UNKNOWN if exact(bounds) is None else str(exact(bounds)), origin or text)
        if span := extent(result):
            # Operands that depend on each other, as in `x - x / 3`, would make the range too wide.
            is_random, is_tight = self._random_operands > random_operands, self._bounded_operands < bounded_operands + 2
            if bounds and exact(bounds) is None and (is_random or is_tight):
                self.reading.ranges[span] = bounds
                if is_random:
                    self.reading.random.add(span)
            if self.assumptions > assumptions or self.reading.assumes(text):
                self.reading.assumed.add(span)
        return result

    def read(self, name: str, written: str) -> Value:
        """Return a variable's value. A value that is in no file is traced to the place that reads it."""
        if name in ("*", "#") or (name.isdigit() and name != "0"):
            arguments = as_array(self.state.get(ARGUMENTS))
            value: Value = arguments
            if name == "#":
                value = _count(arguments)
            elif name != "*":
                value = _at(arguments, int(name[:18]) - 1)
        elif name not in self.state.variables and (not is_known(name) or _SET_BY_SHELL.fullmatch(name)):
            value = UNKNOWN
            if name == "RANDOM" and (span := extent(written)):
                self.reading.ranges[span] = (0, 32767)
                self.reading.random.add(span)
        else:
            value = self.state.get(name)
        if isinstance(value, str) and not any(spans(value)):
            if name == "SLURM_ARRAY_TASK_ID" and value == UNKNOWN:
                self._note_task_ids(written)
            return standing_for(value, written)
        if self.reading.assumed and any(map(self.reading.assumes, as_array(value))):
            self.assumptions += 1
        return value

    def _note_task_ids(self, written: str) -> None:
        lowest, highest = (parse_count(self.state.get(f"SLURM_ARRAY_TASK_{each}")) for each in ("MIN", "MAX"))
        if lowest is not None and highest and lowest < highest and (span := extent(written)):
            self.reading.ranges[span] = (lowest, highest)

    def _note_overrun(self, index: str, items: tuple[str, ...], written: str) -> None:
        place, span = extent(index), extent(written)
        bounds = self.reading.ranges.get(place) if place and place not in self.reading.random else None
        if span and bounds and bounds[1] >= len(items) > 0 and is_known(_count(items)):
            self.reading.overruns[span] = (bounds[1], len(items))

    def element(self, name: str, key: str, written: str) -> str | None:
        variable = self.state.variables.get(name)
        if variable and variable.kind == "A":
            entry = self.state.variables.get(f"{name}[{key}]") if is_known(key) else None
            return entry.value if entry and isinstance(entry.value, str) else standing_for(UNKNOWN, written)
        index, value = self.calculate(key), self.read(name, written)
        if not is_known(index) and isinstance(value, tuple):
            self._note_overrun(index, value, written)
        if not is_known(index) or (isinstance(value, str) and not is_known(value)):
            return standing_for(UNKNOWN, written)
        return _at(as_array(value), int(index))

    def concatenate(self, texts: list[str]) -> Traced:
        self.step(sum(map(len, texts)) // 64)
        if sum(map(len, texts)) > MAX_VALUE:
            return standing_for(UNKNOWN, texts[0])
        return Traced(texts[0]) if len(texts) == 1 and not isinstance(texts[0], Loose) else joined(texts)

    def _expand_tilde(self, parts: list[Part]) -> list[Part]:
        first = parts[0] if parts else None
        if not isinstance(first, Literal) or first.quoted or not first.text.startswith("~"):
            return parts
        user, slash, rest = Traced(first.text).partition("/")
        return [Parameter(user, True, "HOME" if user == "~" else UNKNOWN), Literal(slash + rest, False), *parts[1:]]

    def _pieces(self, parts: list[Part]) -> list[_Piece]:
        pieces: list[_Piece] = []
        for part in parts:
            if isinstance(part, Literal):
                pieces.append(_Piece(part.text, part.quoted))
                continue
            self.step()
            if isinstance(part, Parameter):
                pieces += self._parameter(part)
            elif isinstance(part, Arithmetic):
                pieces.append(_Piece(self.calculate(self.string(part.body), part.written), True))
            else:
                pieces.append(_Piece(self.output(part), part.quoted, not part.quoted))
        return pieces

    def _split(self, pieces: list[_Piece]) -> Iterator[str]:
        separators = self.state.variables["IFS"].value if "IFS" in self.state.variables else None
        separators = str(separators) if isinstance(separators, str) else " \t\n"
        field: list[_Piece] = []
        for piece in pieces:
            if piece is _GAP:
                yield from self._field(field)
            elif piece.splits and not is_known(separators):
                field.append(piece._replace(text=standing_for(UNKNOWN, piece.text)))
            elif piece.splits and any(each in piece.text for each in separators):
                text, at = Traced(piece.text), 0
                for gap in gaps(separators).finditer(text):
                    field.append(_Piece(text.cut(at, gap.start()), bool(gap[0].strip()), True))
                    yield from self._field(field)
                    at = gap.end()
                field.append(piece._replace(text=text.cut(at)))
            else:
                field.append(piece)
        yield from self._field(field)

    def _field(self, pieces: list[_Piece]) -> list[str]:
        """Join the pieces into one field, or none if they are empty and unquoted, and clear the list."""
        text = self.concatenate([piece.text for piece in pieces])
        exists = text or any(piece.quoted for piece in pieces)
        loose = UNKNOWN in text and any(
            isinstance(piece.text, Loose) or (piece.splits and UNKNOWN in piece.text) for piece in pieces
        )
        # Assume that no file is named like an option or a setting, so a glob in one stays as it is.
        globs = any(not piece.quoted and ("*" in piece.text or "?" in piece.text) for piece in pieces)
        if globs and not re.match(r"[-^]|[^/]*=", text):
            text, loose = standing_for(UNKNOWN, text), True
        pieces.clear()
        # Text around an unknown part makes at least one word, and is assumed to make exactly one.
        alone = loose and re.fullmatch(f"(--)?({UNKNOWN})+=?", text)
        return [Loose.of(text) if alone else text] if exists else []

    def _parameter(self, part: Parameter) -> list[_Piece]:
        name, operator = part.name, part.operator
        unknown = standing_for(UNKNOWN, part.written)
        key = self.string(part.subscript) if part.subscript is not None else None
        if part.prefix == "!":
            target = self.read(name, part.written)
            name = target if isinstance(target, str) and target.isidentifier() and key is None else UNKNOWN
        value: Value
        if key in ("@", "*"):
            value = self.read(name, part.written)
            value = (Loose.of(Traced(value)),) if isinstance(value, str) and value == UNKNOWN else as_array(value)
        elif key is not None:
            value = self.element(name, key, part.written)
        else:
            value = self.read(name, part.written)
            value = _at(value, 0) if isinstance(value, tuple) and name not in ("@", "*") else value
        if span := extent(part.written):
            given = name in self.state.variables and value is not None
            self.reading.expansions[span] = Expansion(name, operator, value if isinstance(value, str) else None, given)
        if part.prefix == "#":
            size = _count(value) if isinstance(value, tuple) else str(len(value or "")) if _known(value) else UNKNOWN
            value = standing_for(size, part.written)
        elif operator[-1:] in ("-", "=", "+"):
            chosen = self._default_or_alternative(part, name, value)
            if isinstance(chosen, list):
                return chosen
            value = chosen
        elif operator == ":":
            value = self._slice(part, value)
        elif operator and operator[-1] != "?":
            changed = tuple(self._modified(part, Traced(each)) for each in as_array(value))
            value = changed if isinstance(value, tuple) else changed[0] if changed else None
        if not isinstance(value, tuple):
            return [_Piece(Traced(value or unknown.cut(0, 0)), part.quoted, not part.quoted)]
        if part.quoted and "*" in (name, key):
            separator = self.state.get("IFS")
            return [_Piece(joined(value, separator[:1] if isinstance(separator, str) else " "), True)]
        return [piece for each in value for piece in (_GAP, _Piece(each, part.quoted, not part.quoted))][1:]

    def _default_or_alternative(self, part: Parameter, name: str, value: Value) -> Value | list[_Piece]:
        """Expand `${name:-word}`, `${name:=word}` or `${name:+word}`, with or without the colon."""
        text = " ".join(as_array(value))
        is_from_caller = text == UNKNOWN and (
            name.isdigit() or (name not in self.state.variables and part.subscript is None)
        )
        uncertain = UNKNOWN in text and not text.replace(UNKNOWN, "").strip("-= ")
        empty = value in (None, ()) or (not text and part.operator[0] == ":")
        if part.operator[-1] == "+":
            if uncertain:
                return standing_for(UNKNOWN, part.written)
            return "" if empty else self._alternative(part)
        if is_from_caller and (_SET_BY_LAUNCHER.fullmatch(name) or _SET_BY_SHELL.fullmatch(name)):
            return value
        if not empty and not is_from_caller:
            return value
        pieces = self._alternative(part)
        default = self.concatenate([" " if piece is _GAP else piece.text for piece in pieces])
        if is_from_caller and not default:
            return value
        if is_from_caller:
            # Mark only the default's own text. The variables that it names are tracked separately.
            own = extent(part.written)
            inside = [each for each in spans(default) if own and own.start <= each.start <= own.end]
            self.reading.assumed.update(inside or spans(default))
            self.assumptions += 1
        if part.operator[-1] == "=" and name.isidentifier():
            self.state.set(name, default)
            self.reading.settings.append(Setting(part.written.cut(2, 2 + len(name)), default))
            return default
        return pieces

    def _alternative(self, part: Parameter) -> list[_Piece]:
        pieces = self._pieces(part.arguments[0] if part.quoted else self._expand_tilde(part.arguments[0]))
        return [each if each is _GAP else each._replace(splits=not each.quoted) for each in pieces] or [
            _Piece("", part.quoted)
        ]

    def _slice(self, part: Parameter, value: Value) -> Value:
        numbers = [self.calculate(self.string(each)) for each in part.arguments]
        loose = any(isinstance(each, Loose) for each in value) if isinstance(value, tuple) else not _known(value)
        if loose or not all(map(is_known, numbers)):
            unknown = standing_for(UNKNOWN, part.written)
            is_end_of_id = part.name.endswith("ID") and len(numbers) == 1 and re.fullmatch("-[2-9]", numbers[0])
            if is_end_of_id and (span := extent(unknown)):
                self.reading.ranges[span] = (0, 10 ** -int(numbers[0]) - 1)
                self.reading.padded.add(span)
            return (Loose.of(unknown),) if isinstance(value, tuple) else unknown
        whole = (UNKNOWN, *as_array(value)) if part.name in ("@", "*") else "" if value is None else value
        start, length = int(numbers[0]), int(numbers[1]) if numbers[1:] else len(whole)
        if start < 0:
            start += len(whole)
        return whole[:0] if start < 0 else whole[start : length if length < 0 else start + length]

    def _modified(self, part: Parameter, value: Traced) -> str:
        """Apply a case, trim or replace operator to a value."""
        operator, unknown = part.operator, standing_for(UNKNOWN, part.written)
        if not is_known(value) or len(value) > patterns.MAX_MATCHED:
            return Loose.of(unknown) if isinstance(value, Loose) else unknown
        if operator[0] in "^," and not part.arguments[0]:
            count = len(value) if len(operator) == 2 else 1
            head = str(value)[:count]
            return standing_for((head.upper() if operator[0] == "^" else head.lower()) + value[count:], part.written)
        if operator[0] not in "#%/" or not (pattern := self.pattern(part.arguments[0])):
            return unknown
        self.step(len(value) ** 2 // 512 if operator[0] == "/" else len(value) // 32)
        if operator[0] != "/":
            return value if (rest := patterns.trimmed(value, pattern, operator)) is None else rest
        new = self.string(part.arguments[1]) if part.arguments[1:] else ""
        return unknown if "&" in new else patterns.replaced(value, pattern, operator, new)

    def _operand(self, name: Traced) -> Bounds:
        self.step()
        element = _ELEMENT.fullmatch(name)
        value = self.element(element[1], element[2], name) if element else self.read(name, name)
        if name.isidentifier() and is_known(name) and name not in self.state.variables and (place := verbatim(name)):
            self.reading.expansions.setdefault(place, Expansion(name, "", None, given=False))
        value = name if name == UNKNOWN else _at(value, 0) if isinstance(value, tuple) else value
        if value == UNKNOWN:
            if not (span := extent(value)):
                return None
            self._random_operands += span in self.reading.random
            self._bounded_operands += span in self.reading.ranges
            if span in self.reading.padded:
                self.reading.octal_operands[span] = None
            return self.reading.ranges.get(span)
        return Expression(Traced(value or ""), self._operand, self._store).value() if value != name else None

    def _store(self, name: str, value: Bounds) -> None:
        known = exact(value) is not None and "[" not in name
        self.state.set(name.partition("[")[0], str(exact(value)) if known else UNKNOWN)


def gaps(separators: str) -> re.Pattern[str]:
    """Return the pattern that separates two fields, when IFS holds these characters."""
    blanks = "".join(each for each in separators if each in " \t\n")
    others = re.escape("".join(each for each in separators if each not in blanks))
    around = f"[{blanks}]*" if blanks else ""
    alternatives = []
    if others:
        alternatives.append(f"{around}[{others}]{around}")
    if blanks:
        alternatives.append(f"[{blanks}]+")
    return re.compile("|".join(alternatives) or "(?!)")


def as_array(value: Value) -> tuple[str, ...]:
    return value if isinstance(value, tuple) else () if value is None else (value,)


def _known(value: str | None) -> bool:
    return is_known(value or "")


def _count(items: tuple[str, ...]) -> str:
    return UNKNOWN if any(isinstance(each, Loose) for each in items) else str(len(items))


def _at(items: tuple[str, ...], index: int) -> str | None:
    """Return the item at an index. It is unknown if an earlier item may stand for several words."""
    passed = items[: index + 1] if index >= 0 else items[index:]
    if loose := next((each for each in passed if isinstance(each, Loose)), None):
        return standing_for(UNKNOWN, loose)
    return items[index] if -len(items) <= index < len(items) else None
