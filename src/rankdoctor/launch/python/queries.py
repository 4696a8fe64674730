"""Read-only queries about the environment in which a Python launcher starts. None imports a framework."""

import re

from rankdoctor.model.launcher_env import LauncherEnv
from rankdoctor.text.words import Argv

# Render nodes do not count AMD's GPUs, because an MI300 has eight for each. The driver lists CPUs with the id 0, and
# does not let a process read the id of a GPU outside its cgroup. Each mask selects from what the one before has left.
_COUNT_AMD = (
    'rd_mask() { rd_most=$rd_n; rd_n=0; IFS=,; for rd_id in $1; do case $rd_id in GPU-*) ;; *) [ "$rd_id" -ge 0 ] && '
    '[ "$rd_id" -lt $rd_most ] || break;; esac; rd_n=$((rd_n + 1)); done; }; '
    "rd_amd() { rd_n=0; for rd_id in /sys/class/kfd/kfd/topology/nodes/*/gpu_id; do "
    'read rd_id <"$rd_id" && [ "$rd_id" != 0 ] && rd_n=$((rd_n + 1)); done; '
    '[ -z "${ROCR_VISIBLE_DEVICES+set}" ] || rd_mask "$ROCR_VISIBLE_DEVICES"; '
    '[ -z "${HIP_VISIBLE_DEVICES+set}${CUDA_VISIBLE_DEVICES+set}" ] || '
    'rd_mask "${HIP_VISIBLE_DEVICES-$CUDA_VISIBLE_DEVICES}"; echo $rd_n; }; '
)
COUNT_GPUS = (
    f"{_COUNT_AMD}rd_gpus() {{ set -- /dev/nvidia[0-9]*; "
    '[ -e "$1" ] || [ ! -e /dev/kfd ] || { rd_amd 2>/dev/null; return; }; '
    '[ -e "$1" ] || set -- /dev/accel/accel[0-9]*; '
    '[ -e "$1" ] || set -- /dev/davinci[0-9]*; '
    '[ -e "$1" ] || set -- /dev/dxg; '
    '[ -e "$1" ] || set --; '
    'if [ $# -gt 0 ] && [ "${CUDA_VISIBLE_DEVICES+set}" ]; '
    "then IFS=,; set -- ${CUDA_VISIBLE_DEVICES%%-1*}; fi; "
    "echo $#; }; "
)
"""Defines a shell function that prints how many accelerators a process here would see."""

_PRINT_GPUS = "echo gpus=$(rd_gpus)"
GPUS: Argv = ["/bin/sh", "-c", COUNT_GPUS + _PRINT_GPUS]

# This runs no `.pth` line, `sitecustomize` or user code. Python 2's `site` cannot be restricted in that way, so for
# Python 2 the usual directories are searched.
_SEARCH = (
    "import sys;sys.path[:]=[p for p in sys.path if p];import glob,os,re;"
    "site=sys.version_info[0]>2 and __import__('site');"
    "idle=dict.fromkeys(['exec','execsitecustomize','execusercustomize'],lambda *_:None);"
    "user=False if os.environ.get('PYTHONNOUSERSITE') else None;"
    "site and (vars(site).update(idle,ENABLE_USER_SITE=user),site.main());"
    "usual=[] if site else [p+'/lib/python2.7/*-packages' for p in (sys.prefix,'/usr/local')];"
    "places=[p for p in os.environ.get('PYTHONPATH','').split(':')+sys.path+usual if p];"
    "files=next((f for f in (glob.glob(os.path.join(p,sys.argv[1])) for p in places) if f),[]);"
    "hits=set(h for f in files for h in re.findall(sys.argv[2].encode(),open(f,'rb').read(1<<24)));"
    "os.write(1,b'\\n'.join([b'installed']*len(files[:1])+sorted(hits)+[b'']))"
)


def search(python: str, files: str, pattern: str) -> Argv:
    """Build a query that prints `installed` if this Python has such files, and then the matches of `pattern`."""
    return [python, "-BES", "-c", _SEARCH, files, pattern]


def identity(query: str) -> str:
    """Return what a query asks. A snapshot's count of GPUs stays valid when the way of counting them changes."""
    return _PRINT_GPUS if query.endswith(_PRINT_GPUS) else query


def printed(launcher_env: LauncherEnv | None) -> str:
    """Return the output of all the queries."""
    return "\n".join(launcher_env.outputs.values()) if launcher_env else ""


def gpus(launcher_env: LauncherEnv | None) -> int | None:
    """Return the number that the `GPUS` query printed."""
    match = re.search(r"^gpus=(\d+)$", printed(launcher_env), re.M)
    return int(match[1]) if match else None
