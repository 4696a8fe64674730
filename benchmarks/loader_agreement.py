"""Compares the loader model with the real loader, on random layouts and on every program in /usr/bin.

    python benchmarks/loader_agreement.py [--layouts 2000] [--machine aarch64] [--sysroot DIR]

As root, some layouts get a private ld.so.cache and ld.so.preload. The status is 1 if anything differs.
"""

import argparse
import os
import sys
import tempfile
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.probe.loader.agreement import compare_installed, dynamic_programs
from tests.probe.loader.layouts import compare_layout
from tests.probe.loader.workshop import NATIVE, Toolchain, Workshop


def compare_layouts(options):
    differing, loads = 0, Counter()
    with tempfile.TemporaryDirectory() as scratch:
        tools = Toolchain(scratch, options.machine, options.sysroot)
        private_etc = os.geteuid() == 0 and not tools.emulated
        for seed in range(options.first, options.first + options.layouts):
            with tempfile.TemporaryDirectory() as directory:
                outcomes, difference = compare_layout(Workshop(directory, tools), seed, private_etc)
            for outcome in outcomes:
                fatal = (each for each in outcome.faults if each["kind"] != "preload" and not each["lazy"])
                loads[next(fatal, {"kind": "passed"})["kind"]] += 1
            if difference:
                differing += 1
                print(f"seed {seed}: {difference}", flush=True)
    print(f"{options.layouts - differing} of {options.layouts} layouts agree on {options.machine}")
    print(f"  {loads.total()} loads: " + ", ".join(f"{count} {kind}" for kind, count in loads.most_common()))
    return differing


def compare_programs():
    programs = list(dynamic_programs())
    differences = [difference for difference in map(compare_installed, programs) if difference]
    for difference in differences:
        print(difference)
    print(f"{len(programs) - len(differences)} of {len(programs)} dynamic programs in /usr/bin agree")
    return len(differences)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--layouts", type=int, default=2000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--machine", default=NATIVE, choices=["x86_64", "aarch64"], help="another runs in qemu")
    parser.add_argument("--sysroot", help="another x86-64 glibc, with its files in lib64; needs root")
    options = parser.parse_args()
    differing = compare_layouts(options)
    if options.machine == NATIVE and not options.sysroot:
        differing += compare_programs()
    sys.exit(1 if differing else 0)


if __name__ == "__main__":
    main()
