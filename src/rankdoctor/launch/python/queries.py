"""Read-only queries about the environment in which a Python launcher starts. None imports a framework."""

import re

from rankdoctor.model.launcher_env import LauncherEnv
from rankdoctor.text.words import Argv

COUNT_GPUS = (
    "rd_gpus() { set -- /dev/nvidia[0-9]*; "
    '[ -e "$1" ] || { [ -e /dev/kfd ] && set -- /dev/dri/renderD*; }; '
    '[ -e "$1" ] || set -- /dev/accel/accel[0-9]*; '
    '[ -e "$1" ] || set -- /dev/davinci[0-9]*; '
    '[ -e "$1" ] || set -- /dev/dxg; '
    '[ -e "$1" ] || set --; '
    'if [ $# -gt 0 ] && [ "${CUDA_VISIBLE_DEVICES+set}" ]; '
    "then IFS=,; set -- ${CUDA_VISIBLE_DEVICES%%-1*}; fi; "
    "echo $#; }; "
)
"""Defines a shell function that prints how many accelerators a process here would see."""

GPUS: Argv = ["/bin/sh", "-c", f"{COUNT_GPUS}echo gpus=$(rd_gpus)"]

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


def printed(launcher_env: LauncherEnv | None) -> str:
    """Return the output of all the queries."""
    return "\n".join(launcher_env.outputs.values()) if launcher_env else ""


def gpus(launcher_env: LauncherEnv | None) -> int | None:
    """Return the number that the `GPUS` query printed."""
    match = re.search(r"^gpus=(\d+)$", printed(launcher_env), re.M)
    return int(match[1]) if match else None
