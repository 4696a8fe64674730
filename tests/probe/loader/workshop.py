"""Builds tiny real libraries and programs, and runs them under the real loader.

Symbols are written "name", "name@VERSION" or, for a definition that is not the default, "name@@!VERSION".
A name that begins with `v_` is a variable and any other a function; a reference that ends in `?` is weak.
"""

import ctypes
import os
import struct
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from rankdoctor.probe.loader import FileSystem
from rankdoctor.probe.loader.process import Process

DRIVER = Path(__file__).with_name("driver.c")

# Every library's entry point calls its third argument, so that the driver can `dlopen` from inside it.
TRAMPOLINE = {
    "x86_64": "push %rax; call *%rdx; pop %rcx; ret",
    "aarch64": "stp x29, x30, [sp, -16]!; blr x2; ldp x29, x30, [sp], 16; ret",
}
CALL = {"x86_64": "call {}@PLT", "aarch64": "bl {}"}
NATIVE = os.uname().machine
DT_RPATH, DT_DEPAUDIT = 15, 0x6FFFFEFB


def call(*argv):
    done = subprocess.run([str(word) for word in argv], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


class Toolchain:
    """One architecture's tools. `sysroot` holds another glibc, in lib64; `scratch` keeps what is reused."""

    def __init__(self, scratch, machine=NATIVE, sysroot=None):
        self.scratch, self.machine, self.sysroot = Path(scratch), machine, sysroot
        self.emulated = machine != NATIVE
        self.prefix = f"{machine}-linux-gnu-" if self.emulated else ""
        self.cc = [
            self.prefix + "gcc",
            *([f"--sysroot={sysroot}", f"-B{sysroot}/usr/lib64"] if sysroot else []),
        ]
        self._made = {}

    def _once(self, key, suffix, make):
        if key not in self._made:
            path = self._made[key] = self.scratch / f"{len(self._made)}{suffix}"
            make(path)
        return self._made[key]

    def driver(self):
        return self._once("driver", ".o", lambda path: call(*self.cc, "-fPIE", "-c", DRIVER, "-o", path))

    def code(self, defines, uses):
        lines = [".text", ".globl enter", ".hidden enter", "enter:", TRAMPOLINE[self.machine]]
        for number, symbol in enumerate(defines):
            name, _, version = symbol.partition("@")
            label = f"{name}_{number}" if version.startswith("@!") else name
            kind, section, body = ("object", ".data", ".quad 7") if name[:2] == "v_" else ("function", ".text", "ret")
            lines += [section, f".globl {label}", f".type {label}, %{kind}", f"{label}: {body}"]
            lines += [f".size {label}, .-{label}"]
            lines += [f".symver {label}, {name}@{version[2:]}"] * (label != name)
        for symbol in uses:
            name = symbol.rstrip("?").partition("@")[0]
            lines += [f".weak {name}"] * symbol.endswith("?")
            lines += [".data", f".quad {name}"] if name[:2] == "v_" else [".text", CALL[self.machine].format(name)]
        source = "\n".join([*lines, '.section .note.GNU-stack,"",%progbits', ""])

        def assemble(path):
            subprocess.run([self.prefix + "as", "-o", path], input=source, text=True, check=True)

        return self._once(source, ".o", assemble)

    def versions(self, defines):
        nodes = {}
        for name, _, version in (symbol.partition("@") for symbol in defines):
            if version:
                nodes.setdefault(version.lstrip("@!"), []).extend([] if version[0] == "@" else [name])
        script = "".join(f"{node} {{ {''.join(f'{name};' for name in names)} }};" for node, names in nodes.items())
        if not script:
            return []
        return ["--version-script", self._once(script, ".map", lambda path: path.write_text(script))]

    def inputs(self, needs, uses, defines):
        """Each need is linked through a stand-in of that name, which has the symbols wanted of it."""
        needs = needs if isinstance(needs, dict) else dict.fromkeys(needs, ())
        wanted = [symbol for symbols in needs.values() for symbol in symbols]
        words = [self.code(defines, [*wanted, *uses]), "--no-as-needed", *self.versions(defines)]
        for name, symbols in needs.items():
            plain = tuple(symbol.rstrip("?") for symbol in symbols)
            words.append(self._once((name, plain), ".so", lambda path, n=name, p=plain: self._stand_in(path, n, p)))
        return words

    def _stand_in(self, path, name, defines):
        call(self.prefix + "ld", "-shared", "-soname", name, *self.inputs((), (), defines), "-o", path)


class Overlay(FileSystem):
    """The host's files, except that `root` supplies those that it has, and all of /etc."""

    def __init__(self, root):
        super().__init__()
        self.root = str(root)

    def _where(self, path):
        covered = path.startswith("/etc/") or (path.startswith("/lib") and os.path.exists(self.root + path))
        return self.root + path if covered else path

    def stat(self, path):
        return super().stat(self._where(path))

    def open(self, path):
        return super().open(self._where(path))

    def realpath(self, path):
        return super().realpath(self._where(path))


@dataclass
class Step:
    """A `dlopen`. `opener` counts round the program and the workshop's libraries that are loaded by then."""

    name: str
    opener: int = 0
    is_global: bool = False
    now: bool = True


@dataclass
class LoaderResult:
    """What the real loader did at the start or in one step."""

    error: str | None
    files: list = field(default_factory=list)
    opener: str | None = None


class Workshop:
    """A directory of libraries. In paths, settings and names, `@` stands for the directory."""

    def __init__(self, directory, tools):
        self.directory, self.tools = Path(os.path.realpath(directory)), tools
        self.root = self.directory / "root"
        if tools.emulated:
            (self.etc().parent / "lib").symlink_to(f"/usr/{tools.machine}-linux-gnu/lib")
        if tools.sysroot:
            (self.etc().parent / "lib64").symlink_to(f"{tools.sysroot}/lib64")

    def spell(self, text):
        return text.replace("@", str(self.directory))

    def path(self, name):
        path = self.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def etc(self):
        """A private /etc. Once it exists, running a native program needs root."""
        (self.root / "etc").mkdir(parents=True, exist_ok=True)
        return self.root / "etc"

    def _link(self, name, start, words, rpath, runpath):
        path = self.path(name)
        if runpath is not None:
            words += ["--enable-new-dtags", "-rpath", self.spell(runpath)]
            # No linker writes both, so the RPATH goes in under another tag, which is then changed.
            words += ["--depaudit", self.spell(rpath)] if rpath else []
        elif rpath is not None:
            words += ["--disable-new-dtags", "-rpath", self.spell(rpath)]
        call(*start(words), "-o", path)
        if rpath and runpath is not None:
            tag, wanted = struct.pack("<Q", DT_DEPAUDIT), struct.pack("<Q", DT_RPATH)
            path.write_bytes(path.read_bytes().replace(tag, wanted))
        return path

    def _inputs(self, needs, uses, defines):
        needs = needs if isinstance(needs, dict) else dict.fromkeys(needs, ())
        return self.tools.inputs({self.spell(name): used for name, used in needs.items()}, uses, defines)

    def library(self, name, needs=(), *, uses=(), defines=(), soname=True, rpath=None, runpath=None, flags=()):
        """`needs` lists names, or maps each to the symbols wanted of it. `uses` are wanted of nobody."""
        soname = os.path.basename(name) if soname is True else soname
        words = [*self._inputs(needs, uses, defines), *(["-soname", soname] if soname else []), *flags]
        linker = [self.tools.prefix + "ld", "-shared", "-e", "enter", "-z", "max-page-size=4096"]
        return self._link(name, lambda words: linker + words, words, rpath, runpath)

    def program(self, name="bin/main", needs=(), *, defines=(), rpath=None, runpath=None, flags=()):
        words = [*self._inputs(needs, (), defines), "--export-dynamic", *flags]
        if self.tools.sysroot:
            words += ["--dynamic-linker", f"{self.tools.sysroot}/lib64/ld-linux-x86-64.so.2"]

        def command(words):
            passed = [part for word in words for part in ("-Xlinker", word)]
            return [*self.tools.cc, "-pie", self.tools.driver(), *passed, "-ldl"]

        return self._link(name, command, words, rpath, runpath)

    def patch(self, name, offset, data):
        with open(self.path(name), "r+b") as file:
            file.seek(offset)
            file.write(data)

    def cache(self, *directories, form="new"):
        """Write the private ld.so.cache, by the real ldconfig, for these directories alone."""
        (self.etc() / "ld.so.conf").write_text("".join(f"{self.directory / each}\n" for each in directories))
        # Inside its own root the directory has to answer to its outer name too.
        outer = self.path(self.directory.relative_to("/"))
        if not outer.is_symlink():
            outer.symlink_to("/")
        files = ["-f", "/root/etc/ld.so.conf", "-C", "/root/etc/ld.so.cache"]
        call("/sbin/ldconfig", "-X", "-c", form, "-r", self.directory, *files)

    def env(self, settings):
        return {name: self.spell(value) for name, value in settings.items()}

    def process(self, cwd=".", **settings):
        fs = Overlay(self.root) if self.root.exists() else None
        return Process(self.env(settings), os.path.normpath(self.directory / cwd), fs)

    def run(self, program="bin/main", steps=(), cwd=".", **settings):
        """Really start the program and take the steps. The list ends early if the process does."""
        env, argv = self.env(settings), [str(self.directory / program)]
        for step in steps:
            flags = (os.RTLD_NOW if step.now else os.RTLD_LAZY) | (os.RTLD_GLOBAL * step.is_global)
            argv += [str(step.opener), str(flags), self.spell(step.name)]
        if self.tools.emulated:
            # This CPU has none of the capabilities that the model cannot know of for another machine.
            given = [word for name, value in env.items() for word in ("-E", f"{name}={value}")]
            argv, env = (
                [f"/usr/bin/qemu-{self.tools.machine}", "-cpu", "cortex-a53", "-L", self.root, *given, *argv],
                {},
            )
        private = self.root.exists() and not self.tools.emulated
        done = subprocess.run(
            argv,
            env=env,
            cwd=self.directory / cwd,
            capture_output=True,
            text=True,
            timeout=30,
            preexec_fn=self._enter_namespace if private else None,
        )
        seen, opener = [], None
        for word, _, rest in (line.partition(" ") for line in done.stdout.splitlines()):
            if word == "opener":
                opener = os.path.join(self.directory / cwd, rest) if rest else None
            elif word == "file":
                seen[-1].files.append(os.path.join(self.directory / cwd, rest))
            else:
                seen.append(LoaderResult(rest if word == "failed" else None, opener=opener))
        if done.returncode:
            errors = [line for line in done.stderr.splitlines() if "no version information" not in line]
            seen.append(LoaderResult(errors[-1] if errors else "it crashed", opener=opener))
        return seen

    def _enter_namespace(self):
        libc = ctypes.CDLL(None, use_errno=True)
        new_mounts, bind, all_private = 0x20000, 0x1000, 0x44000
        if libc.unshare(new_mounts) or libc.mount(None, b"/", None, all_private, None):
            raise OSError(ctypes.get_errno(), "cannot make a mount namespace")
        for entry in self.root.iterdir():
            if libc.mount(bytes(entry), b"/" + entry.name.encode(), None, bind, None):
                raise OSError(ctypes.get_errno(), "cannot mount")
