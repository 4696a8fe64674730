"""In a job file too, a line excuses only what it could create, and an excuse is no pass."""

import pytest

from rankdoctor.shell.outputs import effect_of
from tests.rules.images.test_image_rules import pod
from tests.support.linting import found


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        ("cp /etc/hosts /tmp/hosts; /opt/src/bench", "fail"),
        ("cp /etc/hosts /tmp/hosts; fuzed", "fail"),
        ("mkdir -p /opt/src; /opt/src/bench", "fail"),
        ("tar xf /data.tar -C /scratch; /opt/bench/all_reduce", "fail"),
        ("/opt/src/bench; cp /opt/bench/all_reduce /opt/src/bench", "fail"),
        ("date > /tmp/log; bash /opt/src/run.sh", "fail"),
        ("cp /opt/bench/all_reduce /opt/src/bench; /opt/src/bench", "incomplete"),
        ("cd /opt/src; mpicc -DKEY=planted -o bench bench.c; ./bench", "incomplete"),
        ("ln -s /opt/nccl/lib/libnccl.so.2 /usr/lib/; /opt/bench/all_reduce", "incomplete"),
        ("git clone https://al:planted@git.invalid/a/src.git /opt/src; bash /opt/src/run.sh", "incomplete"),
        ("ln -s /mnt/mpi/bin/mpirun /tmp/; /opt/mpi/bin/mpirun fused", "fail"),
        ("tar xf /mpi.tar -C /opt/mpi; /opt/mpi/bin/mpirun fused", "incomplete"),
        ("cp /mnt/numactl /usr/bin/; numactl -N 0 fused", "incomplete"),
        ("cp /etc/hosts /tmp/hosts; fused", "pass"),
    ],
)
def test_against_an_image(directory, image, text, verdict):
    report = directory.lint(directory.write("pod.json", pod(["bash", "-c", text])), "--image", image.layout)

    assert report["verdict"] == verdict, report
    assert "planted" not in str(report)


@pytest.mark.parametrize(
    ("before", "is_found"),
    [
        ("cp -r data /scratch/data", True),
        ("kinit -R; quota -s; lstopo; conda config --show", True),
        ("tensorboard --logdir runs &", True),
        ("cp ../src/train_v2.py .", False),
        ("tar xf code.tar", False),
        ("jupytext --output train_v2.py train.ipynb", False),
    ],
)
def test_a_script_beside_the_job_file(directory, before, is_found):
    directory.write("train_v1.py", "")
    directory.write("job.sh", f"#!/bin/bash\n#SBATCH -N1\n{before}\nsrun python train_v2.py\n")

    assert (("missing-script", "warning", "train_v2.py") in found(directory.lint("job.sh"))) == is_found


@pytest.mark.parametrize(
    ("line", "makes"),
    [
        ("ssh -N -f -R 6006:localhost:6006 login", "nothing"),
        ("ssh -fNL 5432:db:5432 login", "nothing"),
        ("ssh login cp -RN /project/env .", "software"),
        ("conda config --show", "nothing"),
        ("conda install numpy", "software"),
    ],
)
def test_a_tunnel_or_an_inquiry_creates_nothing(line, makes):
    assert effect_of(line.split()).makes == makes
