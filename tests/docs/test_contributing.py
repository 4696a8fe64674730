"""The rule that the contributor's guide shows works as it is written."""

from rankdoctor.engine.discovery import Rule, rules
from tests.docs.pages import blocks


def test_the_example_rule_finds_its_fault_and_passes_a_near_miss(directory, monkeypatch):
    (source,) = blocks("docs/contributing.md", "python")
    module = {}
    exec(source, module)
    rule = Rule("zero-threads", module["__doc__"], module["STAGE"], module["judge"], (), module["READS"])
    monkeypatch.setitem(rules("files", "both", "all"), rule.id, rule)
    monkeypatch.setattr("rankdoctor.engine.judge.load_rule", lambda name: rule)
    script = "#!/bin/bash\nexport OMP_NUM_THREADS={}\nsrun ./a\n"

    (finding,) = directory.lint(directory.write("zero.sh", script.format(0)))["findings"]

    assert (finding["rule"], finding["location"]["line"]) == ("zero-threads", 2)
    assert directory.lint(directory.write("one.sh", script.format(1)))["findings"] == []
