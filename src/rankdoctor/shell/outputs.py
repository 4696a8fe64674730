"""Works out from a command's words what it could create. Both `check` and `lint` ask this.

Each word is a pattern, as in `Output.pattern`. A command that is not described here or in `shell.toml` may create
anything.
"""

import posixpath
import re
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from rankdoctor.model.skipped import Makes, Output
from rankdoctor.shell.replay import harmless
from rankdoctor.text.words import Argv, is_python, name_of

STARTS = re.compile(r"python|torchrun|mpirun|mpiexec|srun")
_PREFIXES = re.compile(r"sudo|env|time|timeout|nohup|nice|ionice|stdbuf|command|exec|srun|mpirun|mpiexec")
_COMPILERS = re.compile(
    r"(cc|CC|ftn|gcc|g\+\+|c\+\+|gfortran|clang|clang\+\+|flang|icc|icpc|icx|icpx|ifort|ifx|nvcc|nvc|nvc\+\+|nvfortran"
    r"|hipcc|mpii?(cc|CC|cxx|c\+\+|cpc|cx|cpx|f77|f90|fort|fx))(-\d+)?"
)
_MAX_WRAPPERS = 16
_COMPRESSED = re.compile(r"\.(gz|bz2|xz|zst)$")
_RSYNC_VALUED = "-e -f --rsh --filter --exclude --include --exclude-from --include-from --files-from --bwlimit --chmod"


class Effect(NamedTuple):
    makes: Makes = "nothing"
    outputs: tuple[Output, ...] = ()


class _Arguments:
    """A command's options and operands, parsed as getopt does. `value_options` lists those that take a value."""

    def __init__(self, words: Sequence[str], value_options: str = "") -> None:
        self.operands: Argv = []
        self._options: dict[str, str] = {}
        takes_value, rest = value_options.split(), iter(words)
        for word in rest:
            if word == "--":
                self.operands += rest
            elif word.startswith("--"):
                name, equals, value = word.partition("=")
                self._options[name] = next(rest, "") if name in takes_value and not equals else value
            elif word.startswith("-") and word != "-":
                for at, letter in enumerate(word[1:], 2):
                    if f"-{letter}" in takes_value:
                        self._options[f"-{letter}"] = word[at:] or next(rest, "")
                        break
                    self._options[f"-{letter}"] = ""
            else:
                self.operands.append(word)

    def has(self, names: str) -> bool:
        return any(name in self._options for name in names.split())

    def value(self, names: str) -> str | None:
        return next((self._options[name] for name in names.split() if name in self._options), None)


def effect_of(words: Sequence[str], depth: int = 0) -> Effect:
    """Return what a command could create, apart from its redirections. `depth` counts the wrappers around it."""
    name, arguments = name_of(words[0]), words[1:]
    if harmless.is_inquiry(name, " ".join(arguments)):
        return Effect()
    if [*arguments[:1]] in (["login"], ["logout"]) and name not in ("ssh", "cp", "mv", "ln", "mkdir"):
        return Effect()  # As in `docker login`. To `ssh`, that word is a host.
    if _PREFIXES.fullmatch(name) and depth < _MAX_WRAPPERS and (inner := _wrapped_command(arguments)):
        effect = effect_of(inner, depth + 1)
        if name in ("srun", "mpirun", "mpiexec") and effect.makes == "software" and harmless.makes(inner[0]) is None:
            return _job_effect(arguments)
        return effect
    if is_python(name) and len(arguments) > 1 and arguments[0] == "-m" and arguments[1] in ("pip", "venv"):
        return effect_of(arguments[1:])
    if STARTS.match(name):
        return _job_effect(arguments)
    if _COMPILERS.fullmatch(name):
        return _compile(arguments)
    if describe := _COMMANDS.get(re.sub(r"(?<=pip)[\d.]+$", "", name)):
        return describe(arguments)
    return Effect(harmless.makes(name) or "software")


def redirected_to(target: str) -> tuple[Output, ...]:
    """Return the output of a redirection, unless it leads to a device."""
    is_device = target.startswith("/dev/") and not target.startswith("/dev/shm/")
    return () if is_device else (Output(target, "text"),)


