"""Seeded random layouts: copies of a few libraries, scattered over directories and found in every way."""

import os
import random

from tests.probe.loader.agreement import compare
from tests.probe.loader.workshop import Step

NAMES = [f"lib{letter}.so" for letter in "abdef"]
DIRECTORIES = ["one", "two", "three", "deep/er"]
SUBDIRECTORIES = [
    *(f"glibc-hwcaps/x86-64-v{level}" for level in (2, 3, 4)),
    *("tls", "x86_64", "tls/x86_64", "x86_64/x86_64", "haswell", "avx512_1", "aarch64", "tls/aarch64"),
]
TOKEN_DIRECTORIES = ["lib64", "lib/x86_64-linux-gnu", "lib/aarch64-linux-gnu", "x86_64", "aarch64", "haswell"]
ODD_ENTRIES = [
    *("$ORIGIN", "${ORIGIN}/../two", "$ORIGIN/../one/", "$ORIGIN/../../three", "$ORIGINAL", "$HOME/one"),
    *("@/t/$LIB", "@/t/${PLATFORM}", "@/absent", "@/file", "@/short", "@/short/../er", "@/two//"),
    *("", ".", "one", "../two", "file", "~/one"),
]


class Layout:
    def __init__(self, shop, seed, private_etc):
        self.shop, self.random, self.private_etc = shop, random.Random(seed), private_etc

    def chance(self, share):
        return self.random.random() < share

    def entries(self, most=4):
        def entry():
            return self.random.choice(ODD_ENTRIES) if self.chance(0.3) else "@/" + self.random.choice(DIRECTORIES)

        return [entry() for _ in range(self.random.randint(1, most))]

    def tags(self, rpath, runpath):
        chosen = [tag for tag, share in (("rpath", rpath), ("runpath", runpath)) if self.chance(share)]
        return {tag: ":".join(self.entries()) or "." for tag in chosen}

    def request(self, name):
        if self.chance(0.08):
            return f"{self.random.choice(['@/one', '$ORIGIN', '$ORIGIN/../two', './three'])}/{name}"
        return name

    def needs(self, names, most):
        needs = {}
        for name in self.random.sample(names, self.random.randint(0, most)):
            request = self.request(name)
            # The loader aborts on a version that is needed of a name with a token in it.
            version = self.random.choice(["", "", "@V1", "@V2"]) if "$" not in request else ""
            symbols = [each + version for each in (f"f_{name[3]}", f"v_{name[3]}") if self.chance(0.4)]
            needs[request] = [symbol + "?" * self.chance(0.15) for symbol in symbols]
        return needs

    def library(self, path, name):
        letter = name[3]
        versions = self.random.choice([[""], ["@V1"], ["@V2"], ["@V2", "@@!V1"], ["@V2", "@@!V1"], ["@@!V1"]])
        defines = [f"{kind}_{letter}{each}" for kind in "fv" if self.chance(0.9) for each in versions]
        defines += ["old@V1", "new@V2"] if versions != [""] and self.chance(0.7) else []
        defines += [each for each in ("f_shared", "v_shared") if self.chance(0.25)]
        others = [each for each in NAMES if each != name]
        options = {"now": 0.15, "nodefaultlib": 0.06, "nodlopen": 0.02}
        flags = [f"-z{option}" for option, share in options.items() if self.chance(share)]
        self.shop.library(
            path,
            self.needs(others, 2),
            defines=defines,
            uses=[each for each in ("f_shared", "v_shared") if each not in defines and self.chance(0.06)],
            soname=self.random.choice([None, *others]) if self.chance(0.1) else name,
            flags=[*flags, f"--hash-style={self.random.choice(['gnu', 'gnu', 'sysv', 'both'])}"],
            **self.tags(0.3, 0.25),
        )

    def copy(self, name, made):
        directory = self.random.choice(DIRECTORIES)
        if self.chance(0.15):
            directory += "/" + self.random.choice(SUBDIRECTORIES)
        elif self.chance(0.1):
            directory = self.random.choice(["bin", ".", *("t/" + each for each in TOKEN_DIRECTORIES)])
        path = self.shop.path(f"{directory}/{name}")
        if os.path.lexists(path):
            return
        kind = self.random.choice(["link", "link", "dangling", "loop", "text", "directory", "patched", "patched"])
        if not self.chance(0.16):
            self.library(path, name)
            made.append(path)
        elif kind in ("link", "dangling", "loop"):
            path.symlink_to(self.random.choice(made) if kind == "link" and made else {"loop": name}.get(kind, "gone"))
        elif kind == "text":
            path.write_text("INPUT(-lother)\n" * self.random.choice([0, 1, 20]))
        elif kind == "directory":
            path.mkdir()
        else:
            self.library(path, name)
            made.append(path)
            # Class, machine, byte order, OS ABI, ELF version and type.
            changes = [(4, 1), (4, 1), (18, 43), (18, 43), (5, 2), (7, 9), (20, 2), (16, 1), (16, 2)]
            offset, value = self.random.choice(changes)
            self.shop.patch(path, offset, bytes([value]))

    def build(self):
        """Make the files, and return the arguments of `compare`."""
        shop, made = self.shop, []
        for directory in DIRECTORIES:
            shop.path(f"{directory}/x")
        shop.path("file").write_text("not a directory")
        shop.path("short").symlink_to("deep/er")
        for name in NAMES:
            for _ in range(self.random.randint(2, 4)):
                self.copy(name, made)
        defines = [each for each in ("f_shared", "v_shared") if self.chance(0.3)]
        program = shop.program(needs=self.needs(NAMES, 2), defines=defines, **self.tags(0.45, 0.25))
        if self.chance(0.2):
            shop.path("deep/er/alias").symlink_to(program)
            program = "deep/er/alias"
        settings = {"cwd": self.random.choice([".", ".", "one", "three"])}
        if self.chance(0.8):
            settings["LD_LIBRARY_PATH"] = self.random.choice("::::;").join(self.entries(6))
        if self.chance(0.15):
            preloads = [self.request(name) for name in self.random.sample(NAMES, self.random.randint(1, 2))]
            settings["LD_PRELOAD"] = shop.spell(self.random.choice(": ").join(preloads))
        if self.chance(0.1):
            settings["LD_BIND_NOW"] = self.random.choice(["", "1"])
        if self.private_etc and self.chance(0.4):
            self.system(made)
        steps = [
            Step(self.request(name), self.random.randrange(12), self.chance(0.4), self.chance(0.6))
            for name in self.random.choices(NAMES, k=5)
        ]
        return {"program": program, "steps": steps, **settings}

    def system(self, made):
        directories = self.random.sample(DIRECTORIES, self.random.randint(1, 4))
        form = self.random.choice(["new", "compat", "old"])
        # ldconfig 2.36 can crash when it writes the older formats for a library in a hardware subdirectory.
        plain = all(str(path.parent.relative_to(self.shop.directory)) in DIRECTORIES for path in made)
        self.shop.cache(*directories, form=form if plain else "new")
        if made and self.chance(0.3):
            self.random.choice(made).unlink()
        if self.chance(0.15):
            (self.shop.etc() / "ld.so.preload").write_text(f"# a comment\n{self.random.choice(NAMES)}\n")


def compare_layout(shop, seed, private_etc):
    return compare(shop, **Layout(shop, seed, private_etc).build())
