"""Offers `module load` for a library, program or Python package that one of the site's modules provides."""

import re
import shlex
from collections.abc import Mapping, Sequence

from rankdoctor.analysis.builds.choice import BuildCandidate, Preference, choose_build
from rankdoctor.engine.context import Ask, HostContext
from rankdoctor.launch.shell.shells import ShellScript
from rankdoctor.launch.shell.text import ShellTextLauncher
from rankdoctor.model.modules import ModuleLoad, Providers, SearchPath
from rankdoctor.model.report import Evidence, Fix
from rankdoctor.text.wording import listed

_MOST_SHOWN = 8
_DEFINES_MODULE = r"(module|ml)\s|(source|\.)\s+\S*(modules?\.sh|lmod\S*|/init/\w+|/etc/profile)\b"
_ACTIVATES = r"(source|\.|conda|mamba|micromamba)\s.*activate\b"


def ask_for_modules(host: HostContext, variable: SearchPath, names: Sequence[str]) -> list[Ask]:
    """Ask which modules provide these files, if the site has modules.

    A rule adds this to its other questions and does not wait for the answer, which a snapshot may lack.
    """
    has_modules = any(env.get("MODULEPATH") for env in (host.view.env, host.context.shell.env))
    wanted = tuple(dict.fromkeys(filter(None, names)))[:_MOST_SHOWN]
    return host.pending(Providers(variable, wanted)) if wanted and has_modules and not host.context.model else []


def providers_of(host: HostContext, path: str) -> list[ModuleLoad]:
    """Return the loads that put this file within reach."""
    answers = (answer for question, answer in host.view.answers.items() if isinstance(question, Providers))
    return [load for answer in answers for load in answer if load.path == path]


def prefer_loaded_modules(host: HostContext) -> Preference:
    """Prefer a build whose module can be loaded beside those that the job has loaded."""

    def fits(candidate: BuildCandidate) -> int:
        loads = providers_of(host, candidate.path)
        return not loads or any(not load.complaint and not load.replaces for load in loads)

    return Preference("its module goes with the modules that are loaded", fits)


def offer_module(host: HostContext, variable: SearchPath, name: str) -> tuple[list[Evidence], list[Fix]]:
    """Choose among the modules that provide a program or a Python package. Return the evidence and the fixes."""
    loads = [load for load in host.view.answer(Providers(variable, (name,))) or () if not load.complaint]
    candidates = [BuildCandidate(load.path, load.path) for load in loads]
    defaults = {load.path for load in loads if load.is_default}
    is_default = Preference("its module is the site's default version", lambda each: each.path in defaults)
    choice = choose_build(host, candidates, [prefer_loaded_modules(host), is_default])
    if choice.chosen:
        evidence, fixes = offer_module_of(host, choice.chosen.path)
        return [*choice.evidence(host), *evidence], fixes
    if choice.remaining:
        paths = [each.path for each in choice.remaining]
        return list_modules(host, paths), [Fix("load the module that the job was written for")]
    return choice.evidence(host), []


def list_modules(host: HostContext, paths: Sequence[str]) -> list[Evidence]:
    """Say how to load each of several builds."""
    commands = dict.fromkeys(load.command for path in paths for load in providers_of(host, path) if not load.complaint)
    return [host.evidence(f"each of these provides a build: {listed(commands, _MOST_SHOWN)}")] if commands else []


def offer_module_of(host: HostContext, path: str) -> tuple[list[Evidence], list[Fix]]:
    """Return the evidence and the fixes for loading the module that provides this file, if one does."""
    loads = [load for load in providers_of(host, path) if not load.complaint]
    if not loads:
        return [], []
    load = min(loads, key=lambda each: (not each.is_tried, len(each.replaces), not each.is_default, len(each.names)))
    text = f"the module `{load.names[-1]}` provides `{path}`, and is not loaded"
    if load.names[1:]:
        text += f"; it needs {listed(load.names[:-1])} first"
    if load.replaces:
        text += f"; loading it unloads {listed(load.replaces)}"
    return [host.evidence(text)], _fixes(host, load)


