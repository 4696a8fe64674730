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
    """A command's options and operands, read as getopt reads them. `valued` lists the options that take a value."""

    def __init__(self, words: Sequence[str], valued: str = "") -> None:
        self.operands: Argv = []
        self._options: dict[str, str] = {}
        takes_value, rest = valued.split(), iter(words)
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
    if _PREFIXES.fullmatch(name) and depth < _MAX_WRAPPERS and (inner := _wrapped(arguments)):
        effect = effect_of(inner, depth + 1)
        if name in ("srun", "mpirun", "mpiexec") and effect.makes == "software" and harmless.makes(inner[0]) is None:
            return _of_job(arguments)
        return effect
    if is_python(name) and len(arguments) > 1 and arguments[0] == "-m" and arguments[1] in ("pip", "venv"):
        return effect_of(arguments[1:])
    if STARTS.match(name):
        return _of_job(arguments)
    if _COMPILERS.fullmatch(name):
        return _compile(arguments)
    if describe := _COMMANDS.get(re.sub(r"(?<=pip)[\d.]+$", "", name)):
        return describe(arguments)
    return Effect(harmless.makes(name) or "software")


def redirected_to(target: str) -> tuple[Output, ...]:
    """Return the output of a redirection, unless it leads to a device."""
    is_device = target.startswith("/dev/") and not target.startswith("/dev/shm/")
    return () if is_device else (Output(target, "text"),)


def _wrapped(arguments: Sequence[str]) -> Sequence[str]:
    """Return the command behind `sudo`, `srun` and the like. A word after an option may be that option's value."""
    for at, word in enumerate(arguments):
        if word.startswith("-") or re.match(r"\w+=|[\d.]+[smhd]?$", word):
            continue
        may_be_value = at > 0 and arguments[at - 1].startswith("-") and "=" not in arguments[at - 1]
        name = name_of(word)
        if not may_be_value or harmless.makes(name) or STARTS.match(name) or name in ("bash", "sh"):
            return arguments[at:]
    return ()


def _of_job(arguments: Sequence[str]) -> Effect:
    """Describe a launch of the user's own program, which may write any file. Only a build installs software."""
    text = " ".join(arguments)
    stages = any(harmless.makes(word) == "software" for word in text.split())
    builds = re.search(r"\b(pip|install|setup|build)|\.sh\b", text)
    return Effect("software" if stages or builds else "files")


def _named(kind: Literal["text", "file", "directory", "tree", "mode"], *patterns: str) -> Effect:
    outputs = tuple(Output(pattern, kind) for pattern in patterns if pattern)
    return Effect("named", outputs) if outputs else Effect()


def _last_part(source: str) -> str:
    """Return the name that a copy of this file or URL gets."""
    name = re.split("[/:]", source.rstrip("/"))[-1]
    return re.sub(r"\$\{\w+\??\}", "*", name)


def _copies(sources: Argv, target: str, recursive: bool, into_directory: bool = False) -> Effect:
    outputs = []
    for name in map(_last_part, sources):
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


def _copy(words: Sequence[str], recursive: bool = False, valued: str = "") -> Effect:
    given = _Arguments(words, f"-t --target-directory -S --suffix {valued}")
    if given.has("--parents -T --no-target-directory"):
        return _named("tree", given.value("-t --target-directory") or "".join(given.operands[-1:]))
    recursive = recursive or given.has("-r -R -a --recursive --archive")
    if directory := given.value("-t --target-directory"):
        return _copies(given.operands, directory, recursive, into_directory=True)
    if len(given.operands) < 2:
        return Effect("software") if given.operands else Effect()  # One unknown word may stand for several.
    *sources, target = given.operands
    return _copies(sources, target, recursive, into_directory=target.endswith("/") and not given.has("-r -R -a"))


def _move(words: Sequence[str]) -> Effect:
    """Describe `mv` and `ln`. A source with a suffix, such as `out.log`, is a file; any other may be a directory."""
    sources = _Arguments(words, "-t --target-directory").operands[:-1]
    return _copy(words, recursive=not sources or not all(re.search(r"\w\.[a-z]{1,5}$", each) for each in sources))


