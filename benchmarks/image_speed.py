"""Times the reading of a large gzip image beside `tar -xz` on its layers.

    python benchmarks/image_speed.py [--root DIRECTORY | --layout LAYOUT] [--scratch DIRECTORY]

Without --layout, umoci makes an image of DIRECTORY, by default the `torch-cuda` environment. Each command is a whole
process, and the figures are CPU time, with that of children. The status is 1 if a target is missed.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.support import images
from tests.support.envs import ROOT

READ = "import sys; from rankdoctor.images import open_image; open_image(sys.argv[1])"
FIRST, AGAIN, MEMORY = 0.5, 0.05, 500


def measured(argv, env=None):
    """CPU seconds, wall seconds, and the peak of memory in MB."""
    started = time.perf_counter()
    child = subprocess.Popen(argv, env=env)
    _, status, used = os.wait4(child.pid, 0)
    child.returncode = status
    if status:
        sys.exit(f"{argv[0]} failed")
    return used.ru_utime + used.ru_stime, time.perf_counter() - started, used.ru_maxrss * 1024 / 1e6


def built(root, scratch):
    """`tar` makes the layer, since it rejects the end of those that `umoci insert` writes."""
    subprocess.run(["tar", "-C", root, "-cf", scratch / "layer.tar", "."], check=True)
    layout = images.build(scratch / "image", {"linux/amd64": [scratch / "layer.tar"]})
    (scratch / "layer.tar").unlink()
    return layout


def layers_of(layout, descriptor):
    manifest = images.read_blob(layout, descriptor)
    below = [path for each in manifest.get("manifests", ()) for path in layers_of(layout, each)]
    return below + [images.blob_path(layout, each["digest"]) for each in manifest.get("layers", ())]


def one_round(layout, layers, scratch):
    (scratch / "root").mkdir()
    peer = [measured(["tar", "-xzf", each, "-C", scratch / "root"]) for each in layers]
    shutil.rmtree(scratch / "root")
    env = os.environ | {"XDG_CACHE_HOME": str(scratch / "cache")}
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    first, again = (measured([sys.executable, "-c", READ, layout], env) for _ in range(2))
    cached = sum(each.stat().st_size for each in (scratch / "cache").rglob("*.pack"))
    shutil.rmtree(scratch / "cache")
    cpu, wall = (sum(each[at] for each in peer) for at in (0, 1))
    print(
        f"tar -xz {cpu:.1f} s (wall {wall:.1f}); first read {first[0]:.1f} s (wall {first[1]:.1f}), "
        f"{first[2]:.0f} MB of memory; second {again[0]:.2f} s; cache {cached / 1e6:.0f} MB",
        flush=True,
    )
    return first[0] / cpu, again[0] / cpu, first[2]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--root", type=Path, default=ROOT / "torch-cuda")
    parser.add_argument("--layout", type=Path)
    parser.add_argument("--scratch", type=Path, default="/var/tmp")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    if not options.layout and not options.root.is_dir():
        parser.error("give --root or --layout, or run `make envs ENVS=torch-cuda`")
    with tempfile.TemporaryDirectory(dir=options.scratch) as scratch:
        layout = options.layout or built(options.root, Path(scratch))
        layers = list(dict.fromkeys(layers_of(layout, images.top(layout))))
        print(f"{sum(each.stat().st_size for each in layers) / 1e9:.1f} GB of gzip, layers: {len(layers)}", flush=True)
        rounds = [one_round(layout, layers, Path(scratch)) for _ in range(options.runs)]
    first, again, memory = (statistics.median(each) for each in zip(*rounds, strict=True))
    print(f"the first read takes {first:.2f} of `tar -xz` (target {FIRST}) and {memory:.0f} MB (target {MEMORY})")
    print(f"the second takes {again:.3f} of it (target {AGAIN}); each is the median of {options.runs}")
    sys.exit(first > FIRST or again > AGAIN or memory > MEMORY)


if __name__ == "__main__":
    main()