def explain_failed_load(command: str, known: Mapping[str, Sequence[ModuleLoad]]) -> tuple[list[str], str | None]:
    """Say what the site has in place of the modules that a command could not load.

    Return the sentences, and the corrected command if there is only one way to load each module.
    """
    words, sentences = command.split(), []
    is_certain = True
    for name, loads in known.items():
        if not loads or (name not in words and "$" not in command):
            continue
        same = [each for each in loads if name in (each.names[-1], each.names[-1].rpartition("/")[0])]
        if same and not all(each.names[1:] for each in same):
            continue  # The module is within reach, and has failed for another reason.
        if same:
            ways = list(dict.fromkeys((*each.names[:-1], name) for each in same))
            start = f"`{name}` exists, but other modules have to be loaded first"
        else:
            ways = [each.names for each in loads]
            ways = [each for each in ways if each[-1].lower() == name.lower()] or ways
            start = f"no `{name}` was found; the closest that the site has"
        sentences.append(f"{start}: {listed(map(' '.join, ways), _MOST_SHOWN)}")
        if len(ways) == 1 and name in words:
            at = words.index(name)
            words[at : at + 1] = [shlex.quote(each) for each in ways[0]]
        else:
            is_certain = False
    return sentences, " ".join(words) if sentences and is_certain else None


def _fixes(host: HostContext, load: ModuleLoad) -> list[Fix]:
    """Return the fixes that load the module: in the job's shell text, or else in a shell around the command."""
    job, title = host.context.job, f"add `{load.command}`"
    shells = [(shell, branch) for shell, branch in host.group.each(ShellTextLauncher) if branch < len(shell.launches)]
    # A script that loads modules is the place for one more. Behind ssh, only the far side's text has any effect.
    shells = shells[max((at for at, (shell, _) in enumerate(shells) if shell.is_remote), default=0) :]
    shells.sort(key=lambda pair: not re.search(_DEFINES_MODULE, pair[0].text))
    if not shells:
        text = " && ".join([*_commands(host, load, "", is_bash=True), 'exec "$@"'])
        return [job.prefixed(["bash", "-c", text, "bash"]).as_fix(title)]
    shell, branch = shells[0]
    launch_line = shell.launches[branch].line
    if isinstance(shell, ShellScript):
        texts = _insert_into_script(host, load, shell.text, launch_line)
    else:
        earlier = [*re.finditer(rf"(?<![\w/.-])(?:{_DEFINES_MODULE})[^;&|\n]*(?:;|&&|\n)\s*", shell.text)]
        at = earlier[-1].end() if earlier else 0
        is_bash = "bash" in shell.words[0] or (host.view.env.get("SHELL", "").endswith("bash") and shell.is_remote)
        commands = _commands(host, load, shell.text[:at], is_bash)
        texts = [shell.text[:at] + "".join(f"{each} && " for each in commands) + shell.text[at:]]
    return [job.amended({shell: shell.with_text(text)}).as_fix(title) for text in texts]


def _insert_into_script(host: HostContext, load: ModuleLoad, text: str, launch_line: int) -> list[str]:
    """Return the script with the load after its other modules, and with the load just before the launch."""
    rows = text.split("\n")

    def starts_statement(at: int) -> bool:
        return at == 0 or not rows[at - 1].rstrip().endswith(("\\", "&&", "||", "|"))

    def lines_matching(pattern: str) -> list[int]:
        return [at for at, row in enumerate(rows[: launch_line - 1]) if re.match(pattern, row) and starts_statement(at)]

    launch = next(at for at in range(launch_line - 1, -1, -1) if starts_statement(at))
    if defining := lines_matching(_DEFINES_MODULE):
        first = next(at for at in range(defining[-1] + 1, len(rows) + 1) if starts_statement(at))
    else:
        # A module's Python would hide that of an environment which is already active.
        first = next(iter(lines_matching(_ACTIVATES)), launch)
    texts = []
    for at in dict.fromkeys((min(first, launch), launch)):
        indent = rows[at].removesuffix(rows[at].lstrip()) if at == launch else ""
        commands = _commands(host, load, "\n".join(rows[:at]), is_bash=not rows[0].endswith(("/sh", " sh", "dash")))
        texts.append("\n".join([*rows[:at], *(indent + each for each in commands), *rows[at:]]))
    return texts


def _commands(host: HostContext, load: ModuleLoad, before: str, is_bash: bool) -> list[str]:
    """Return the commands that load the module. They first define `module`, unless the shell has it by then."""
    command = shlex.join(["module", "load", *load.names])
    is_inherited = is_bash and any(name.startswith("BASH_FUNC_module") for name in host.view.env)
    is_defined = re.search(rf"(?m)^[^#\n]*?(?<![\w/.-])(?:{_DEFINES_MODULE})|\A#!.*(csh|\s-l\b|--login)", before)
    if is_inherited or is_defined or not load.init:
        return [command]
    return [f". {shlex.quote(load.init)}/{'bash' if is_bash else 'sh'}", command]
