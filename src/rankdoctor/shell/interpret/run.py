"""Works out what shell text would do, without running anything and without looking at any file."""

from collections.abc import Callable, Sequence

from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.report import Unchecked
from rankdoctor.shell.interpret import faults, launch_lines
from rankdoctor.shell.interpret.expansion import MAX_STEPS, TooLong
from rankdoctor.shell.interpret.flow import Interpreter
from rankdoctor.shell.interpret.results import Environment, Reading
from rankdoctor.shell.interpret.state import State
from rankdoctor.shell.interpret.tokens import parsed
from rankdoctor.text.traced import Loose, Traced, location
from rankdoctor.text.words import Argv

MAX_TEXT = 262_144
MAX_LAUNCHES = 256


def interpret(
    text: str, env: Environment, cwd: str, arguments: Sequence[str] | None, is_launch: Callable[[Argv], bool]
) -> Reading:
    """Interpret `text` and return what it does. Bad input never raises an exception.

    `arguments` are the positional parameters from `$1` on, or None if they are not known. `is_launch` tells from a
    command's expanded words whether it is a launch.
    """
    place = location(text)
    what = f"shell text in {place.path}" if place else "shell text"
    if len(text) > MAX_TEXT:
        return Reading(unchecked=[Unchecked(f"the {what}", f"it has more than {MAX_TEXT:,} characters", required=True)])
    given = (Loose.of(Traced(UNKNOWN)),) if arguments is None else tuple(arguments)
    whole = parsed(text)
    shell = Interpreter(State.starting(env, cwd, given), whole, is_launch)
    try:
        shell.run_all(True)
    except (TooLong, RecursionError) as stop:
        why = f"it takes more than {MAX_STEPS:,} steps" if isinstance(stop, TooLong) else "it is nested too deeply"
        shell.reading.unchecked.append(Unchecked(f"the rest of the {what}", why, required=True))
    has_stray = any(each.words[0] in faults.KEYWORDS for each in shell.reading.commands.values())
    if whole.suspect or has_stray or faults.may_have_empty_body(whole):
        shell.reading.fault = faults.first_fault(whole)
    lines = launch_lines.chosen(shell.candidates)
    shell.reading.lines = lines[:MAX_LAUNCHES]
    if len(lines) > MAX_LAUNCHES:
        why = f"it has more than {MAX_LAUNCHES} launches"
        shell.reading.unchecked.append(Unchecked(f"the rest of the {what}", why, required=True))
    return shell.reading
