"""Adds to a check what `lint` finds in the scripts that the command runs."""

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from rankdoctor.analysis.job_files.disproof import is_disproved
from rankdoctor.commands.lint.script import lint_script
from rankdoctor.engine.context import JobContext
from rankdoctor.engine.judge import Judgement, most_severe_first
from rankdoctor.engine.merging import merge_findings, with_counterparts
from rankdoctor.jobfiles.edits import applied
from rankdoctor.jobfiles.workload import Invocation
from rankdoctor.launch.job import Job, nodes_of
from rankdoctor.launch.launcher import Launcher, Path
from rankdoctor.launch.revision import Revision, differences, edited, superseded
from rankdoctor.launch.schedulers.submit import Submit
from rankdoctor.launch.shell import script as launched
from rankdoctor.launch.shell.shells import ShellScript
from rankdoctor.launch.shell.text import ShellTextLauncher
from rankdoctor.launch.slurm.sbatch import Sbatch
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.report import Evidence, Finding, Fix, Private
from rankdoctor.probe.secrets import MASK
from rankdoctor.text.source import Source

_READ_BY_LAUNCHERS = ("PET_", "ACCELERATE_", "OMPI_MCA_", "PRTE_MCA_", "SLURM_", "SRUN_")
_GRANTED = {
    "--nodes": "SLURM_JOB_NUM_NODES",
    "--ntasks": "SLURM_NTASKS",
    "--ntasks-per-node": "SLURM_NTASKS_PER_NODE",
    "--gpus-per-node": "SLURM_GPUS_ON_NODE",
    "--export": "SLURM_EXPORT_ENV",
}
"""The variables from which a running job's request can be read, whatever the `sbatch` command line was."""
_WRAPPED = "--wrap"
"""This stands for the path of the text that `sbatch --wrap` is given."""
_SETS_UP = re.compile(r"^[^#\n]*(\b(source|module|ml|activate|spack|eval)\b|(?<!\S)\.\s)", re.M)


class ScriptFindings(NamedTuple):
    judgement: Judgement
    """The judgement of the whole check."""
    findings: list[Finding]
    """The findings in it that rest on a script's text."""
    private: list[Private]


class _Script(NamedTuple):
    """One place at which the command runs a script."""

    path: Path
    """The launchers in front of it."""
    launcher: Sbatch | Submit | ShellScript
    file: launched.Source

    @property
    def is_own_job(self) -> bool:
        """Tell whether this is Slurm's copy of the running job's script, as in `rankdoctor check -- bash "$0"`."""
        return not self.path and self.file.path.endswith("/slurm_script") and "SLURM_JOB_ID" in self.file.env

    @property
    def origin(self) -> str | None:
        """Return where the original of Slurm's copy probably is. A job is named after its script by default."""
        if not self.is_own_job:
            return None
        return f"{self.file.env.get('SLURM_SUBMIT_DIR', '.')}/{self.file.env.get('SLURM_JOB_NAME', 'job')}"


def add_script_findings(context: JobContext, judgement: Judgement, ignored: Collection[str]) -> ScriptFindings:
    """Lint each script of the job as the command starts it, and merge the findings into the judgement."""
    job, unchecked, private = context.job, list(judgement.unchecked), []
    is_real = not any(group.modelled or context.probe_results[group].breakdown for group in job.groups)
    found: dict[object, Finding] = {}
    site_options = {name for _, node in nodes_of(job) if isinstance(node, Launcher) for name in node.site_options}
    for script in _scripts(job):
        source = Source(script.file.path, edited(script.file.path, script.file.text, job.edits))
        linted = lint_script(source, _invocation(script), with_counterparts(ignored), script.origin)
        unchecked += [each for each in linted.unchecked if each not in unchecked]
        private += linted.private
        launches = _launches_by_line(job, script)
        for finding in linted.findings:
            if script.is_own_job and finding.severity == "error" and finding.rule == "invalid-directive":
                continue  # `sbatch` has accepted the script.
            if finding.subject in site_options and "has no option" in finding.title:
                continue  # The installed program has it.
            if script.launcher.rejected_options and finding.severity == "warning" and "has no option" in finding.title:
                continue  # The rejection of the script lists these.
            line = None if finding.launch is None else linted.launch_lines.get(finding.launch)
            finding = _unless_optional(replace(finding, launch=launches.get(line or 0)), script.path)
            if script.file.path == _WRAPPED:
                finding = replace(finding, fixes=tuple(_as_command(fix, job, script, source) for fix in finding.fixes))
            # A warning's edit is not worth a launch, and would keep the command's own fixes from being combined.
            elif is_real and finding.severity == "error":
                finding = replace(finding, fixes=tuple(_to_try(fix, job, script, source) for fix in finding.fixes))
            found.setdefault((finding.rule, finding.title, finding.location), finding)

    _, merged = merge_findings(judgement.findings, list(found.values()))
    standing = []
    for finding, original in zip(merged, found.values(), strict=True):
        hosts = [] if finding.launch is None else context.hosts_of_launch(finding.launch)
        if finding is not original or not is_disproved(finding, hosts):
            standing.append(original)
    # A disproved finding explains nothing, so what it had displaced comes back.
    observed, kept = merge_findings(judgement.findings, standing)
    findings = most_severe_first([*kept, *observed])
    return ScriptFindings(judgement._replace(findings=findings, unchecked=unchecked), kept, private)


