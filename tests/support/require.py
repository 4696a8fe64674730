"""What a test needs of the machine.

A test that lacks it is skipped with the reason. In CI, which installs everything, it fails instead.
"""

import os
import shutil

import pytest

# Daemons and `ip` live in directories that an ordinary user's PATH leaves out.
ADMIN_PATH = "/usr/local/sbin:/usr/sbin:/sbin"


def in_ci():
    return os.environ.get("CI") == "true"


def unavailable(reason):
    """End the calling test, because this machine cannot run it."""
    __tracebackhide__ = True
    if in_ci():
        pytest.fail(f"{reason} (CI must run every test)", pytrace=False)
    pytest.skip(reason, allow_module_level=True)


def programs(*names):
    """Require each named program."""
    __tracebackhide__ = True
    path = os.environ.get("PATH", os.defpath) + os.pathsep + ADMIN_PATH
    missing = [name for name in names if not shutil.which(name, path=path)]
    if missing:
        unavailable(f"not installed: {', '.join(missing)}")


def root():
    """Require the superuser."""
    __tracebackhide__ = True
    if os.geteuid() != 0:
        unavailable("needs root")
