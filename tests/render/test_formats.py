"""Markdown, SARIF and HTML, as the programs that read them see them."""

import json
import os
import subprocess
import sys
from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt
from msgspec.structs import replace

from rankdoctor.cli.reporting import Reporting
from rankdoctor.model.report import Edit, Evidence, Finding, Fix, Location, Report, Unchecked
from rankdoctor.snapshot.setups import setups_of
from tests.snapshot.support import VERSION_1, altered, rankdoctor, stored, views_of, with_views
from tests.support import require

MARKUP = "/opt/<img src=x onerror=document.title='run'></td></pre><script>document.title='run'</script>\"&amp;"


def finding(**fields):
    usual = {"rule": "absent-library", "category": "library-missing", "severity": "error", "confidence": "confirmed"}
    return Finding(**usual | {"subject": None, "title": "it fails"} | fields)


def render(form, report, **manuals):
    return Reporting(form, None, (), False).render(report, manuals)


def test_markdown_is_short_and_has_what_maintainers_ask_for():
    page = rankdoctor("report", VERSION_1, "--format", "markdown").stdout

    rows = {line.split()[0]: line for line in page.splitlines() if line}
    assert "Open MPI 4.1.4 at" in rows["MPI"] and "2.9.0" in rows["hwloc"] and "1.17.0" in rows["libfabric"]
    assert "mpirun.openmpi" in rows["launcher"] and "LD_LIBRARY_PATH=/opt/kernels/lib" in rows
    assert len(page) < 5000


@pytest.mark.parametrize(
    "text", [MARKUP, "a``b` ```\n# c", "[a](http://b.example) ![i](j)", "**a** _b_ ~~c~~ | @d #12", "`a`<b>`c`\\"]
)
def test_text_stays_text_in_markdown(text):
    faulty = finding(title=text, evidence=(Evidence(text),), fixes=(Fix(text, command=("ls", text)),))
    report = Report(verdict="fail", findings=[faulty], unchecked=[Unchecked(text, text)], checked=(text,))

    def structure(report):
        tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(render("markdown", report))
        inline = [child for each in tokens for child in each.children or ()]
        prose = "".join(each.content for each in inline if each.type == "text")
        return [each.type for each in [*tokens, *inline] if each.type not in ("text", "code_inline")], prose

    plain = finding(evidence=(Evidence("x"),), fixes=(Fix("x", command=("ls",)),))
    kinds, prose = structure(report)

    assert kinds == structure(replace(report, findings=[plain], unchecked=[Unchecked("x", "y")], checked=("x",)))[0]
    assert not set(prose) & set("@#<")


def test_markdown_fits_an_issue_however_much_was_found():
    many = [finding(title=f"fault {n}", evidence=(Evidence("word " * 200),) * 30) for n in range(300)]

    page = render("markdown", Report(verdict="fail", findings=many))

    assert len(page) < 65_536 and "fault 0" in page and "more findings" in page


