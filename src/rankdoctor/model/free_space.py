"""The question about the free space under directories that not every check looks at."""

from rankdoctor.model.questions import Question
from rankdoctor.model.resources import Space


class FreeSpace(Question[tuple[Space, ...]], frozen=True):
    by = "host.resources:spaces"
    answer = tuple[Space, ...]
    about = "free space for the job's output"

    directories: tuple[str, ...]
