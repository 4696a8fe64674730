"""Writes a report in any format. Each renderer is imported only when it is used."""

import os
from collections.abc import Callable, Mapping

from rankdoctor.model.report import Report


def rendered(report: Report, form: str, manuals: Callable[[], Mapping[str, str]], verbose: bool) -> str:
    if form == "json":
        from rankdoctor.render.json import to_json

        return to_json(report)
    if form == "markdown":
        from rankdoctor.render.markdown import to_markdown

        return to_markdown(report)
    if form == "html":
        from rankdoctor.render.html import to_html

        return to_html(report)
    if form == "sarif":
        from rankdoctor.render.sarif import to_sarif

        return to_sarif(report, manuals(), os.getcwd())
    from rankdoctor.render.safe import printable
    from rankdoctor.render.text import to_text

    needs_help = report.verdict != "pass" or any(each.severity != "note" for each in report.findings)
    if report.helpdesk and needs_help:
        return f"{to_text(report, verbose)}\n{printable(report.helpdesk)}"
    return to_text(report, verbose)
