"""The files that every host starts with: accounts, keys, and the settings of sshd and sudo."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

USER = "alice"
UID = 4242
HOME = f"/home/{USER}"

SSHD_CONFIG = f"""\
HostKey /etc/ssh/cluster_key
AllowUsers {USER}
AuthenticationMethods publickey
UsePAM no
PrintMotd no
PrintLastLog no
AcceptEnv LANG LC_*
MaxStartups 256
"""


def write_seed(seed, addresses):
    """Fill the directory `seed` with what is laid over each host's root."""
    files = {
        "etc/hosts": "127.0.0.1 localhost\n" + "".join(f"{ip} {host}\n" for host, ip in addresses.items()),
        "etc/nsswitch.conf": "passwd: files\ngroup: files\nshadow: files\nhosts: files\n",
        "etc/resolv.conf": "",
        "etc/environment": "",
        "etc/passwd": with_account("/etc/passwd", f"x:{UID}:{UID}::{HOME}:/bin/bash"),
        "etc/group": with_account("/etc/group", f"x:{UID}:"),
        "etc/shadow": f"root:*:20000::::::\n{USER}:*:20000::::::\n",
        "etc/sudoers.d/cluster": f"{USER} ALL=(ALL:ALL) NOPASSWD: ALL\n",
        "etc/ssh/sshd_config": SSHD_CONFIG,
        # The default, post-quantum exchange takes most of a login's time.
        "etc/ssh/ssh_config": "SendEnv LANG LC_*\nKexAlgorithms curve25519-sha256\n",
    }
    for name, text in files.items():
        (seed / name).parent.mkdir(parents=True, exist_ok=True)
        (seed / name).write_text(text)
    (seed / "etc/ssh/ssh_known_hosts").write_text("* " + new_key(seed / "etc/ssh/cluster_key"))

    (seed / "usr/local/bin").mkdir(parents=True)
    (seed / "usr/local/bin/rankdoctor").symlink_to(Path(sys.prefix, "bin/rankdoctor"))

    home = seed / HOME.lstrip("/")
    shutil.copytree("/etc/skel", seed / "root")
    shutil.copytree("/etc/skel", home)
    (home / ".ssh").mkdir(mode=0o700)
    (home / ".ssh/authorized_keys").write_text(new_key(home / ".ssh/id_ed25519"))
    for path in [home, *home.rglob("*")]:
        os.chown(path, UID, UID)


def with_account(table, fields):
    """The machine's `table`, with the cluster's user in place of any account of that name."""
    others = [line for line in Path(table).read_text().splitlines() if not line.startswith(f"{USER}:")]
    return "\n".join([f"{USER}:{fields}", *others, ""])


def new_key(path):
    """Make an ssh key pair and return the public half."""
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "test", "-f", path], check=True)
    return path.with_suffix(".pub").read_text()
