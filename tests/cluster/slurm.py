"""Slurm's settings for the test cluster, and the commands that start it and take allocations."""

import secrets
import shlex

PROGRAMS = ("munged", "slurmctld", "slurmd", "sinfo", "salloc", "sbatch", "srun")
ACCOUNTING_PROGRAMS = ("mariadb-install-db", "mariadbd", "slurmdbd", "sacct", "sacctmgr")

KEY = "/run/munge/cluster.key"
START_MUNGE = [
    "munged",
    "--force",
    f"--key-file={KEY}",
    "--seed-file=/run/munge/seed",
    "--log-file=/run/munge/log",
]
# A slurmd that finds no controller waits a second before it asks again.
START_CONTROLLER = """
slurmctld -c || exit
until (: </dev/tcp/localhost/6817) 2>/dev/null; do sleep 0.02; done
"""
# The database listens on a socket only, and is kept small because its files are held in memory.
START_ACCOUNTING = """
set -e
database="--no-defaults --user=mysql --datadir=/tmp/accounts --innodb-log-file-size=8M --innodb-buffer-pool-size=32M"
install -d -o mysql /run/mysqld
mariadb-install-db $database --skip-test-db >/dev/null
setsid -f mariadbd $database --skip-networking --socket=/run/mysqld/mysqld.sock &>/var/log/mariadb.log
until [ -S /run/mysqld/mysqld.sock ]; do sleep 0.02; done
slurmdbd
until (: </dev/tcp/localhost/6819) 2>/dev/null; do sleep 0.02; done
"""
ACCOUNTING_FILE = "/etc/slurm/slurmdbd.conf"

SETTINGS = {
    "ClusterName": "test",
    "SlurmUser": "root",
    "StateSaveLocation": "/run/slurm-state",
    "SlurmdSpoolDir": "/run/slurm-spool",
    "SlurmctldLogFile": "/var/log/slurmctld.log",
    "SlurmdLogFile": "/var/log/slurmd.log",
    "MailProg": "/bin/true",
    "MpiDefault": "none",
    # The hosts have no cgroups, and claim more processors than the machine may have.
    "ProctrackType": "proctrack/linuxproc",
    "TaskPlugin": "task/none",
    "SlurmdParameters": "config_overrides",
    "SelectType": "select/cons_tres",
    "SelectTypeParameters": "CR_CPU",
    "SchedulerParameters": "batch_sched_delay=0,sched_min_interval=0",
    "ReturnToService": "2",
    "KillWait": "1",
}


def configuration(hosts, accounting=False, settings=None, layout=None):
    """Return each file that Slurm needs on every host, by path.

    `settings` are laid over SETTINGS. `layout` replaces the lines that define the nodes and partitions.
    """
    chosen = dict(SETTINGS, SlurmctldHost=hosts[0])
    files = {}
    if accounting:
        chosen |= {
            "AccountingStorageType": "accounting_storage/slurmdbd",
            "AccountingStorageHost": hosts[0],
            "AccountingStoreFlags": "job_script",
            "JobAcctGatherType": "jobacct_gather/linux",
        }
        files[ACCOUNTING_FILE] = (
            f"DbdHost={hosts[0]}\nSlurmUser=root\nLogFile=/var/log/slurmdbd.log\n"
            "StorageType=accounting_storage/mysql\nStorageHost=localhost\nStorageUser=root\n"
        )
    lines = [f"{name}={value}" for name, value in (chosen | (settings or {})).items()]
    lines += layout or [
        f"NodeName={','.join(hosts)} CPUs=4 RealMemory=4096",
        "PartitionName=batch Nodes=ALL Default=YES",
    ]
    return files | {
        "/etc/slurm/slurm.conf": "\n".join(lines) + "\n",
        # slurmd 22.05 otherwise looks for /sys/fs/cgroup, even when no plugin uses it.
        "/etc/slurm/cgroup.conf": "CgroupPlugin=cgroup/v1\n",
        KEY: secrets.token_hex(64),
    }


def in_allocation(kind, nodes, argv):
    """A command that runs `argv` under "salloc" or "sbatch", and passes on its output and status."""
    request = [kind, "--quiet", f"--nodes={nodes}", "--ntasks-per-node=2"]
    if kind == "salloc":
        return [*request, *argv]
    # `sbatch --wait` polls after 2 s and then after 10, so the status comes back through a named pipe.
    job = f"/run/cluster/{secrets.token_hex(4)}"
    script = f"{shlex.join(argv)}; echo $? >{job}.status"
    submit = shlex.join([*request, f"--output={job}.out", f"--error={job}.err", f"--wrap={script}"])
    relay = f"read status <{job}.status; cat {job}.out; cat {job}.err >&2; exit $status"
    return ["/bin/sh", "-c", f"mkfifo {job}.status && {submit} >/dev/null || exit; {relay}"]
