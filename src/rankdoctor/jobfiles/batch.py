"""A batch script, and the request that its directives make."""

from dataclasses import dataclass

from rankdoctor.jobfiles.workload import Invocation, Script
from rankdoctor.launch.request import JobRequest
from rankdoctor.launch.schedulers.base import Scheduler
from rankdoctor.launch.slurm.directives import Directive, Header, Word
from rankdoctor.launch.slurm.foreign_directives import translate_directives
from rankdoctor.launch.slurm.request import read_request
from rankdoctor.text.source import Source, Span
from rankdoctor.text.traced import Traced, standing_for, written


class Directives:
    """The scheduler directives of a batch script, and the request that they make."""

    def __init__(self, source: Source, text: Traced, header: Header, invocation: Invocation) -> None:
        self.source, self.header = source, header
        self.overrides = invocation.options
        options = {each.name: self.traced(each) for each in header.directives}
        self.foreign = translate_directives(text, {**options, **invocation.options})
        if header.components > 1 or invocation.is_heterogeneous:
            self.request = JobRequest(is_heterogeneous=True)
        else:
            self.request = read_request({**options, **self.foreign.options, **invocation.options})

    def value(self, option: str) -> str | None:
        """Return the value that takes effect for an option, given by its long name."""
        return self.request.options.get(option)

    def span(self, word: Word) -> Span:
        start = self.source.offset(word.line, word.column)
        return Span(self.source, start, start + len(word.written))

    def traced(self, directive: Directive) -> str | None:
        """Return the directive's value, traced to its position in the file."""
        value, span = directive.value, self.span(directive.words[-1])
        if value is None:
            return None
        if (at := span.text.rfind(value)) < 0:
            return standing_for(value, span)
        return written(self.source, span.start + at, span.start + at + len(value))


@dataclass(eq=False, kw_only=True)
class OtherBatch(Script):
    """A batch script for PBS, LSF or Grid Engine."""

    scheduler: Scheduler
    request: JobRequest


@dataclass(eq=False, kw_only=True)
class Batch(Script):
    directives: Directives