def _wrapped_command(arguments: Sequence[str]) -> Sequence[str]:
    """Return the command that `sudo`, `srun` or another prefix runs.

    A word after an option may be that option's value, so it counts only if it is a known command.
    """
    for at, word in enumerate(arguments):
        if word.startswith("-") or re.match(r"\w+=|[\d.]+[smhd]?$", word):
            continue
        may_be_value = at > 0 and arguments[at - 1].startswith("-") and "=" not in arguments[at - 1]
        name = name_of(word)
        if not may_be_value or harmless.makes(name) or STARTS.match(name) or name in ("bash", "sh"):
            return arguments[at:]
    return ()


def _job_effect(arguments: Sequence[str]) -> Effect:
    """Describe a launch of the user's own program, which may write any file. Only a build installs software."""
    text = " ".join(arguments)
    stages = any(harmless.makes(word) == "software" for word in text.split())
    builds = re.search(r"\b(pip|install|setup|build)|\.sh\b", text)
    return Effect("software" if stages or builds else "files")


def _creates(kind: Literal["text", "file", "directory", "tree", "mode"], *patterns: str) -> Effect:
    outputs = tuple(Output(pattern, kind) for pattern in patterns if pattern)
    return Effect("named", outputs) if outputs else Effect()


def _copy_name(source: str) -> str:
    """Return the name that a copy of this file or URL gets."""
    name = re.split("[/:]", source.rstrip("/"))[-1]
    return re.sub(r"\$\{\w+\??\}", "*", name)


def _copy_outputs(sources: Argv, target: str, recursive: bool, into_directory: bool = False) -> Effect:
    """Describe the copies that these sources become at the target."""
    outputs = []
    for name in map(_copy_name, sources):
        if name in ("*", ".", "..", ""):
            outputs.append(Output(target, "tree"))
        else:
            outputs.append(Output(posixpath.join(target, name), "tree" if recursive else "file"))
    # Unless the target is a directory that is already there, it is the copy's own name.
    if len(sources) == 1 and not into_directory and posixpath.basename(target) not in (".", ".."):
        if recursive:
            outputs.append(Output(target, "tree", if_new=True))
        elif not target.endswith("/"):
            outputs.append(Output(target, "file"))
    return Effect("named", tuple(outputs))


def _copy(words: Sequence[str], recursive: bool = False, value_options: str = "") -> Effect:
    parsed = _Arguments(words, f"-t --target-directory -S --suffix {value_options}")
    if parsed.has("--parents -T --no-target-directory"):
        return _creates("tree", parsed.value("-t --target-directory") or "".join(parsed.operands[-1:]))
    recursive = recursive or parsed.has("-r -R -a --recursive --archive")
    if directory := parsed.value("-t --target-directory"):
        return _copy_outputs(parsed.operands, directory, recursive, into_directory=True)
    if len(parsed.operands) < 2:
        return Effect("software") if parsed.operands else Effect()  # One unknown word may stand for several.
    *sources, target = parsed.operands
    return _copy_outputs(sources, target, recursive, into_directory=target.endswith("/") and not parsed.has("-r -R -a"))


def _move(words: Sequence[str]) -> Effect:
    """Describe `mv` and `ln`. A source with a suffix, such as `out.log`, is a file; any other may be a directory."""
    sources = _Arguments(words, "-t --target-directory").operands[:-1]
    return _copy(words, recursive=not sources or not all(re.search(r"\w\.[a-z]{1,5}$", each) for each in sources))


def _link(words: Sequence[str]) -> Effect:
    parsed = _Arguments(words, "-t --target-directory")
    return _move([*words, "."] if len(parsed.operands) == 1 and not parsed.has("-t --target-directory") else words)


def _install(words: Sequence[str]) -> Effect:
    parsed = _Arguments(words, "-m -o -g")
    return _creates("directory", *parsed.operands) if parsed.has("-d") else _copy(words, value_options="-m -o -g")


