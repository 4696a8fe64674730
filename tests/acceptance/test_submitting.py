"""Faults in how and where a batch script is submitted: each is checked from the login node, and run for the truth."""

from tests.cluster.hosts import wait_until

FILL = "mount -t tmpfs -o size=4k,mode=1777,X-mount.mkdir x /opt/full && head -c 4096 /dev/zero >/opt/full/old"


def problems(cluster, *command, **where):
    report, _ = cluster.check(*command, **where)
    return [(each["rule"], each["title"]) for each in report["findings"] if each["severity"] != "note"]


def test_a_batch_script_that_is_run_with_bash(slurm_cluster):
    cluster = slurm_cluster
    cluster.write("job.sh", "#!/bin/bash\n#SBATCH --nodes=2\n#SBATCH --time=5\nsrun \"$@\" python3 -c 'print(1)'\n")
    assert cluster.must("bash job.sh") == "1\n"

    title = "`job.sh` is not submitted with `sbatch`, so its `#SBATCH` lines have no effect"
    assert problems(cluster, "bash", "job.sh") == [("unsubmitted-script", title)]
    assert problems(cluster, "bash", "job.sh", "-N2") == []
    assert problems(cluster, "bash", "job.sh", inside="salloc") == []


def test_output_on_a_full_file_system(slurm_cluster):
    cluster = slurm_cluster
    cluster.as_root(FILL)
    cluster.write("job.sh", "#!/bin/bash\nsrun python3 -c 'print(1)'\n")
    to_full = ("sbatch", "--output=/opt/full/job.out", "/shared/job.sh")
    cluster.must(to_full)
    wait_until(lambda: not cluster.must("squeue --noheader"), "the job has ended")
    assert cluster.must("cat /opt/full/job.out") == ""

    assert problems(cluster, *to_full) == [("full-disk", "the disk under the output directory is full")]
    in_full = problems(cluster, "sbatch", "/shared/job.sh", cwd="/opt/full")
    assert in_full == [("full-disk", "the disk under the working directory is full")]
    assert problems(cluster, "sbatch", "--output=/opt/full/../../shared/job.out", "job.sh") == []


def test_a_task_count_that_the_job_does_not_have(slurm_cluster):
    cluster = slurm_cluster
    cluster.write("job.sh", "#!/bin/bash\n#SBATCH --nodes=2 --output=job.out\nsrun -n $SLURM_NPROCS python3\n")
    cluster.must("sbatch job.sh")
    wait_until(lambda: not cluster.must("squeue --noheader"), "the job has ended")
    assert "Invalid numeric value" in cluster.must("cat job.out")

    title = "the launch takes an option from `SLURM_NPROCS`, which nothing seems to set"
    assert problems(cluster, "sbatch", "job.sh") == [("unset-variable", title)]