def _link(words: Sequence[str]) -> Effect:
    given = _Arguments(words, "-t --target-directory")
    return _move([*words, "."] if len(given.operands) == 1 and not given.has("-t --target-directory") else words)


def _install(words: Sequence[str]) -> Effect:
    given = _Arguments(words, "-m -o -g")
    return _named("directory", *given.operands) if given.has("-d") else _copy(words, valued="-m -o -g")


def _transfer(words: Sequence[str], valued: str) -> Effect:
    """Describe `rsync`, `scp` and `sbcast`. The target's host may be one of the job's."""
    given = _Arguments(words, valued)
    if len(given.operands) < 2:
        return Effect("software")
    *sources, target = given.operands
    if ":" in target:
        target = target.partition(":")[2]
        target = target if target.startswith(("/", "$", "*")) else posixpath.join("${HOME}", target.removeprefix("~/"))
    if given.has("-R --relative --files-from") or any(each.endswith("/") for each in sources):
        return _named("tree", target)
    return _copies(sources, target, given.has("-r -a --recursive --archive"))


def _tar(words: Sequence[str]) -> Effect:
    if words and re.fullmatch(r"[a-zA-Z]+", words[0]):
        # In the old style, the values follow the whole group of letters.
        rest = iter(words[1:])
        spelt = [word for letter in words[0] for word in (f"-{letter}", *([next(rest, "")] if letter in "fC" else []))]
        words = [*spelt, *rest]
    given = _Arguments(words, "-f --file -C --directory -I -T -X --exclude")
    if given.has("-c --create -r -u"):
        return _named("file", given.value("-f --file") or "")
    if given.has("-t --list -O"):
        return Effect()
    return Effect("software") if given.has("-P") else _named("tree", given.value("-C --directory") or ".")


def _compress(words: Sequence[str], suffix: str = "") -> Effect:
    given = _Arguments(words, "-o -T -p")
    if given.has("-c --stdout"):
        return Effect()
    if target := given.value("-o"):
        return _named("file", target)
    if suffix and not given.has("-d --decompress"):
        return _named("file", *(each + suffix for each in given.operands))
    return _named("file", *(_COMPRESSED.sub("", each) for each in given.operands))


def _compile(words: Sequence[str]) -> Effect:
    for at, word in enumerate(words):
        if word.startswith("-o") and not word.startswith("-openmp"):
            return _named("file", word[2:] or "".join(words[at + 1 : at + 2]))
    if all(word in ("-v", "-V", "-show", "--showme") for word in words):
        return Effect()
    return _named("file", "*.o" if "-c" in words else "a.out")


def _sed(words: Sequence[str]) -> Effect:
    given = _Arguments(words, "-e -f --expression --file")
    if not any(re.match(r"-[nrEsz]*i|--in-place", word) for word in words):
        return Effect()
    return _named("file", *given.operands[0 if given.has("-e -f --expression --file") else 1 :])


def _git(words: Sequence[str]) -> Effect:
    given = _Arguments(words, "-C -c -b --branch --depth -o --origin -j --jobs --reference")
    verb, *operands = given.operands or [""]
    directory = given.value("-C") or "."
    if verb == "clone" and operands:
        name = operands[1] if operands[1:] else _last_part(operands[0]).removesuffix(".git")
        return _named("tree", posixpath.join(directory, name))
    if verb in ("add", "branch", "commit", "config", "fetch", "push", "remote", "tag"):
        return Effect()
    # The top of the work tree may lie further up.
    return Effect("files", (Output(directory, "tree"),))


def _wget(words: Sequence[str]) -> Effect:
    given = _Arguments(words, "-O --output-document -P --directory-prefix -o -t -T -i --header --user --password")
    if (target := given.value("-O --output-document")) is not None:
        return Effect() if target == "-" else _named("file", target)
    directory = given.value("-P --directory-prefix") or "."
    if given.has("-r -m -i --recursive --mirror --content-disposition"):
        return _named("tree", directory)
    return _named("file", *(posixpath.join(directory, name) for name in _downloads(given.operands)))


