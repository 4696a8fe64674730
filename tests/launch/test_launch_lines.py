"""The replay (`check`) and the interpreter (`lint`) find the same launch lines."""

import pytest

from rankdoctor.launch.shell.lines import is_launch, launch_lines
from rankdoctor.shell.interpret.results import Environment
from rankdoctor.shell.interpret.run import interpret
from rankdoctor.shell.launch_words import launch_words
from rankdoctor.shell.syntax import Script
from rankdoctor.text.source import Source
from rankdoctor.text.traced import written

LAST = "srun python train.py"


@pytest.mark.parametrize(
    ("line", "launches"),
    [
        ("python3 -m build", ["python3 -m build"]),
        ("timeout 60 ./solver", ["timeout 60 ./solver"]),
        ("env OMP_NUM_THREADS=4 ./solver", ["env OMP_NUM_THREADS=4 ./solver"]),
        ("rankdoctor exec -- python t.py", ["rankdoctor exec -- python t.py"]),
        ("rankdoctor run --submit -- mpirun ./solver", ["mpirun ./solver"]),
        ("torchrun --help", []),
        ("mpirun -h", []),
        ("mpirun --version", []),
        ("python -m pip install torch", []),
        ("rankdoctor check -- mpirun ./solver", []),
        ("python -m rankdoctor lint", []),
        ("sudo mkdir /scratch", []),
        ("docker pull ubuntu", []),
        ("env", []),
        ("numactl -H", []),
        ("numactl --show", []),
        ("taskset -cp 0-3 4711", []),
        ("env -u DISPLAY A=1", []),
        ("sudo -v", []),
        ("ssh -V", []),
        ("srun --mpi=list", []),
        ("srun --mpi list", []),
        ("mpiexec -info", []),
        ("horovodrun --check-build", []),
        ("accelerate launch --help", []),
        ("trap 'srun ./save' TERM", []),
        ("numactl -N 0 ./solver -H", ["numactl -N 0 ./solver -H"]),
        ("mpirun -n 2 ./solver --help", ["mpirun -n 2 ./solver --help"]),
        ("mpirun --app=ranks", ["mpirun --app=ranks"]),
        ("srun -n 4", ["srun -n 4"]),
    ],
)
def test_both_readers_agree(line, launches):
    text = f"{line}\n{LAST}\n"
    script = Script(text)

    replayed = [launch_words(script, each.command) for each in launch_lines(script)]
    reading = interpret(written(Source("job.sh", text)), Environment({}), "/", [], is_launch)

    assert [" ".join(map(script.text, words)) for words in replayed] == [*launches, LAST]
    assert [" ".join(each.words) for each in reading.lines] == [*launches, LAST]