def _transfer(words: Sequence[str], value_options: str) -> Effect:
    """Describe `rsync`, `scp` and `sbcast`. The target's host may be one of the job's."""
    parsed = _Arguments(words, value_options)
    if len(parsed.operands) < 2:
        return Effect("software")
    *sources, target = parsed.operands
    if ":" in target:
        target = target.partition(":")[2]
        target = target if target.startswith(("/", "$", "*")) else posixpath.join("${HOME}", target.removeprefix("~/"))
    if parsed.has("-R --relative --files-from") or any(each.endswith("/") for each in sources):
        return _creates("tree", target)
    return _copy_outputs(sources, target, parsed.has("-r -a --recursive --archive"))


def _tar(words: Sequence[str]) -> Effect:
    if words and re.fullmatch(r"[a-zA-Z]+", words[0]):
        # In the old style, the values follow the whole group of letters.
        rest, expanded = iter(words[1:]), []
        for letter in words[0]:
            expanded.append(f"-{letter}")
            if letter in "fC":
                expanded.append(next(rest, ""))
        words = [*expanded, *rest]
    parsed = _Arguments(words, "-f --file -C --directory -I -T -X --exclude")
    if parsed.has("-c --create -r -u"):
        return _creates("file", parsed.value("-f --file") or "")
    if parsed.has("-t --list -O"):
        return Effect()
    return Effect("software") if parsed.has("-P") else _creates("tree", parsed.value("-C --directory") or ".")


def _compress(words: Sequence[str], suffix: str = "") -> Effect:
    parsed = _Arguments(words, "-o -T -p")
    if parsed.has("-c --stdout"):
        return Effect()
    if target := parsed.value("-o"):
        return _creates("file", target)
    if suffix and not parsed.has("-d --decompress"):
        return _creates("file", *(each + suffix for each in parsed.operands))
    return _creates("file", *(_COMPRESSED.sub("", each) for each in parsed.operands))


def _compile(words: Sequence[str]) -> Effect:
    for at, word in enumerate(words):
        if word.startswith("-o") and not word.startswith("-openmp"):
            return _creates("file", word[2:] or "".join(words[at + 1 : at + 2]))
    if all(word in ("-v", "-V", "-show", "--showme") for word in words):
        return Effect()
    return _creates("file", "*.o" if "-c" in words else "a.out")


def _sed(words: Sequence[str]) -> Effect:
    parsed = _Arguments(words, "-e -f --expression --file")
    if not any(re.match(r"-[nrEsz]*i|--in-place", word) for word in words):
        return Effect()
    return _creates("file", *parsed.operands[0 if parsed.has("-e -f --expression --file") else 1 :])


def _git(words: Sequence[str]) -> Effect:
    parsed = _Arguments(words, "-C -c -b --branch --depth -o --origin -j --jobs --reference")
    verb, *operands = parsed.operands or [""]
    directory = parsed.value("-C") or "."
    if verb == "clone" and operands:
        name = operands[1] if operands[1:] else _copy_name(operands[0]).removesuffix(".git")
        return _creates("tree", posixpath.join(directory, name))
    if verb in ("add", "branch", "commit", "config", "fetch", "push", "remote", "tag"):
        return Effect()
    # The top of the work tree may be further up.
    return Effect("files", (Output(directory, "tree"),))


def _wget(words: Sequence[str]) -> Effect:
    parsed = _Arguments(words, "-O --output-document -P --directory-prefix -o -t -T -i --header --user --password")
    if (target := parsed.value("-O --output-document")) is not None:
        return Effect() if target == "-" else _creates("file", target)
    directory = parsed.value("-P --directory-prefix") or "."
    if parsed.has("-r -m -i --recursive --mirror --content-disposition"):
        return _creates("tree", directory)
    return _creates("file", *(posixpath.join(directory, name) for name in _downloads(parsed.operands)))


def _curl(words: Sequence[str]) -> Effect:
    parsed = _Arguments(words, "-o --output --output-dir -H --header -u --user -d --data -X -F -A -x -m")
    directory = parsed.value("--output-dir") or "."
    if target := parsed.value("-o --output"):
        return _creates("file", posixpath.join(directory, target))
    names = _downloads(parsed.operands) if parsed.has("-O --remote-name") else []
    return _creates("file", *(posixpath.join(directory, name) for name in names))


