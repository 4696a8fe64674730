"""The MPI runtime cannot start the job, or starts ranks that do not know of each other."""

from benchmarks.matrix.cells import fault
from benchmarks.matrix.site import DIRECTIVES, HEAD, WORKER
from tests.support.envs import env_path

LIBRARIES = "/usr/lib/x86_64-linux-gnu"


@fault("open-mpi/ompi/issues/599", "openmpi", "mpi", "orted: .*(not found|No such)", subject="orted", host=WORKER)
def orted_elsewhere(site):
    """The worker's Open MPI is in a directory that its non-interactive PATH lacks."""
    site.cluster.as_root("mkdir -p /opt/openmpi/bin && mv /usr/bin/orted /opt/openmpi/bin", [WORKER])
    site.launch_mpi_program()


@fault("pmodels/mpich/pull/6095", "mpich", "mpi", "hydra_pmi_proxy: No such", subject="hydra_pmi_proxy", host=WORKER)
def hydra_elsewhere(site):
    """The worker's MPICH is at another path than the launcher's."""
    site.lose_the_worker()
    site.cluster.as_root("mv /usr/bin/hydra_pmi_proxy /usr/local/bin", [WORKER])
    site.launch_mpi_program()


@fault(
    "horovod/horovod/issues/400",
    "openmpi",
    "library-missing mpi",
    "libopen-rte.so.40: cannot open",
    subject="libopen-rte.so.40",
    host=WORKER,
)
def daemon_library_out_of_reach(site):
    """The worker's orted needs LD_LIBRARY_PATH, which -x gives to the ranks alone."""
    site.cluster.as_root(f"mkdir /opt/lib && mv {LIBRARIES}/libopen-rte.so.40* /opt/lib && ldconfig -X", [WORKER])
    site.launch_mpi_program(site.export(LD_LIBRARY_PATH="/opt/lib"))


@fault("CosmoLike/cocoa/issues/25", "openmpi", "mpi", "different version|unknown option|mismatch")
def two_open_mpi_versions(site):
    """An environment's mpirun starts the system's daemon, of another version, on the worker."""
    site.put_on_path(f"{env_path('openmpi314')}/bin")
    site.type(f"mpirun -H {HEAD},{WORKER} python3 train.py")


@fault("mpitutorial/mpitutorial/issues/77", "openmpi", "mpi", "not enough slots")
def too_few_slots(site):
    """More ranks are asked for than the hosts have slots."""
    site.prints *= 2
    site.launch(options="-np 4")


@fault("ComputationalRadiationPhysics/picongpu/issues/3659", "openmpi", "mpi job-file", "than the ppr")
def more_ranks_than_the_mapping(site):
    """-np is more than -npernode times the hosts."""
    site.prints *= 2
    site.type(f"mpirun.openmpi -H {HEAD}:2,{WORKER}:2 -npernode 1 -np 4 python3 train.py")


@fault("FedML-AI/FedML/issues/456", "openmpi", "mpi", "run as root", subject="root")
def mpirun_as_root(site):
    """The user is root, as in most containers."""
    site.root = True
    site.type("mpirun.openmpi -H localhost:2 python3 train.py")


@fault("jtriley/StarCluster/issues/533", "openmpi mpich", "mpi", None)
def other_mpis_launcher(site):
    """The program was built with one MPI and is started by the other, so each rank is 0 of 1."""
    site.build_mpi_program("mpich" if site.launcher == "openmpi" else "openmpi")
    site.launch("./hello")


@fault("clusterinthecloud/ansible/issues/24", "srun sbatch", "mpi", "not built with SLURM's PMI")
def srun_without_pmix(site):
    """srun starts an Open MPI program, and offers it no PMIx."""
    site.build_mpi_program("openmpi")
    site.launch("./hello")


@fault("pmodels/mpich/issues/712", "openmpi", "mpi rank-env", None)
def sudo_behind_the_launcher(site):
    """sudo drops the variables by which a rank finds its launcher."""
    site.build_mpi_program("openmpi")
    site.launch("sudo ./hello")


@fault("zhijian-liu/torchpack/issues/36", "mpich", "mpi job-file", "unrecognized argument", subject="allow-run-as-root")
def open_mpi_options_for_hydra(site):
    """A command that was written for Open MPI meets MPICH's launcher."""
    site.launch(options="--allow-run-as-root")


@fault("pmodels/mpich/issues/4189", "mpich", "mpi job-file", "error parsing hostfile")
def hostfile_with_two_columns(site):
    """The hostfile has an address and a name on each line, as /etc/hosts does."""
    site.cluster.write("hosts", f"10.42.0.1 {HEAD}\n10.42.0.2 {WORKER}\n")
    site.type("mpiexec.mpich -f hosts -n 2 python3 train.py")


@fault("openucx/ucx/issues/6524", "openmpi srun", "mpi network", "component was not found", subject="ucx")
def component_not_built(site):
    """The job asks for UCX, and this Open MPI was built without it."""
    site.cluster.as_root(f"rm {LIBRARIES}/openmpi/lib/openmpi3/mca_pml_ucx.so")
    site.launch_mpi_program("--mca pml ucx" if site.launcher == "openmpi" else site.export(OMPI_MCA_pml="ucx"))


@fault("flux-framework/flux-core/issues/3551", "openmpi", "mpi resources", "mkdir was unable", subject="/opt/run")
def unwritable_session_directory(site):
    """The site points Open MPI's session files at a directory that the user cannot write to."""
    site.cluster.as_root("mkdir /opt/run")
    site.env["OMPI_MCA_orte_tmpdir_base"] = "/opt/run"
    site.launch_mpi_program()


@fault("open-mpi/ompi/issues/7728", "openmpi", "resources", "limit on number of|Too many open files")
def too_few_open_files(site):
    """mpirun needs more descriptors for its local ranks than `ulimit -n` allows."""
    site.limits = ("--nofile=64:4096",)
    site.prints = [""] * 24
    site.hangs = True
    site.type("mpirun.openmpi -H localhost:24 python3 -S train.py")


@fault("rcgsheffield/sheffield_hpc/issues/2115", "sbatch", "mpi rank-env job-file", "ORTE daemon has unexpectedly")
def mpirun_under_export_none(site):
    """--export=NONE also applies to the srun with which mpirun starts its daemons."""
    site.build_mpi_program("openmpi")
    site.submit("mpirun.openmpi ./hello", f"#!/bin/bash\n{DIRECTIVES}#SBATCH --export=NONE\n")
