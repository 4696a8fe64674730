"""Tracks the conditions under which a line is reached.

An atom is a test of one environment variable, as in `Read.given`, or `MAYBE` for anything else. A way is a set of
atoms that all hold. A line has a list of ways, any of which reaches it. Dead code has none.
"""

from typing import List, Tuple

Atom = Tuple[str, str, str]
Ways = List[Tuple[Atom, ...]]

MAYBE = ("", "maybe", "")
ALWAYS: Ways = [()]
PERHAPS: Ways = [(MAYBE,)]
ABSENT_PASSES = ("unset", "!=", "<=")
_OPPOSITE = {"set": "unset", "unset": "set", "==": "!=", "!=": "==", ">": "<=", "<=": ">", "maybe": "maybe"}
_LIMIT = 8


def opposite(atom: Atom) -> Atom:
    return (atom[0], _OPPOSITE[atom[1]], atom[2])


def both(first: Ways, second: Ways) -> Ways:
    """Return the ways in which `first` and `second` both hold."""
    ways = [
        one + tuple(atom for atom in other if atom not in one)
        for one in first
        for other in second
        if not any(atom != MAYBE and opposite(atom) in one for atom in other)
    ]
    return ways if len(ways) < 2 else either([], ways)


def either(first: Ways, second: Ways) -> Ways:
    """Return the ways in which `first` or `second` holds, simplified."""
    ways = list(first)
    pending = list(second)
    while pending:
        new = pending.pop(0)
        if any(set(old) <= set(new) for old in ways):
            continue
        ways = [old for old in ways if not set(new) <= set(old)]
        for old in ways:
            differ = set(old) ^ set(new)
            if len(differ) == 2 and opposite(min(differ)) == max(differ):
                pending.append(tuple(atom for atom in new if atom not in differ))
                break
        else:
            ways.append(new)
    if len(ways) > _LIMIT:
        return [(*(atom for atom in ways[0] if atom != MAYBE and all(atom in way for way in ways)), MAYBE)]
    return ways


def neither(ways: Ways) -> Ways:
    """Return the ways in which none of `ways` holds."""
    result = ALWAYS
    for way in ways:
        result = both(result, [(opposite(atom),) for atom in way])
    return result


class Test:
    """A truth value: the ways in which it is true, and those in which it is false."""

    def __init__(self, yes: Ways, no: Ways) -> None:
        self.yes = yes
        self.no = no

    def __invert__(self) -> "Test":
        return Test(self.no, self.yes)

    def __and__(self, other: "Test") -> "Test":
        return Test(both(self.yes, other.yes), either(self.no, both(self.yes, other.no)) if other.yes else ALWAYS)

    def __or__(self, other: "Test") -> "Test":
        return ~(~self & ~other)


TRUE = Test(ALWAYS, [])
FALSE = ~TRUE
EITHER = Test(PERHAPS, PERHAPS)


def atom_test(name: str, test: str, operand: str = "") -> Test:
    atom = (name, test, operand)
    return Test([(atom,)], [(opposite(atom),)])


def choose(test: Test, one: Test, other: Test) -> Test:
    """Return the test that is `one` where `test` holds, and `other` elsewhere."""
    return Test(
        either(both(test.yes, one.yes), both(test.no, other.yes)),
        either(both(test.yes, one.no), both(test.no, other.no)),
    )
