"""Finds modules as the job's interpreter would, by reading directories and archives."""

import os
import re
from typing import Any, Dict, List, NamedTuple, Optional, Set

from .interpreter import Interpreter

# `kind` is "source", "extension", "namespace", or "opaque" for a module that exists and cannot be read.
# `origin` is "stdlib", "installed" or "own". `directories` is a package's `__path__`.
Found = NamedTuple("Found", [("kind", str), ("path", str), ("directories", List[str]), ("origin", str)])

_SITE = re.compile(r"/(site|dist)-packages(/|$)|\.egg$")
_LARGEST = 2 << 20
# Python imports these before the script's directory is on the path.
_STARTED = ("abc", "codecs", "encodings", "genericpath", "io", "os", "posixpath", "site", "stat", "zipimport")
_COMPUTES_NAMES = re.compile(rb"import +\*|__getattr__|__dict__|__path__|setattr|(globals|locals|vars|exec)\(")


def may_define(source: bytes, name: str) -> bool:
    """Return whether a module may define the name: it has the word other than as an attribute, or computes names."""
    return bool(_COMPUTES_NAMES.search(source) or re.search(rb"(?<![.\w])" + name.encode() + rb"(?!\w)", source))


def _outermost(path: str, files: Set[str]) -> str:
    """Return the outermost regular package that holds the file `path`, or else its own module."""
    parts = path.split("/")
    packages = ("/".join(parts[:count]) for count in range(1, len(parts)))
    module = path if path.endswith(".pth") else os.path.join(*parts[:-1], parts[-1].partition(".")[0])
    return next((each for each in packages if each + "/__init__.py" in files), module)


