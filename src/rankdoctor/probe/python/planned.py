"""One load of a job's plan. The analysis creates it, and the loader model and the trials follow it."""

from typing import List, Optional, Set

from .. import Json


class Planned:
    """One load. A trial makes it by importing `modules`, and then running the steps if `direct`."""

    def __init__(self, kind: str, target: str, steps: List[Json], when: str = "always") -> None:
        self.key = kind + ":" + target
        self.kind = kind
        self.target = target
        self.steps = steps
        self.when = when
        self.place: Optional[Json] = None
        self.framework: Optional[str] = None
        #: The code around the load continues after these exceptions.
        self.caught: Set[str] = set()
        self.modules: List[str] = []
        self.direct = True
        #: The job's own code has made a load before it that no trial can repeat.
        self.doubtful = False
        #: The job's own code may have changed a variable before it, which a trial does not do.
        self.prepared = False
        self.order = 0
        #: How many loads the walk had found before it.
        self.position = 0
        #: Loads with the same value share a process.
        self.process = ""

    def strength(self) -> int:
        """Rank how much the job depends on the load, from 0 (optional) to 3 (always)."""
        return 0 if self.when == "optional" else 1 if self.caught else 3 if self.when == "always" else 2

    def to_json(self) -> Json:
        # A step holds every variable that the job's code assigns. They may be secret, and it needs only one.
        steps = [dict(step) for step in self.steps]
        for step in steps:
            settings = step.get("settings", {})
            step["settings"] = {name: settings[name] for name in settings if name == step.get("variable")}
        return dict(vars(self), steps=steps, caught=sorted(self.caught))

    @staticmethod
    def from_json(fields: Json) -> "Planned":
        planned = Planned("", "", [])
        vars(planned).update(fields, caught=set(fields["caught"]))
        return planned
