"""Finds the files that CUDA's own libraries would open later: the driver and the parts of cuDNN."""

import glob
import os
import re
from typing import Dict

from ..loader.process import Process


def opened_late(process: Process) -> Dict[str, str]:
    """Return the path that each name would load, after all of the job's loads."""
    paths = [each.path for each in reversed(process.objects)]
    stems = {re.split("[.-]", os.path.basename(path))[0]: path for path in paths}
    found = {}

    def find(name: str, opener: str) -> None:
        path = process.loaded(name) or next(iter(process.copies(name, opener)), [""])[0]
        if path:
            found[name] = path

    find("libcuda.so.1", stems.get("libcudart", ""))
    cudnn = stems.get("libcudnn", "")
    for part in process.fs.glob(glob.escape(os.path.dirname(cudnn)) + "/libcudnn_*.so.[89]") if cudnn else ():
        opener = cudnn
        if re.search("libcudnn_(engines|heuristic)", part):
            opener = re.sub(r"libcudnn_\w+\.", "libcudnn_graph.", part)
        find(os.path.basename(part), opener)
    return found