def _curl(words: Sequence[str]) -> Effect:
    given = _Arguments(words, "-o --output --output-dir -H --header -u --user -d --data -X -F -A -x -m")
    directory = given.value("--output-dir") or "."
    if target := given.value("-o --output"):
        return _named("file", posixpath.join(directory, target))
    names = _downloads(given.operands) if given.has("-O --remote-name") else []
    return _named("file", *(posixpath.join(directory, name) for name in names))


def _downloads(urls: Argv) -> Argv:
    """Return the names of the files behind some URLs, without their logins and queries."""
    paths = (re.sub(r"\?(?!\}).*", "", url).split("://")[-1].partition("/")[2] for url in urls)
    return [_last_part(path) or "*" for path in paths]


def _bucket(words: Sequence[str]) -> Effect:
    """Describe `aws`, `gsutil` and their like, which write here only when they download."""
    operands = _Arguments(words, "--profile --region --endpoint-url --exclude --include --sse-c-key").operands
    if not {"cp", "sync", "rsync", "mv"} & {*operands}:
        return Effect() if {"configure", "login", "ls", "sts", "ecr"} & {*operands} else Effect("files")
    # The destination follows the last URL. An upload ends in its URL.
    urls = [at for at, word in enumerate(operands) if "://" in word]
    return _named("tree", *(operands[urls[-1] + 1 :][:1] if urls else operands[-1:]))


def _hub(words: Sequence[str]) -> Effect:
    """Describe the clients of Hugging Face and Weights & Biases."""
    if words[:1] != ["download"]:
        return Effect("files") if {"agent", "artifact", "restore"} & {*words[:1]} else Effect()
    directory = _Arguments(words, "--local-dir --cache-dir").value("--local-dir --cache-dir")
    return _named("tree", directory) if directory else _named("tree", "*/huggingface", "${HF_HOME}/hub")


def _pip(words: Sequence[str]) -> Effect:
    given = _Arguments(words, "-t --target --prefix --root")
    if given.operands[:1] != ["install"]:
        return Effect("files") if given.operands[:1] in (["download"], ["wheel"]) else Effect()
    return Effect("packages", _named("tree", given.value("-t --target --prefix --root") or "").outputs)


def _venv(words: Sequence[str]) -> Effect:
    return _named("tree", *_Arguments(words, "-p --python --prompt").operands)


def _container(words: Sequence[str]) -> Effect:
    """Describe `apptainer`, which is skipped when it fetches or builds an image."""
    verb, *operands = _Arguments(words).operands or [""]
    if verb in ("build", "pull") and len(operands) == 2:
        return _named("tree", operands[0])
    return _named("file", "*.sif") if verb == "pull" else Effect("software")


_COMMANDS: dict[str, Callable[[Sequence[str]], Effect]] = {
    "apptainer": _container,
    "aws": _bucket,
    "bunzip2": _compress,
    "bzip2": lambda words: _compress(words, ".bz2"),
    "chmod": lambda words: _named("mode", *(word for word in words[1:] if not word.startswith("-"))),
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
    "mkdir": lambda words: _named("directory", *_Arguments(words, "-m --mode").operands),
    "mv": _move,
    "pip": _pip,
    "rsync": lambda words: _transfer(words, _RSYNC_VALUED),
    "sbcast": lambda words: _transfer(words, "-F -j -s -t"),
    "scp": lambda words: _transfer(words, "-i -o -P -F -J -l -c"),
    "sed": _sed,
    "singularity": _container,
    "tar": _tar,
    "tee": lambda words: Effect("named", sum(map(redirected_to, _Arguments(words).operands), ())),
    "touch": lambda words: _named("file", *_Arguments(words, "-d -r -t").operands),
    "unxz": _compress,
    "unzip": lambda words: _named("tree", _Arguments(words, "-d -P").value("-d") or "."),
    "venv": _venv,
    "virtualenv": _venv,
    "wandb": _hub,
    "wget": _wget,
    "xz": lambda words: _compress(words, ".xz"),
    "zstd": lambda words: _compress(words, ".zst"),
}
