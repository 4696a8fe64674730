"""The stand-in for torch's elastic agent, which starts the ranks of `torchrun` and of `accelerate launch`.

Where the agent picks a value as it runs (a free port, a run id, a temporary file), the stand-in uses a fixed one.
"""

from collections.abc import Mapping

from rankdoctor.data.conventions import conventions
from rankdoctor.launch.launcher import Path
from rankdoctor.launch.python.elastic_config import variable_for
from rankdoctor.launch.python.queries import COUNT_GPUS
from rankdoctor.launch.python.stand_in import Value, as_integer, command, each_rank
from rankdoctor.text.words import Argv

DEFAULTS = {
    "nnodes": "1",
    "nproc_per_node": "1",
    "node_rank": "0",
    "master_addr": "127.0.0.1",
    "master_port": "29500",
    "rdzv_backend": "static",
    "rdzv_endpoint": "",
    "rdzv_id": "none",
    "role": "default",
    "max_restarts": "0",
    "signals_to_handle": "SIGTERM,SIGINT,SIGHUP,SIGQUIT",
    "standalone": "0",
    "virtual_local_rank": "0",
}
"""The options that affect a rank's variables. One that is not given is read from its `PET_` variable on the node."""

_COUNT = (
    f"{COUNT_GPUS}rd_count=$rd_nproc_per_node; "
    "case $rd_count in gpu|auto) rd_count=$(rd_gpus);; esac; "
    "case $rd_nproc_per_node:$rd_count in cpu:*|auto:0) "
    "rd_count=$(OMP_NUM_THREADS= OMP_THREAD_LIMIT= command -p nproc);; esac; "
    f"{as_integer('count', '1')}[ $rd_count -gt 0 ] || rd_count=1; "
)
_NODES = (
    "rd_nodes=${rd_nnodes%:*}; rd_most=${rd_nnodes#*:}; "
    f"{as_integer('nodes', '${rd_outer_size:-1}')}{as_integer('most', '$rd_nodes')}{as_integer('node_rank', '0')}"
    '[ "$rd_standalone" = 0 ] || { rd_rdzv_backend=c10d; rd_rdzv_endpoint=localhost:0; }; '
    # A dynamic rendezvous numbers the agents as they join, so any order is realistic.
    'if [ "$rd_rdzv_backend" = static ]; then :; else rd_node_rank=0; rd_master_port=29400; '
    'if [ $rd_most -gt 1 ] && [ "$rd_outer_rank" -ge 0 ] 2>/dev/null; then rd_node_rank=$rd_outer_rank; '
    'if [ "$rd_outer_size" -gt $rd_nodes ] 2>/dev/null; '
    "then rd_nodes=$((rd_outer_size < rd_most ? rd_outer_size : rd_most)); fi; fi; fi; "
)
_MASTER = (
    "case $rd_rdzv_endpoint in '') ;; *]) rd_master_addr=$rd_rdzv_endpoint;; "
    "*:*) rd_master_addr=${rd_rdzv_endpoint%:*}; rd_master_port=${rd_rdzv_endpoint##*:};; "
    "*) rd_master_addr=$rd_rdzv_endpoint;; esac; "
    "rd_master_addr=${rd_master_addr#\\[}; rd_master_addr=${rd_master_addr%]}; "
    '[ "$rd_master_port" = 0 ] && rd_master_port=29400; '
    'export MASTER_ADDR="$rd_master_addr" MASTER_PORT="$rd_master_port" WORLD_SIZE=$((rd_nodes * rd_count)); '
    '[ $rd_count = 1 ] || export OMP_NUM_THREADS="${OMP_NUM_THREADS-1}"; '
)
_AGENT = (
    "export GROUP_RANK=$rd_node_rank GROUP_WORLD_SIZE=$rd_nodes LOCAL_WORLD_SIZE=$rd_count "
    'ROLE_WORLD_SIZE=$WORLD_SIZE ROLE_NAME="$rd_role" TORCHELASTIC_RUN_ID="$rd_rdzv_id" '
    'TORCHELASTIC_MAX_RESTARTS="$rd_max_restarts" TORCHELASTIC_RESTART_COUNT=0 '
    "TORCHELASTIC_USE_AGENT_STORE=True TORCHELASTIC_ERROR_FILE=/dev/null "
    'TORCHELASTIC_SIGNALS_TO_HANDLE="$rd_signals_to_handle" '
    'TORCH_NCCL_ASYNC_ERROR_HANDLING="${TORCH_NCCL_ASYNC_ERROR_HANDLING-1}"; '
    "rd_device() { IFS=,; set -- ${CUDA_VISIBLE_DEVICES-}; [ $# -gt $rd_at ] && shift $rd_at || set --; "
    'echo "${1-$rd_at}"; }; '
    'rd_rank() { export ROLE_RANK=$RANK; [ "$rd_virtual_local_rank" = 0 ] || '
    'export LOCAL_RANK=0 CUDA_VISIBLE_DEVICES="$(rd_device)"; exec "$@"; }; '
)
_NO_AGENT = 'rd_rank() { exec "$@"; }; '
_RANKS = 'rd_start() { export RANK=$((rd_node_rank * rd_count + rd_at)) LOCAL_RANK=$rd_at; rd_rank "$@"; }; '


def start(values: Mapping[str, Value], path: Path, inner: Argv, *, setup: str = "", agent: bool = True) -> Argv:
    """Build the command that starts `inner` for each local rank, at the end of `path`.

    `setup` runs once the values are known. Without `agent`, it imitates `torch.distributed.launch` before torch 1.9.
    """
    from_variables = "".join(
        f"rd_{name}=${{{variable_for(name)}-{default}}}; " for name, default in DEFAULTS.items() if name not in values
    )
    script = (
        from_variables + outer_rank_script(path) + setup + _COUNT + _NODES + _MASTER + (_AGENT if agent else _NO_AGENT)
    )
    return command(script + _RANKS + each_rank("rd_start"), values, inner)


def outer_rank_script(path: Path) -> str:
    """Return shell text that finds this agent's rank among the processes that an outer launcher started."""
    name = next((step.launcher.convention for step in reversed(path) if step.launcher.convention), None)
    if name is None:
        return "rd_outer_rank=; rd_outer_size=; "
    outer = conventions()[name]
    size = f"${outer.size[0]}" if outer.size else ""
    return f"rd_outer_rank=${outer.rank[0]}; rd_outer_size={size}; "
