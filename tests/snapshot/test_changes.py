"""What `--against` reports, in which order, and what it takes for noise."""

from msgspec.structs import replace

from rankdoctor.snapshot.changes import changes_between
from tests.snapshot.support import altered, stored, views_of, with_views

LIBRARY = "/opt/kernels/lib/libkernels.so.1"


def run(*changes):
    """A snapshot with one host for each set of arguments to `altered`."""
    snapshot = stored()
    return with_views(snapshot, [altered(views_of(snapshot)[0], **each) for each in changes])


def rebuilt(files):
    return files | {LIBRARY: replace(files[LIBRARY], build="0" * 40)}


def test_changes_come_most_suspect_first():
    old = run({"host": "a"}, {"host": "b"})
    facts = {"NVIDIA kernel module": "550.54", "kernel": "9.9"}
    everywhere = {"env": {"NCCL_DEBUG": "INFO"}, "facts": facts, "packages": lambda _: ("tqdm==4.0",)}
    new = run({"host": "a", **everywhere}, {"host": "b", "files": rebuilt, **everywhere})

    assert [(each.kind, each.what, each.hosts) for each in changes_between(old, new)] == [
        ("library", "libkernels.so.1", ("b",)),
        ("driver", "NVIDIA kernel module", ("a", "b")),
        ("variable", "NCCL_DEBUG", ("a", "b")),
        ("host", "kernel", ("a", "b")),
        ("package", "tqdm", ("a", "b")),
    ]


def allocation(job, hosts, gpus, temporary):
    def env(host):
        return {
            "SLURM_JOB_ID": job,
            "MASTER_PORT": f"2{job}",
            "MASTER_ADDR": hosts[0],
            "OMPI_MCA_orte_hnp_uri": f"{job}.0;tcp://10.0.0.{job[-1]}:4{job}",
            "NCCL_DEBUG_FILE": f"/logs/{job}/{host}.txt",
            "CUDA_CACHE_PATH": f"/tmp/{temporary}/cache",
            "CUDA_VISIBLE_DEVICES": gpus,
        }

    snapshot = run(*({"host": host, "env": env(host)} for host in hosts))
    return replace(snapshot, command=("mpirun", "-H", ",".join(hosts), "python", "t.py", f"--master_port=2{job}"))


def test_another_allocation_is_no_change():
    old = allocation("4711", ["gpu01", "gpu02"], "0,1", "tmp.Xk29fa")

    assert changes_between(old, allocation("4802", ["gpu17", "gpu40"], "4,6", "tmp.b7Qe0z")) == ()
    fewer = changes_between(old, allocation("4802", ["gpu17", "gpu40"], "4", "tmp.b7Qe0z"))
    assert [each.what for each in fewer] == ["CUDA_VISIBLE_DEVICES"]


def test_a_new_host_is_named_when_it_is_like_none_of_the_old():
    changes = changes_between(run({"host": "a"}, {"host": "b"}), run({"host": "c"}, {"host": "d", "files": rebuilt}))

    assert [(each.what, each.hosts) for each in changes] == [("libkernels.so.1", ("d",))]


def test_a_host_that_no_longer_answers_is_named():
    (change,) = changes_between(run({"host": "a"}, {"host": "b"}), run({"host": "a"}))

    assert (change.before, change.after, change.hosts) == ("2", "1", ("b",))
