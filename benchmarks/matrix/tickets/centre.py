"""A cluster that is set up like a computing centre: a login node, partitions, accounts with limits, and Lmod."""

import contextlib
from pathlib import Path

from benchmarks.matrix.tickets import software
from tests.cluster.boot import running_cluster
from tests.support.envs import env_path

INPUTS = Path(__file__).with_name("inputs")
GPU_NODE = "node04"

# node01 is the login node. A node claims two CPUs, which any machine has, so that binding is real.
LAYOUT = [
    "NodeName=node01 CPUs=2 RealMemory=4096",
    "NodeName=node[02-03] Sockets=1 CoresPerSocket=2 ThreadsPerCore=1 RealMemory=4096 Features=cpu,milan",
    f"NodeName={GPU_NODE} Sockets=1 CoresPerSocket=2 ThreadsPerCore=1 RealMemory=4096 Features=gpu Gres=gpu:a100:1",
    "PartitionName=standard Nodes=node[02-03] Default=YES MaxTime=2-0 DefaultTime=15",
    "PartitionName=small Nodes=node[02-03] MaxNodes=1 MaxTime=3-0 DefaultTime=15",
    f"PartitionName=gpu Nodes={GPU_NODE} MaxTime=1-0 DefaultTime=15",
]
SETTINGS = {
    "MpiDefault": "pmix",
    "TaskPlugin": "task/affinity",
    "SelectTypeParameters": "CR_Core_Memory",
    "DefMemPerCPU": "1024",
    "GresTypes": "gpu",
    "AccountingStorageTRES": "gres/gpu",
    "JobAcctGatherParams": "OverMemoryKill",
    "SchedulerParameters": "batch_sched_delay=0,sched_min_interval=0,bf_interval=1",
}
# As at CSC and LUMI, the default account can submit nothing, so a job has to name its project.
ACCOUNTS = """
set -e
sacctmgr -i add qos standard
sacctmgr -i add qos short MaxWall=20 Flags=DenyOnLimit
sacctmgr -i add qos needs-gpu MinTRESPerJob=gres/gpu=1 Flags=DenyOnLimit
sacctmgr -i add account personal MaxSubmitJobs=0
sacctmgr -i add account proj42 QOS=normal,standard,short
sacctmgr -i add account proj17 GrpTRESMins=cpu=30
sacctmgr -i add user alice Account=personal,proj42,proj17 DefaultAccount=personal
"""
# These need the accounts and the QOS to exist, and take effect when the controller starts again.
ENFORCE = """
set -e
echo AccountingStorageEnforce=limits,qos,safe >>/etc/slurm/slurm.conf
sed -i '/^PartitionName=gpu/s/$/ QOS=needs-gpu/' /etc/slurm/slurm.conf
"""
RESTART_CONTROLLER = """
set -e
pid=$(</run/slurmctld.pid)
kill $pid
while [ -e /proc/$pid ]; do sleep 0.05; done
slurmctld
until sinfo &>/dev/null; do sleep 0.1; done
while sinfo --noheader --format=%T | grep -qv '^idle$'; do sleep 0.2; done
"""
# Only modules provide MPI launchers and applications, whatever the machine has installed.
SYSTEM = """
set -e
cd /usr/lib/*-linux-gnu/openmpi/..
rm -f libfftw3* liblammps* libgromacs* /usr/bin/{mpirun,mpiexec,lmp,gmx,gmx_mpi,pw.x,python} /etc/profile.d/modules.sh
rm -rf /usr/lib/python3/dist-packages/mpi4py
mkdir -p /opt/{openmpi,mpich}/{bin,lib} /opt/python/bin
for name in mpirun mpiexec; do
  ln -s /usr/bin/orterun /opt/openmpi/bin/$name
  ln -s /usr/bin/mpiexec.hydra /opt/mpich/bin/$name
done
ln -s /usr/bin/hydra_pmi_proxy /opt/mpich/bin
ln -s /usr/bin/python3 /opt/python/bin/python
install -d -o alice /shared/scratch
"""
PROFILE = """
export MODULEPATH=${{MODULEPATH:-{modules}/Core}} SCRATCH=/shared/scratch
. {lmod}/init/bash
export BASH_ENV={lmod}/init/bash
module load StdEnv
"""
BUILD = """
set -e
module load gcc openmpi gromacs
mpicc.openmpi -fopenmp -o hybrid hybrid.c
mpicc.mpich -fopenmp -o hybrid-mpich hybrid.c
cc -fopenmp -o threads threads.c
gfortran -fstack-arrays -o heat heat.f90
gmx -quiet solvate -cs spc216.gro -box 2.3 -o water.gro -p water.top
gmx -quiet grompp -f md.mdp -c water.gro -p water.top -o topol.tpr
rm -f '#'* mdout.mdp
"""


@contextlib.contextmanager
def running_centre():
    """Yield the cluster, with the user's programs and input files in /shared/inputs."""
    lmod = env_path("managers") / "lmod/lmod"
    with running_cluster(4, "node") as cluster:
        cluster.as_root(SYSTEM)
        cluster.write("/etc/profile.d/lmod.sh", PROFILE.format(modules=software.MODULES, lmod=lmod))
        for path, text in software.module_files().items():
            cluster.write(path, text)
        start_scheduler(cluster)
        for path in INPUTS.iterdir():
            cluster.write(f"inputs/{path.name}", path.read_bytes())
        cluster.must(["bash", "-lc", BUILD], cwd="/shared/inputs")
        yield cluster


def start_scheduler(cluster):
    """Start Slurm with the centre's partitions, and enforce its accounts' limits."""
    cluster.write("/etc/slurm/gres.conf", f"NodeName={GPU_NODE} Name=gpu Type=a100 File=/dev/full\n")
    cluster.start_slurm(accounting=True, settings=SETTINGS, layout=LAYOUT)
    cluster.as_root(ACCOUNTS, cluster.hosts[:1])
    cluster.as_root(ENFORCE)
    cluster.as_root(RESTART_CONTROLLER, cluster.hosts[:1])
