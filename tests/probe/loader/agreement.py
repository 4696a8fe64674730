"""Sets the model beside the real loader: on a workshop's layout, and on the programs of this machine."""

import os
import re
import subprocess

from rankdoctor.probe.files import HOST
from rankdoctor.probe.loader import ElfError, read_elf
from rankdoctor.probe.loader.process import Process

SYSTEM = re.compile(r"/(libc\.so|libdl\.so|ld-linux)")


def place(path):
    """Which directory entry a path names. Its last link is kept, since $ORIGIN depends on it."""
    return os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))


def explains(faults, error):
    """Whether the model's first fatal fault is the one at which the real loader stopped."""
    fatal = [fault for fault in faults if fault["kind"] != "preload" and not fault["lazy"]]
    kind, name, path = fatal[0]["kind"], fatal[0]["name"], fatal[0]["path"]
    if symbol := re.search(r"undefined symbol: (\w+)|symbol (\w+),? version", error):
        return kind == "symbol" and (symbol[1] or symbol[2]) in [fault["detail"] for fault in fatal]
    if "check_match: Assertion" in error:
        return kind == "symbol"
    if version := re.search(r"version `([\w.]+)' not found", error):
        return kind == "version" and version[1] in [fault["detail"] for fault in fatal]
    if re.search("cannot open shared object file|wrong ELF class", error):
        return kind == "missing" and f"{os.path.basename(name)}: " in error
    return kind == "unusable" and f"{os.path.basename(path)}: " in error


def compare(shop, program="bin/main", steps=(), cwd=".", **settings):
    """The model's outcomes, the start's first, and how they differ from the real ones: None if in nothing."""
    real = shop.run(program, steps, cwd, **settings)
    process = shop.process(cwd, **settings)
    outcomes = []
    for step, seen in zip([None, *steps], real, strict=False):
        if step:
            outcome = process.dlopen(shop.spell(step.name), seen.opener, step.is_global, step.now)
        else:
            outcome = process.start(str(shop.directory / program))
        outcomes.append(outcome)
        files = [place(each.path) for each in process.objects[1:] if not SYSTEM.search(each.path)]
        problem = None
        if outcome.unknown or outcome.ok != (seen.error is None):
            problem = "the verdicts differ"
        elif seen.error and not explains(outcome.faults, seen.error):
            problem = "the causes differ"
        elif (seen.files or not seen.error) and files != [place(path) for path in seen.files]:
            problem = "the files differ"
        if problem:
            faults = [(each["kind"], each["name"], each["path"], each["detail"]) for each in outcome.faults]
            return outcomes, f"{problem} at {step or 'the start'}\n  real: {seen}\n  model: {files} {faults}"
    return outcomes, None


def dynamic_programs(directory="/usr/bin"):
    for name in sorted(os.listdir(directory)):
        path = os.path.join(directory, name)
        try:
            if read_elf(path).interpreter and not HOST.is_secure(path):
                yield path
        except (OSError, ElfError):
            continue


def compare_installed(path):
    """How the model differs from the loader's trace of an installed program, with every symbol bound."""
    env = {"LD_BIND_NOW": "1"}
    tracing = {**env, "LD_TRACE_LOADED_OBJECTS": "1", "LD_WARN": "1"}
    argv = [read_elf(path).interpreter, os.path.realpath(path)]
    done = subprocess.run(argv, env=tracing, cwd="/", capture_output=True, text=True, timeout=60)
    files = [place(each) for each in re.findall(r"(/\S+) \(0x", done.stdout)]
    fails = bool(done.returncode or re.search("not found|undefined symbol", done.stdout + done.stderr))
    outcome = Process(env, "/").start(path)
    predicted = [place(library["path"]) for library in outcome.libraries]
    if outcome.unknown or predicted != files or outcome.ok == fails:
        return f"{path}\n  real: {files} {done.stderr}\n  model: {predicted} {outcome.faults} {outcome.unknown}"
    return None