def test_sarif_has_rules_regions_relative_uris_fixes_and_notifications(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path, lines = str(tmp_path / "jobs/my job.sh"), ["é=1\n", "srun  é \\\n", "  old tail\n"]
    edit = Edit(path, None, 2, 7, "é \\\n  old", "new", True)
    secret = Edit(path, None, 1, 1, "TOKEN=Zq81xPlanted7w", "TOKEN='Zq81xPlanted7w'", True)
    findings = [
        finding(location=Location(path, 2, 7), fixes=(Fix("mend", edits=(edit,)), Fix("export", edits=(secret,)))),
        finding(rule="a-signature", severity="note", evidence=(Evidence("says", path="/var/log/job.out", line=9),)),
        finding(),
    ]
    report = Report(verdict="fail", findings=findings, unchecked=[Unchecked("the image", "not given", required=True)])

    log = json.loads(render("sarif", report, **{"a-signature": "A summary.\n\nMore."}))

    (run,) = log["runs"]
    rules, results = run["tool"]["driver"]["rules"], run["results"]
    assert log["version"] == "2.1.0"
    assert [rules[each["ruleIndex"]]["id"] for each in results] == [each.rule for each in findings]
    assert rules[0]["help"]["text"] == "A summary.\n\nMore." and len(rules[1]["help"]["text"]) > 200
    places = [each["locations"][0]["physicalLocation"] for each in results]
    assert [each["artifactLocation"]["uri"] for each in places] == ["jobs/my%20job.sh", "file:///var/log/job.out", "."]
    assert places[0]["region"] == {"startLine": 2, "startColumn": 7}
    (fix,) = results[0]["fixes"]
    (replacement,) = fix["artifactChanges"][0]["replacements"]
    region = replacement["deletedRegion"]
    before, after = (
        lines[region["startLine"] - 1][: region["startColumn"] - 1],
        lines[region["endLine"] - 1][region["endColumn"] - 1 :],
    )
    assert before + replacement["insertedContent"]["text"] + after == "srun  new tail\n"
    (notification,) = run["invocations"][0]["toolExecutionNotifications"]
    assert notification == {"level": "warning", "message": {"text": "could not check: the image: not given"}}


def test_libs_takes_the_common_options():
    result = rankdoctor("libs", "libnone.so.9", "--format", "sarif")
    assert (result.exit_code, json.loads(result.stdout)["runs"][0]["results"][0]["ruleId"]) == (1, "load-missing")
    assert rankdoctor("libs", "libnone.so.9", "--ignore", "load-missing").exit_code == 0
    assert rankdoctor("libs", "/bin/sh", "--strict", env={"LD_PRELOAD": "libnone.so.9"}).exit_code == 1
    assert "libc.so.6" in rankdoctor("libs", "/bin/sh", "--format", "html").stdout
    named = rankdoctor("libs", "libnone.so.9", "--anonymize", env={"LD_LIBRARY_PATH": "/home/carol/lib"}).stdout
    assert "/home/user" in named and "carol" not in named


class Page(HTMLParser):
    """Each element as (tag, attributes, the text that follows its start)."""

    def __init__(self, html):
        super().__init__()
        self.elements = []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.elements.append([tag, dict(attributes), ""])

    def handle_data(self, data):
        if self.elements:
            self.elements[-1][2] += data

    def all(self, tag, kind=None):
        return [each[1:] for each in self.elements if each[0] == tag and kind in (None, each[1].get("class"))]


def thousand_hosts():
    snapshot = stored()
    odd = {17: {"facts": {"kernel": "5.4"}}, 777: {"env": {"LD_LIBRARY_PATH": MARKUP}}}
    views = [altered(views_of(snapshot)[0], f"gpu{n:04}", **odd.get(n, {})) for n in range(1, 1001)]
    snapshot = with_views(snapshot, views)
    faulty = finding(title=f"`{MARKUP}` is missing", hosts=("gpu0500",), fixes=(Fix("look", command=("ls", MARKUP)),))
    return replace(snapshot.report, findings=[faulty], setups=setups_of(snapshot), command=None)


def test_the_page_of_a_thousand_hosts_in_a_browser(tmp_path):
    require.root()
    require.programs("chromium", "unshare")
    (tmp_path / "page.html").write_text(html := render("html", thousand_hosts()))
    assert len(html) < 200_000

    browser = ["chromium", "--headless", "--no-sandbox", "--disable-gpu", f"--user-data-dir={tmp_path}", "--dump-dom"]
    dom = subprocess.run(
        ["unshare", "--net", *browser, f"file://{tmp_path}/page.html#gpu0777"],
        env={"PATH": os.environ["PATH"], "HOME": str(tmp_path)},
        capture_output=True,
        text=True,
        check=True,
    )

    page = Page(dom.stdout)
    assert [text for _, text in page.all("title")] == ["rankdoctor: fail"]
    assert [text.strip() for _, text in page.all("body")] == [""]
    assert (len(page.all("script")), page.all("img")) == (1, [])
    assert sorted(text.strip() for _, text in page.all("td", "odd")) == [MARKUP, "5.4"]
    marks = {each["title"].partition(":")[0]: each.get("class") for each, _ in page.all("a")}
    assert len(marks) == 1000
    assert {host: kind for host, kind in marks.items() if kind} == {
        "gpu0017": "warning",
        "gpu0500": "error",
        "gpu0777": "warning",
    }
    # The page's own script has run, under its policy, and left the one host's row.
    assert [each["data-hosts"] for each, _ in page.all("tr") if "data-hosts" in each and "hidden" not in each] == [
        "gpu0777"
    ]
    assert any(text.startswith("libkernels.so.1") for _, text in page.all("b"))


def test_sarif_doubles_every_brace(tmp_path):
    (tmp_path / "job.sbatch").write_text("#!/bin/bash\n#SBATCH --nodes=${NODES}\nsrun true\n")
    argv = [sys.executable, "-m", "rankdoctor", "lint", "--format", "sarif", "job.sbatch"]

    (run,) = json.loads(subprocess.run(argv, cwd=tmp_path, capture_output=True).stdout)["runs"]

    assert "${{NODES}}" in run["results"][0]["message"]["text"]