def _downloads(urls: Argv) -> Argv:
    """Return the file names that these URLs download to, without credentials or query strings."""
    paths = (re.sub(r"\?(?!\}).*", "", url).split("://")[-1].partition("/")[2] for url in urls)
    return [_copy_name(path) or "*" for path in paths]


def _bucket(words: Sequence[str]) -> Effect:
    """Describe `aws` and `gsutil`, which write local files only when they download."""
    operands = _Arguments(words, "--profile --region --endpoint-url --exclude --include --sse-c-key").operands
    if not {"cp", "sync", "rsync", "mv"} & {*operands}:
        return Effect() if {"configure", "login", "ls", "sts", "ecr"} & {*operands} else Effect("files")
    # The destination follows the last URL. An upload ends in its URL.
    urls = [at for at, word in enumerate(operands) if "://" in word]
    return _creates("tree", *(operands[urls[-1] + 1 :][:1] if urls else operands[-1:]))


def _hub(words: Sequence[str]) -> Effect:
    """Describe the clients of Hugging Face and Weights & Biases."""
    if words[:1] != ["download"]:
        return Effect("files") if {"agent", "artifact", "restore"} & {*words[:1]} else Effect()
    directory = _Arguments(words, "--local-dir --cache-dir").value("--local-dir --cache-dir")
    return _creates("tree", directory) if directory else _creates("tree", "*/huggingface", "${HF_HOME}/hub")


def _pip(words: Sequence[str]) -> Effect:
    parsed = _Arguments(words, "-t --target --prefix --root")
    if parsed.operands[:1] != ["install"]:
        return Effect("files") if parsed.operands[:1] in (["download"], ["wheel"]) else Effect()
    return Effect("packages", _creates("tree", parsed.value("-t --target --prefix --root") or "").outputs)


def _venv(words: Sequence[str]) -> Effect:
    return _creates("tree", *_Arguments(words, "-p --python --prompt").operands)


def _container(words: Sequence[str]) -> Effect:
    """Describe `apptainer`, which is skipped when it fetches or builds an image."""
    verb, *operands = _Arguments(words).operands or [""]
    if verb in ("build", "pull") and len(operands) == 2:
        return _creates("tree", operands[0])
    return _creates("file", "*.sif") if verb == "pull" else Effect("software")


_COMMANDS: dict[str, Callable[[Sequence[str]], Effect]] = {
    "apptainer": _container,
    "aws": _bucket,
    "bunzip2": _compress,
    "bzip2": lambda words: _compress(words, ".bz2"),
    "chmod": lambda words: _creates("mode", *(word for word in words[1:] if not word.startswith("-"))),
    "cp": _copy,
    "curl": _curl,
    "git": _git,
    "gsutil": _bucket,
    "gunzip": _compress,
    "gzip": lambda words: _compress(words, ".gz"),
    "hf": _hub,
    "huggingface-cli": _hub,
    "install": _install,
    "ln": _link,
    "mkdir": lambda words: _creates("directory", *_Arguments(words, "-m --mode").operands),
    "mv": _move,
    "pip": _pip,
    "rsync": lambda words: _transfer(words, _RSYNC_VALUED),
    "sbcast": lambda words: _transfer(words, "-F -j -s -t"),
    "scp": lambda words: _transfer(words, "-i -o -P -F -J -l -c"),
    "sed": _sed,
    "singularity": _container,
    "tar": _tar,
    "tee": lambda words: Effect("named", sum(map(redirected_to, _Arguments(words).operands), ())),
    "touch": lambda words: _creates("file", *_Arguments(words, "-d -r -t").operands),
    "unxz": _compress,
    "unzip": lambda words: _creates("tree", _Arguments(words, "-d -P").value("-d") or "."),
    "venv": _venv,
    "virtualenv": _venv,
    "wandb": _hub,
    "wget": _wget,
    "xz": lambda words: _compress(words, ".xz"),
    "zstd": lambda words: _compress(words, ".zst"),
}
