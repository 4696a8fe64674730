"""The other ways in which a library fails to load, or a setting fails to reach a rank."""

import pytest

from tests.acceptance.expect import assert_cured_by, assert_diagnosed, assert_finding, assert_mentions
from tests.acceptance.job import Job, started
from tests.acceptance.launchers import BOTH, mpich, openmpi
from tests.acceptance.scenarios import USES_KERNELS, install_kernels, install_solver
from tests.cluster.seed import HOME

KERNELS = "libkernels.so.1"
NOT_FOUND = f"{KERNELS}: cannot open shared object file"
DIRECTORY = "/opt/kernels/lib"


def solver(cluster, path):
    return Job(cluster, f"{mpich()} ./solver", started(4), env={"LD_LIBRARY_PATH": path})


def test_absent_from_one_host(cluster):
    install_kernels(cluster, DIRECTORY, hosts=["gpu01"])
    install_solver(cluster, DIRECTORY)

    assert_diagnosed(
        solver(cluster, DIRECTORY),
        fails_with=NOT_FOUND,
        rule="absent-library",
        subject=KERNELS,
        hosts=["gpu02"],
        proof="untested",
    )


def test_installed_without_its_soname_link(cluster):
    install_kernels(cluster, DIRECTORY, name=f"{KERNELS}.4.2")
    cluster.write("train.py", USES_KERNELS)
    job = Job(cluster, "python3 train.py", env={"LD_LIBRARY_PATH": DIRECTORY})

    finding = assert_diagnosed(
        job, fails_with=NOT_FOUND, rule="missing-library-link", subject=KERNELS, hosts=["gpu01"], proof=None
    )

    assert_mentions(finding, f"{KERNELS}.4.2")


@pytest.mark.thorough
def test_shadowed_by_an_old_copy_on_one_host(cluster):
    install_kernels(cluster, DIRECTORY)
    install_kernels(cluster, "/opt/old/lib", function="step", hosts=["gpu02"])
    cluster.as_root("mkdir -p /opt/old/lib")
    install_solver(cluster, DIRECTORY)
    job = solver(cluster, f"/opt/old/lib:{DIRECTORY}")

    finding = assert_diagnosed(job, fails_with="undefined symbol: fused_step", rule="shadowed-library", hosts=["gpu02"])

    assert_mentions(finding, "/opt/old/lib", DIRECTORY, "fused_step")


@pytest.mark.parametrize(
    ("binding", "severity"), [({"LD_BIND_NOW": "1"}, "error"), ({}, "warning")], ids=["now", "lazy"]
)
@pytest.mark.thorough_variants
def test_the_only_copy_is_too_old(cluster, binding, severity):
    """A lazily bound function fails only if it is called, which a check cannot know."""
    install_kernels(cluster, DIRECTORY)
    install_solver(cluster, DIRECTORY)
    install_kernels(cluster, DIRECTORY, function="step")

    assert_diagnosed(
        Job(cluster, "./solver", started(1), env={"LD_LIBRARY_PATH": DIRECTORY, **binding}),
        fails_with="undefined symbol: fused_step",
        rule="incompatible-library",
        hosts=["gpu01"],
        severity=severity,
        proof="untested",
    )


DAMAGE = {
    "empty": (lambda data: b"", "file too short"),
    "cut-in-the-headers": (lambda data: data[:100], "cannot read file data"),
    "cut-in-the-middle": (lambda data: data[:5000], "Bus error"),
    "not-elf": (lambda data: b"<html>404</html>" * 100, "invalid ELF header"),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.thorough
def test_a_corrupt_file(cluster, damage):
    spoil, words = DAMAGE[damage]
    install_kernels(cluster, DIRECTORY)
    install_solver(cluster, DIRECTORY)
    library = cluster.path(f"{DIRECTORY}/{KERNELS}", "gpu02")
    library.write_bytes(spoil(library.read_bytes()))
    job = Job(cluster, f"{openmpi()} -x LD_LIBRARY_PATH ./solver", started(4), env={"LD_LIBRARY_PATH": DIRECTORY})

    finding = assert_diagnosed(job, fails_with=words, rule="unusable-library", hosts=["gpu02"], proof=None)

    assert_mentions(finding, f"{DIRECTORY}/{KERNELS}")
    shown = cluster.run(["rankdoctor", "libs", f"{DIRECTORY}/{KERNELS}"], host="gpu02")
    assert shown.status in (1, 2), str(shown)
    assert KERNELS in shown.output
    assert "Traceback" not in shown.output


@pytest.mark.parametrize("entry", ["~/lib", "$HOME/lib", f"{HOME}/lib/{KERNELS}"], ids=["tilde", "variable", "file"])
@pytest.mark.thorough
def test_a_search_path_entry_that_the_loader_takes_literally(cluster, entry):
    install_kernels(cluster, f"{HOME}/lib")
    install_solver(cluster, f"{HOME}/lib")

    finding = assert_diagnosed(solver(cluster, entry), fails_with=NOT_FOUND, rule="unreachable-library", hosts=BOTH)

    assert_mentions(finding, f"`{entry}`", "literally" if "lib/" not in entry else "instead of its directory")


@pytest.mark.parametrize("name", ["NCCL_SOCKET_IFNAME", "FI_TCP_IFACE", "UCX_NET_DEVICES"])
@pytest.mark.thorough
def test_a_setting_that_only_the_local_ranks_get(cluster, name):
    cluster.write("train.py", f'import os\n\nos.write(1, b"started(%s)\\n" % os.getenv("{name}", "unset").encode())\n')
    job = Job(cluster, f"{openmpi()} python3 train.py", ["eth0"] * 4, env={name: "eth0"})
    assert job.run().stdout.count("started(unset)") == 2

    finding = assert_finding(job.check(), "dropped-setting", subject=name, hosts=["gpu02"], severity="warning")

    assert finding["fixes"][0]["proof"] == "proven"
    assert_cured_by(job, finding["fixes"][0]["command"])
