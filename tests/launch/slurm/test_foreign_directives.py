"""`#PBS` and `#BSUB` lines, against what the real `sbatch` makes of them."""

import re

import pytest

from rankdoctor.jobfiles import script
from rankdoctor.text.source import Source

# The lines, and the job's nodes and tasks where they are asked for. None if `sbatch` refuses the script.
CASES = [
    ("#SBATCH -N1\n#PBS -l nodes=2:ppn=2", (2, 4)),
    ("#PBS -l nodes=2\n#SBATCH -N1 -n1 --ignore-pbs", (1, 1)),
    ("#SBATCH -N1\ntrue\n#PBS -N 'a b' -j oe -l select=2:ncpus=1:mpiprocs=1  # nodes=1", (2, 2)),
    ("#SBATCH -n2\n#PBS -l walltime=1:00,nodes=1+1", (2, 2)),
    ("#SBATCH -N1 -n1\n" + "\n" * 101 + "#PBS -l nodes=2:ppn=2", (1, 1)),
    ("#SBATCH -N1 -n1\n#PBS -l nodes=2 -Z\n#BSUB -cwd /tmp -n 1,2", (1, 2)),
    ("#SBATCH -n1\n#BSUB -R span", None),
    ("#SBATCH -n1\n#BSUB -nnodes 2", None),
    ("#SBATCH -n1\n#PBS -P project", None),
]


def text(lines):
    return f"#!/bin/bash\n{lines}\nsrun true\n"


@pytest.mark.parametrize(("lines", "expected"), CASES, ids=range(len(CASES)))
def test_what_they_ask_for(lines, expected):
    asked = script.read(Source("job.sh", text(lines))).directives

    assert (None if asked.foreign.refused else (asked.request.nodes, asked.request.tasks)) == expected


@pytest.mark.thorough
def test_sbatch_agrees(slurm_cluster):
    for lines, expected in CASES:
        submit = 'job=$(printf %s "$0" | sbatch --hold --parsable) && scontrol show job $job && scancel $job'
        shown = slurm_cluster.run(["bash", "-c", submit, text(lines)]).stdout
        counts = tuple(int(each) for each in re.findall(r"Num(?:Nodes|Tasks)=(\d+)", shown))
        assert (counts or None) == expected, lines
