"""Count the lines of a file, after holding some memory for some time."""

import argparse
import time
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("file", type=Path)
parser.add_argument("--megabytes", type=int, default=0)
parser.add_argument("--seconds", type=float, default=0)
options = parser.parse_args()
held = b"x" * (options.megabytes << 20)
time.sleep(options.seconds)
print(f"analysed {options.file.name}: {len(options.file.read_text().splitlines())} lines")
