"""Grid Engine on the test cluster: a queue with two slots on each host, and the parallel environment `mpi`."""

import secrets
import shlex

from tests.support.envs import env_path

INSTALL = """
set -e
tar -C {env}/root -c . | tar -x -C / --keep-directory-symlink --no-overwrite-dir
ldconfig
useradd --system --uid 977 --home /var/lib/gridengine sgeadmin
common=/var/lib/gridengine/default/common
mkdir -p $common /var/spool/gridengine/{{qmaster/job_scripts,spooldb,execd}} /run/gridengine
cp /usr/share/gridengine/default-bootstrap $common/bootstrap
echo {master} >$common/act_qmaster
chown -R sgeadmin: /var/lib/gridengine/default /var/spool/gridengine /run/gridengine
"""
START_MASTER = r"""
set -e
setpriv --reuid=sgeadmin --regid=sgeadmin --clear-groups /usr/share/gridengine/scripts/init_cluster \
  $SGE_ROOT default /var/spool/gridengine/spooldb sgeadmin >/dev/null
/usr/lib/gridengine/sge_qmaster
until qconf -sh >/dev/null 2>&1; do sleep 0.1; done
for host in {hosts}; do qconf -ah $host || :; qconf -as $host; done
edited() {{ while [ $# != 0 ]; do echo "s|^$1 .*|$1 $2|"; shift 2; done; }}
queue=$(edited qname all.q hostlist '{hosts}' pe_list mpi slots 2 load_thresholds NONE shell /bin/bash)
qconf -sq | sed "$queue" >/tmp/queue
qconf -ssconf | sed "$(edited schedule_interval 0:0:1 flush_submit_sec 1)" >/tmp/scheduler
printf '%s\n' 'pe_name mpi' 'slots 99' 'allocation_rule $round_robin' 'control_slaves TRUE' 'job_is_first_task FALSE' \
  {{user_lists,xuser_lists,start_proc_args,stop_proc_args,qsort_args}}' NONE' 'urgency_slots min' \
  'accounting_summary FALSE' >/tmp/environment
qconf -Ap /tmp/environment
qconf -Aq /tmp/queue
qconf -Msconf /tmp/scheduler
"""
SETTINGS = "export SGE_ROOT=/var/lib/gridengine SGE_CELL=default\n"


def start(cluster):
    """Install Grid Engine on every host, with its master on the first."""
    cluster.as_root(INSTALL.format(env=env_path("gridengine"), master=cluster.hosts[0]))
    cluster.as_root(SETTINGS + START_MASTER.format(hosts=" ".join(cluster.hosts)), cluster.hosts[:1])
    cluster.as_root(SETTINGS + "/usr/lib/gridengine/sge_execd")


def in_job(hosts, argv):
    """A command that runs `argv` in a job, with this directory and environment, and passes on its output and status."""
    job = f"/run/cluster/{secrets.token_hex(4)}"
    script = shlex.quote(f"{shlex.join(argv)}; echo $? >{job}.status")
    request = f"-pe mpi {2 * len(hosts)} -masterq all.q@{hosts[0]}"
    submit = f"echo {script} | qsub -cwd -V -S /bin/bash {request} -o {job}.out -e {job}.err"
    relay = f"read status <{job}.status; cat {job}.out; cat {job}.err >&2"
    # The slots are free only once the master has heard that the job has ended.
    drain = 'while [ "$(qstat)" ]; do sleep 0.1; done'
    return ["/bin/sh", "-c", f"mkfifo {job}.status && {submit} >/dev/null || exit; {relay}; {drain}; exit $status"]
