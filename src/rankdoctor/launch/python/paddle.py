"""Paddle's `paddle.distributed.launch`, also called `fleetrun`, in its collective mode."""

from rankdoctor.launch.launcher import LaunchPoint, Program
from rankdoctor.launch.python.base import PythonLauncher, module_run
from rankdoctor.launch.python.elastic import outer_rank_script
from rankdoctor.launch.python.queries import COUNT_GPUS
from rankdoctor.launch.python.stand_in import as_integer, command, each_rank, value_of
from rankdoctor.model.launcher_env import Executable
from rankdoctor.text.words import Argv

_SETTINGS = ("master", "rank", "nnodes", "nproc_per_node", "devices", "ips")
# Unlike torchrun's, these variables override the options.
_FROM_VARIABLES = "".join(f"rd_{name}=${{PADDLE_{name.upper()}-${{rd_{name}-}}}}; " for name in _SETTINGS)
_COUNTS = (
    f'{COUNT_GPUS}rd_items() {{ IFS=,; set -- $1; echo $#; }}; rd_count=$(rd_items "$rd_devices"); '
    "[ $rd_count -gt 0 ] || rd_count=$(rd_gpus); rd_gpu=$rd_count; [ $rd_count -gt 0 ] || rd_count=1; "
    f"{as_integer('nproc_per_node', '0')}[ $rd_nproc_per_node = 0 ] || rd_count=$rd_nproc_per_node; "
    'rd_nodes=${rd_nnodes%:*}; [ "$rd_master" ] || [ -z "$rd_ips" ] || rd_nodes=$(rd_items "$rd_ips"); '
    f"{as_integer('nodes', '1')}rd_rank=${{PADDLE_TRAINER_ID-$rd_rank}}; "
    # Without a rank the nodes are numbered as they join, or by their addresses. Any order is realistic.
    f"{as_integer('outer_rank', '0')}{as_integer('rank', '$rd_outer_rank')}[ $rd_nodes -gt 1 ] || rd_rank=0; "
)
# The launcher picks free ports as it runs, and the stand-in uses fixed ones.
_RANKS = (
    "rd_size=$((rd_nodes * rd_count)); "
    "export PADDLE_TRAINERS_NUM=$rd_size PADDLE_GLOBAL_SIZE=$rd_size PADDLE_LOCAL_SIZE=$rd_count "
    'PADDLE_NNODES=$rd_nodes PADDLE_MASTER="${rd_master:-127.0.0.1:6070}" PADDLE_TRAINER_ENDPOINTS=127.0.0.1:6071; '
    "rd_start() { rd_own=$((rd_rank * rd_count + rd_at)); "
    "export PADDLE_TRAINER_ID=$rd_own PADDLE_GLOBAL_RANK=$rd_own PADDLE_LOCAL_RANK=$rd_at PADDLE_RANK_IN_NODE=$rd_at "
    "PADDLE_CURRENT_ENDPOINT=127.0.0.1:$((6071 + rd_at)); "
    '[ $rd_gpu = 0 ] || export FLAGS_selected_gpus=$rd_at; exec "$@"; }; '
)


class Paddle(PythonLauncher):
    names = ("fleetrun",)
    convention = "paddle"

    @classmethod
    def claims(cls, words: Argv, executable: Executable | None) -> bool:
        return super().claims(words, executable) or module_run(words)[0] == "paddle.distributed.launch"

    def __init__(self, words: Argv, point: LaunchPoint) -> None:
        super().__init__(words, point)
        self.read("paddle", point)
        self._path = point.path
        script = self.options.rest
        if script[0] == "run_check":
            self.inner = [Program(["-c", "import paddle"], runner=str(words[0]))]
        elif script[0].endswith(".py"):
            self.inner = [Program(script, runner=str(words[0]), imports=("paddle",))]
        else:
            self.inner = [script]

    def counts_gpus(self) -> bool:
        return not self.options.has("--nproc_per_node", "--devices")

    def probe(self, branch: int, inner: Argv) -> Argv:
        values = {name: value for name in _SETTINGS if (value := value_of(self.options, f"--{name}"))}
        return command(
            outer_rank_script(self._path) + _FROM_VARIABLES + _COUNTS + _RANKS + each_rank("rd_start"), values, inner
        )

    def rebuild(self, inner: list[Argv]) -> Argv:
        return self.words if self.options.rest[0] == "run_check" else super().rebuild(inner)

    def with_prefix(self, prefix: Argv, branches: set[int]) -> Argv | None:
        if self.options.rest[0] == "run_check":
            return None
        return self.with_options([], command=self.explicit_command(prefix, [self.short_python(self.python), "-u"]))
