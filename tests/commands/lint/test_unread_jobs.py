"""A named file that holds a job which is not read is incomplete. One that holds no job passes."""

import pytest

POD = "template: {spec: {containers: [{name: a, image: a}]}}"
QUOTED = f"""\
apiVersion: argoproj.io/v1alpha1
kind: Workflow
spec:
  resource:
    manifest: |
      apiVersion: batch/v1
      kind: Job
      spec: {{{POD}}}
"""
JOBS = {
    "quoted.yaml": QUOTED,
    "second.yaml": f"apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: a}}\n---\n{QUOTED}",
    "argo.yaml": "apiVersion: a/v1\nkind: Workflow\nspec:\n  command:\n  - torchrun\n  - --nnodes=2\n",
    "fenced.yaml": "```yaml\nresources: {accelerators: A100}\nrun: python a.py\n```\n",
    "compose.yaml": "services:\n  a:\n    command: torchrun --nnodes 2 a.py\n",
    "azure.yml": "command: python a.py\ndistribution: {type: pytorch}\n",
    "a.pbs": "#!/bin/bash\n#PBS -l select=2 -P project\naprun -n 2 ./a\n",
    "a.flux": "#!/bin/sh\n#flux: -N 2\nflux run -n 12 ./a\n",
    "a.sge": "#!/bin/tcsh\n#$ -pe mpi 8\n./a\n",
    "cray.sh": "#!/bin/bash\naprun -n 8 ./a\n",
    "a.csh": "#!/bin/tcsh\n#SBATCH -N 2\nsrun ./a\n",
    "b.csh": "#!/bin/csh\nmpirun -np 2 ./a\n",
    "a.submit": "executable = a.sh\nqueue 4\n",
}  # fmt: skip
NO_JOBS = {
    "service.yaml": "apiVersion: v1\nkind: Service\nspec: {ports: []}\n",
    "plugin.yaml": f"apiVersion: apps/v1\nkind: DaemonSet\nspec: {{{POD}}}\n",
    "crd.yaml": "apiVersion: a/v1\nkind: CustomResourceDefinition\nspec:\n  names:\n    kind: MPIJob\n  image: {}\n",
    "kustomization.yaml": "apiVersion: a/v1\nkind: Kustomization\npatches:\n- target:\n    kind: Job\n  image: a\n",
    "environment.yml": "dependencies:\n- deepspeed\n- pip\n",
    "config.yaml": "# torchrun --nnodes 2 a.py\nlauncher: torchrun\ncommand: train\n",
    ".golangci.yml": "run:\n  timeout: 5m\n",
    ".github/workflows/ci.yml": "jobs:\n  a:\n    command: mpirun -n 2 pytest\n",
    "report.json": '{\n  "command": [\n    "mpirun",\n    "-n",\n    "2"\n  ]\n}\n',
    "recipe/meta.yaml": "test:\n  commands:\n  - mpirun -n 2 ./a\n",
    "submit.py": '#!/usr/bin/env python3\nSCRIPT = """\n#SBATCH -N 2\n"""\n',
    "Makefile": "test:\n\tmpirun -n 2 ./a\n",
    "install.sh": "#!/bin/bash\n# aprun -n 8 ./a\ncat >a <<END\n#PBS -l nodes=1\nEND\n",
}


@pytest.mark.parametrize("name", JOBS)
def test_a_named_job_that_is_not_read_is_incomplete(directory, name):
    directory.write(name, JOBS[name])

    assert [each["what"] for each in directory.lint(name, status=3)["unchecked"] if each["required"]] == [name]
    assert name in [each["what"] for each in directory.lint(".", status=0)["unchecked"]]


@pytest.mark.parametrize("name", NO_JOBS)
def test_a_named_file_with_no_job_passes(directory, name):
    assert directory.lint(directory.write(name, NO_JOBS[name]), status=0)["verdict"] == "pass"


def test_a_named_batch_script_in_python_is_incomplete(directory):
    directory.write("job.py", "#!/usr/bin/env python3\n#SBATCH --nodes=2\nprint(1)\n")

    assert [each["what"] for each in directory.lint("job.py", status=3)["unchecked"] if each["required"]] == ["job.py"]
