"""Prints docs/rules.md, the rule reference, from the rules' own manual pages."""

from rankdoctor.engine.discovery import rules

_COMMANDS = {
    "ranks": "check",
    "files": "lint",
    "both": "check, lint",
    "all": "check, lint, inspect",
    "sample": "inspect",
    "request": "`check`, `inspect`",
    "scheduler": "inspect",
}
_HEAD = """\
# Rules

`make schema` writes this page from the rules. `rankdoctor rules ID` shows the same text, and also that of each log
signature of [`explain`](explain.md).

| Rule | In | Finds |
|---|---|---|
"""


def page():
    ordered = sorted(rules().values(), key=lambda rule: rule.id)
    rows = "".join(f"| [{rule.id}](#{rule.id}) | {_COMMANDS[rule.reads]} | {rule.summary} |\n" for rule in ordered)
    return _HEAD + rows + "".join(f"\n## {rule.id}\n\n{rule.manual}" for rule in ordered)


if __name__ == "__main__":
    print(page(), end="")
