"""One fix goes to every rank, so the build that it names has to fit every host's CPU."""

from archspec.cpu import TARGETS

from tests.acceptance.expect import assert_diagnosed
from tests.acceptance.job import Job, started
from tests.acceptance.launchers import BOTH, mpich
from tests.acceptance.scenarios import build, install_solver


def test_the_build_for_the_oldest_host_is_taken(cluster):
    for host, cpu in zip(BOTH, ("icelake", "haswell"), strict=True):
        flags = " ".join(TARGETS[cpu].features)
        cluster.write(f"{host}.cpuinfo", f"vendor_id\t: GenuineIntel\nflags\t\t: {flags}\n")
        cluster.as_root(f"mount --bind /shared/{host}.cpuinfo /proc/cpuinfo", [host])
    for cpu, body in {"icelake": "__builtin_trap();", "haswell": "return 0;", "nehalem": "return 1;"}.items():
        path = f"/opt/apps/{cpu}/kernels/lib/libkernels.so.1"
        build(cluster, path, f"int fused_step(void) {{ {body} }}", "-shared", "-fPIC", "-Wl,-soname,libkernels.so.1")
    install_solver(cluster, "/opt/apps/haswell/kernels/lib")

    finding = assert_diagnosed(
        Job(cluster, f"{mpich()} ./solver", started(4)),
        fails_with="libkernels.so.1: cannot open shared object file",
        rule="unreachable-library",
        hosts=list(BOTH),
    )

    assert "/haswell/" in " ".join(finding["fixes"][0]["command"])
