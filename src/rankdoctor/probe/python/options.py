"""Follows an `argparse` parser: the options it declares, and the values that this command line gives them."""

import re
from typing import Any, List, Optional

from .. import Json
from ..secrets import is_withheld
from .values import OPEN, UNKNOWN, Call, Class, Instance, Names, Value, argument, is_plain, items_of

_ACTIONS = (None, "store", "store_true", "store_false", "store_const", "count")


class Parser:
    def __init__(self, call: Call, place: Optional[Json]) -> None:
        self.place = place
        self.abbreviates = call.named.get("allow_abbrev", True) is not False
        self.declared: List[Call] = []
        self.required: List[Call] = []
        self.defaults: Names = {}
        self.local_rank: Optional[Json] = None
        self.local_rank_required = False
        #: It may have options that were not seen.
        self.is_open = bool({OPEN, "prefix_chars", "fromfile_prefix_chars"} & set(call.named))
        parents = items_of(call.named.get("parents", []))
        for parent in [UNKNOWN] if parents is None else parents:
            self.is_open = self.is_open or not isinstance(parent, Parser) or parent.is_open
            if isinstance(parent, Parser):
                self.declared += parent.declared
                self.defaults.update(parent.defaults)
                self.local_rank = self.local_rank or parent.local_rank
                self.local_rank_required = self.local_rank_required or parent.local_rank_required

    def add(self, call: Call, place: Optional[Json], certain: bool) -> None:
        if not call.args or not all(isinstance(flag, str) for flag in call.args):
            self.is_open = True
            return
        self.declared.append(call if certain else call._replace(named=dict(call.named, default=UNKNOWN)))
        if certain and call.named.get("required") is True and call.args[0].startswith("-"):
            self.required.append(call)
        if any(re.match("--local[-_]rank$", flag) for flag in call.args):
            self.local_rank, self.local_rank_required = place, certain and call.named.get("required") is True

    def describe(self, strict: bool) -> Json:
        """Describe the parser as a `model.python.Parser`."""
        options = [flag for call in self.declared for flag in call.args if flag.startswith("-")]
        names = ("place", "abbreviates", "local_rank", "local_rank_required")
        described = dict({name: getattr(self, name) for name in names}, options=options, strict=strict)
        # A positional argument with argparse.REMAINDER takes all that follows it.
        counts = [call.named.get("nargs") for call in self.declared]
        is_count = [each is None or isinstance(each, int) or each in ("?", "*", "+") for each in counts]
        required = [call.args for call in self.required]
        return dict(described, takes_any_option=not all(is_count), required=required, choices=self._choices())

    def _choices(self) -> Json:
        """Return the values that each option accepts, where they are listed as strings."""
        choices: Json = {}
        for call in self.declared:
            listed = items_of(call.named.get("choices", UNKNOWN))
            is_text = getattr(call.named.get("type"), "name", "") == "builtins.str" or "type" not in call.named
            if listed and is_text and "action" not in call.named and all(type(each) is str for each in listed):
                choices.update(dict.fromkeys(call.args, listed))
        return choices

    def parse(self, call: Call, argv: List[Value]) -> Instance:
        """Return the namespace that the real `argparse` produces when given only constants and built-in types."""
        import argparse

        class Quiet(argparse.ArgumentParser):
            def error(self, message: str) -> Any:
                raise ValueError(message)

        words = argument(call, 0, "args")
        words = items_of(argv[1:] if words is None and OPEN not in argv else words)
        values: Names = {}
        if words is not None and is_plain(tuple(words)) and argument(call, 1, "namespace") is None:
            parser = Quiet(add_help=False, conflict_handler="resolve", allow_abbrev=self.abbreviates)
            try:
                for declared in self.declared:
                    parser.add_argument(*declared.args, **_harmless(declared.named))
                parser.set_defaults(**{k: v for k, v in self.defaults.items() if isinstance(k, str)})
                namespace, rest = parser.parse_known_args(words)
                # A word left over may belong to an option that was not seen, and change any value.
                values = {} if OPEN in self.defaults or (rest and self.is_open) else vars(namespace)
            except (ValueError, TypeError, argparse.ArgumentError):
                pass
        # The probe is not given an argument that may be a credential, so its value is not known.
        values = {name: UNKNOWN if is_withheld(str(value)) else value for name, value in values.items()}
        # A launcher may add `--local-rank`.
        values.pop("local_rank", None)
        return Instance(Class("Namespace", {}, [UNKNOWN]), values)


def _harmless(named: Names) -> Names:
    """Reduce the keywords of `add_argument` to those that run none of the job's code."""
    kept = {name: named[name] for name in ("default", "dest", "const", "nargs", "action") if name in named}
    converter = getattr(named.get("type"), "name", "builtins.str" if "type" not in named else "")
    simple = kept.get("action") in _ACTIONS and OPEN not in named
    if not simple:
        kept.pop("action", None)
        kept.update(nargs=kept.get("nargs", "?"), const=UNKNOWN, default=UNKNOWN)
    if hasattr(kept.get("nargs"), "name"):
        # argparse.REMAINDER, the one such constant in use.
        kept["nargs"] = "..."
    if kept.get("action") in (None, "store"):
        kept["type"] = {"builtins.int": int, "builtins.str": str}.get(converter if simple else "", _unknown)
    if not is_plain(kept.get("default")) and not (kept.get("type") is str and hasattr(kept["default"], "reads")):
        kept["default"] = UNKNOWN
    return kept


def _unknown(word: str) -> Value:
    return UNKNOWN