class Finder:
    """The job's `sys.path`, with the finders that editable installs add to it.

    A package that was installed from a directory or a repository is the user's own, and no trial runs it. If it is a
    compiled one of the `frameworks`, it is still analysed as an installed package, by its record.
    """

    def __init__(self, python: Interpreter, frameworks: List[str]) -> None:
        self.python, self.fs, self.frameworks = python, python.fs, frameworks
        self._projects: Dict[str, Set[str]] = {}
        self._built_frameworks: Set[str] = set()
        #: One of the user's own packages runs a line of a `.pth` file, which no trial repeats.
        self.has_own_hook = False
        self._listings: Dict[str, Set[str]] = {}
        self._archives: Dict[str, Any] = {}
        self.mapped: Dict[str, str] = {}
        #: The `import` lines of installed packages' `.pth` files, each with its directory.
        self.hooks: List[List[str]] = []
        entries = python.setting("PYTHONPATH").split(":") if python.setting("PYTHONPATH") else []
        self.path = [os.path.normpath(os.path.join(python.cwd, entry)) for entry in entries] + python.stdlib
        for entry in dict.fromkeys(python.sites):
            if entry.endswith(".pth"):
                self._read_pth(entry)
            else:
                self.path.append(entry)

    def listing(self, directory: str) -> Set[str]:
        """Return the names in a directory or a zip archive. The result is cached."""
        if directory not in self._listings:
            try:
                self._listings[directory] = set(self.fs.listdir(directory))
            except NotADirectoryError:
                self._open_archive(directory)
            except (OSError, ValueError):
                pass
        return self._listings.setdefault(directory, set())

    def read(self, path: str) -> Optional[bytes]:
        """Return a file's content, or None if it is unreadable, very large or not a regular file."""
        try:
            if path in self._archives:
                archive, member = self._archives[path]
                return bytes(archive.read(member)) if member.file_size <= _LARGEST else None
            if self.fs.isfile(path) and self.fs.stat(path).size <= _LARGEST:
                with self.fs.open(path) as file:
                    return file.read()
        except Exception:  # each compression method has errors of its own
            pass
        return None

    def top(self, name: str, path: Optional[List[str]] = None) -> Optional[Found]:
        """Find a top-level module."""
        if name in self.python.builtin or name in (
            "__main__",
            "_frozen_importlib",
            "_frozen_importlib_external",
        ):
            return Found("opaque", "", [], "stdlib")
        found = self.find_in(name, self.python.stdlib if name in _STARTED else self.path if path is None else path)
        return self._editable(name) or found if found is None or found.kind == "namespace" else found

    def below(self, name: str, parent: Found) -> Optional[Found]:
        """Find the module with the dotted `name` in its parent package."""
        origin = None if parent.kind == "namespace" else parent.origin
        return self.find_in(name.rpartition(".")[2], parent.directories, origin) or self._editable(name)

    def dotted(self, name: str, path: Optional[List[str]] = None) -> Optional[Found]:
        """Find a module by its full dotted name."""
        parent = name.rpartition(".")[0]
        if not parent:
            return self.top(name, path)
        package = self.dotted(parent, path)
        return self.below(name, package) if package else None

    def find_in(self, name: str, directories: List[str], origin: Optional[str] = None) -> Optional[Found]:
        """Find a module in these directories."""
        portions = []
        for directory in directories:
            inner = directory + "/" + name
            is_directory = name in self.listing(directory) and (bool(self.listing(inner)) or self.fs.isdir(inner))
            file = self._file(inner, "__init__") if is_directory else None
            inside = [inner] if file else []
            file = file or self._file(directory, name)
            if file:
                kind = "source" if file.endswith(".py") else "opaque" if file.endswith(".pyc") else "extension"
                return Found(kind, file, inside, origin or self._origin(directory, name))
            if is_directory and self.python.version >= (3,):
                portions.append(inner)
        if portions:
            return Found("namespace", portions[0], portions, origin or self._origin(*os.path.split(portions[0])))
        return None

    def holds_installed(self, directory: str) -> bool:
        """Return whether packages are installed into `directory`, as opposed to it being a project's own."""
        if directory in self.python.sites or _SITE.search(directory):
            return True
        return directory != self.python.cwd and any(name.endswith(".dist-info") for name in self.listing(directory))

    def own_among(self, directories: List[str]) -> List[str]:
        """Return the user's own modules in these install directories: links to a project, and files placed there."""
        pairs = ((f, re.sub(r"\.py$", "", name)) for f in directories for name in self.listing(f))
        names = [name for directory, name in pairs if name.isidentifier() and self._origin(directory, name) == "own"]
        # A namespace package may hold the user's modules beside those of others.
        inner = [
            path.replace("/", ".") for directory in directories for path in self._from_source(directory) if "/" in path
        ]
        return [*filter(self.is_own, names + inner), *filter(self.is_built_framework, self.frameworks)]

    def is_own(self, name: str) -> bool:
        """Return whether a module is the user's own code."""
        return getattr(self.dotted(name), "origin", "") == "own"

    def is_built_framework(self, name: str) -> bool:
        """Return whether a module belongs to a compiled framework that was installed from a checkout."""
        top = self.top(name.partition(".")[0])
        return bool(top and self._built_frameworks.intersection(top.directories))

    def version(self, distributions: List[str]) -> Optional[str]:
        """Return the version of the first installed distribution with one of these names."""
        for directory in self.path:
            for entry in sorted(name for name in self.listing(directory) if name.endswith("-info")):
                name, _, rest = entry.rpartition(".")[0].partition("-")
                if name.lower() in distributions and rest:
                    return rest.partition("-")[0]
        return None

    def _file(self, directory: str, stem: str) -> Optional[str]:
        names = self.listing(directory)
        for suffix in [*self.python.suffixes, ".py", ".pyc"]:
            if stem + suffix in names:
                return directory + "/" + stem + suffix
        return None

    def _origin(self, directory: str, name: str) -> str:
        if directory in self.python.stdlib:
            return "stdlib"
        site = max((each for each in self.path if (directory + "/").startswith(each + "/")), key=len, default=directory)
        if (directory + "/" + name)[len(site) + 1 :] in self._from_source(site):
            return "own"
        if directory in self.python.sites or _SITE.search(directory):
            for path in (directory + "/" + name, directory + "/" + name + ".py"):
                if self.fs.is_link(path) and not re.search(r"-packages/|/archive-v\d", self.fs.realpath(path)):
                    return "own"
            return "installed"
        # This covers `pip install --target`, which may install beside the user's own modules.
        if self.holds_installed(directory):
            listed = re.compile(b"(?m)^" + re.escape(os.fsencode(name)) + b"[/.]")
            for entry in (e for e in self.listing(directory) if e.endswith(".dist-info")):
                record = self.read(directory + "/" + entry + "/RECORD") or b""
                if entry.lower().startswith(name.lower() + "-") or listed.search(record):
                    return "installed"
        return "own"

    def _from_source(self, site: str) -> Set[str]:
        """Return the modules, packages and `.pth` files in `site` that were built from a directory or a repository.

        Each is a path relative to `site`; a module's has no suffix.
        """
        if site not in self._projects:
            found = self._projects.setdefault(site, set())
            for info in (site + "/" + name for name in self.listing(site) if name.endswith(".dist-info")):
                if self._is_from_source(info):
                    files = set(re.findall(r"(?m)^[\w/.-]+(?=,)", os.fsdecode(self.read(info + "/RECORD") or b"")))
                    paths = {_outermost(path, files) for path in files if re.search(r"\.(py|so|pth)$", path)}
                    is_compiled = any(re.search(r"\.so(\.|$)", path) for path in files)
                    for path in paths:
                        if is_compiled and path.partition("/")[0] in self.frameworks:
                            self._built_frameworks.add(site + "/" + path)
                        elif not path.startswith("../"):
                            found.add(path)
        return self._projects[site]

    def _is_from_source(self, info: str) -> bool:
        # https://packaging.python.org/en/latest/specifications/direct-url/
        if not re.search(rb'"(dir|vcs)_info"', self.read(info + "/direct_url.json") or b""):
            return False
        # Package managers build everything from a directory, and leave that record behind.
        prefix = re.sub(r"/lib(64)?/python.*", "", info)
        is_managed = prefix.startswith("/nix/store/") or bool(self.listing(prefix) & {".spack", "easybuild"})
        return not is_managed and not re.match(rb"conda|rpm|debian", self.read(info + "/INSTALLER") or b"")

    def _editable(self, name: str) -> Optional[Found]:
        if name not in self.mapped:
            return None
        if not self.mapped[name]:
            return Found("opaque", "", [], "own")
        directory, stem = os.path.split(re.sub(r"(/__init__)?\.py$", "", self.mapped[name]))
        return self.find_in(stem, [directory], "own")

    def _read_pth(self, path: str) -> None:
        directory = os.path.dirname(path)
        for line in os.fsdecode(self.read(path) or b"").splitlines():
            if not line.startswith(("import ", "import\t")):
                if line.strip() and not line.startswith("#"):
                    self.path.append(os.path.normpath(os.path.join(directory, line.rstrip())))
            elif "editable" in os.path.basename(path) + line:
                self._read_finder(directory + "/" + re.split(r"[\s;]+", line)[1] + ".py")
            elif os.path.basename(path) in self._from_source(directory):
                self.has_own_hook = self.has_own_hook or "has_mfs" not in line
            elif "__egginsert" not in line and "__plen" not in line:
                self.hooks.append([directory, line])

    def _read_finder(self, path: str) -> None:
        text = os.fsdecode(self.read(path) or b"")
        # setuptools writes a dictionary and `editables` calls; other back ends only name their modules.
        pairs = re.findall(r"""['"]([\w.]+)['"][:,] ?['"](/[^'"]+)['"]""", text)
        self.mapped.update(pairs)
        for name, _ in pairs:
            parts = name.split(".")
            for count in range(1, len(parts)):
                self.mapped.setdefault(".".join(parts[:count]), "")
        if not pairs:
            for name in re.findall(r"""['"](\w+)['"]""", text.rpartition("install(")[2]):
                self.mapped.setdefault(name, "")

    def _open_archive(self, directory: str) -> None:
        import zipfile

        path = directory
        while not self.fs.exists(path):
            path = os.path.dirname(path)
        if not self.fs.isfile(path) or self._listings.get(path):
            return
        try:
            archive = zipfile.ZipFile(path if self.fs.live else self.fs.open(path))
        except (OSError, zipfile.BadZipFile):
            return
        for member in archive.infolist():
            inner = path + "/" + member.filename.strip("/")
            self._archives[inner] = (archive, member)
            while len(inner) > len(path):
                inner, _, name = inner.rpartition("/")
                self._listings.setdefault(inner, set()).add(name)