def _scripts(job: Job) -> list[_Script]:
    scripts = []
    for path, node in nodes_of(job):
        # The shell that runs a batch script is a second launcher for the same file.
        if isinstance(node, ShellScript) and (node.submitter or node.is_stale):
            continue
        if isinstance(node, Sbatch | Submit | ShellScript) and node.source:
            scripts.append(_Script(path, node, node.source))
        # Inside a script, the text of `--wrap` is linted with that script.
        elif isinstance(node, Sbatch) and not any(isinstance(each, ShellScript) for each, _ in path):
            text = str(node.overrides.get("--wrap") or "")
            if text:
                scripts.append(_Script(path, node, launched.Source(_WRAPPED, node.launcher_env.host, text)))
    return scripts


def _invocation(script: _Script) -> Invocation:
    launcher = script.launcher
    # Behind such a launcher, a value is that of one rank or of a model, and the job's may be another.
    varies = any(each.queues or each.convention or each.count(branch) != 1 for each, branch in script.path)
    arguments = launcher.rest[1:] if isinstance(launcher, Sbatch | Submit) else launcher.arguments
    arguments = [UNKNOWN if varies else str(each) for each in arguments]
    if script.is_own_job:
        granted = script.file.env
        options = {option: granted[name] for option, name in _GRANTED.items() if name in granted}
        variables = _variables(granted, script.file.text, varies)
        return Invocation(
            arguments,
            variables,
            is_submitted=True,
            options={"--export": "ALL", **options},
            is_heterogeneous="SLURM_HET_SIZE" in granted,
        )
    if isinstance(launcher, Submit):
        env = {name: value for name, value in launcher.launcher_env.env.items() if not launcher.drop_reason(name)}
        variables = _variables(env | dict.fromkeys(launcher.sets, UNKNOWN), script.file.text, varies)
        return Invocation(arguments, variables, is_submitted=True, request_options=launcher.given)
    if not isinstance(launcher, Sbatch):
        return Invocation(arguments, _variables(script.file.env, script.file.text, varies), is_submitted=False)
    env = {name: value for name, value in launcher.launcher_env.env.items() if not launcher.drop_reason(name)}
    env |= dict.fromkeys(launcher.sets, UNKNOWN)
    env |= {name: UNKNOWN for name in (*launcher.inherited_job_variables(), "CUDA_VISIBLE_DEVICES") if name in env}
    return Invocation(
        arguments,
        _variables(env, script.file.text, varies),
        is_submitted=True,
        options=launcher.overrides,
        is_heterogeneous=len(launcher.given) > 1,
    )


def _variables(env: Mapping[str, str], text: str, varies: bool) -> dict[str, str]:
    """Return the variables that the script names or that its launchers read. Only the ranks' own rules see the rest."""
    named = set(re.findall(r"\w+", text)) - {"HOSTNAME"}
    # What the script sources may set any of them again, which `lint` does not see.
    is_uncertain = varies or bool(_SETS_UP.search(text))
    return {
        name: UNKNOWN if is_uncertain or value == MASK else value
        for name, value in env.items()
        if name in named or name.startswith(_READ_BY_LAUNCHERS)
    }


def _launches_by_line(job: Job, script: _Script) -> dict[int, int]:
    """Return the number of the check's launch for each line of the script that starts one."""
    launches: dict[int, int] = {}
    for group in job.groups:
        for shell, branch in group.each(launched.ShellLauncher):
            is_own = shell is script.launcher or (
                isinstance(script.launcher, Sbatch | Submit) and shell in script.launcher.children
            )
            if is_own and branch < len(shell.launches):
                launches.setdefault(shell.launches[branch].line, group.launch)
    return launches


def _unless_optional(finding: Finding, path: Path) -> Finding:
    """Lower an error to a warning if the job may go on without the script."""
    is_optional = any(isinstance(each, ShellTextLauncher) and branch in each.optional for each, branch in path)
    if finding.severity != "error" or not is_optional:
        return finding
    remark = Evidence("the shell may not reach this script, or continues if it fails")
    return replace(finding, severity="warning", evidence=(*finding.evidence, remark))


def _as_command(fix: Fix, job: Job, script: _Script, source: Source) -> Fix:
    """Turn a fix's edits to the text of `--wrap` into the corrected command."""
    changed = applied(source, fix.edits) if fix.edits else None
    if changed is None or not isinstance(script.launcher, Sbatch):
        return replace(fix, edits=())
    return job.amended({script.launcher: script.launcher.with_option("--wrap", changed.text)}).as_fix(fix.title)


def _to_try(fix: Fix, job: Job, script: _Script, source: Source) -> Fix:
    """Turn a fix's edits into a command that carries them, so that the whole check can be repeated with them."""
    is_own = bool(fix.edits) and all(edit.path == source.path for edit in fix.edits)
    changed = applied(source, fix.edits) if is_own else None
    if changed is None:
        return fix
    host = script.file.host if any(each.is_remote for each, _ in script.path) else None
    edits = differences(source.path, host, script.file.text, changed.saved_text)
    return Revision(tuple(job.root.words), superseded(job.edits, edits)).as_fix(fix.title)
