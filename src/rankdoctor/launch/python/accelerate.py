"""`accelerate launch`, which starts one process, torch's agent, `deepspeed` or `mpirun`.

The stand-in sets the variables that tell the accelerate library which mode is on. It leaves out those that only tune
a plugin (`FSDP_*`, `MEGATRON_LM_*`, `ACCELERATE_DEEPSPEED_*` and the like).
"""

import shlex
from collections.abc import Mapping
from typing import Any

import msgspec.yaml

from rankdoctor.launch.launcher import LaunchPoint, Login, Program, run_with_env
from rankdoctor.launch.python import elastic, queries
from rankdoctor.launch.python.base import PythonLauncher, module_run
from rankdoctor.launch.python.deepspeed import Deepspeed
from rankdoctor.launch.python.delegation import Delegation
from rankdoctor.launch.python.elastic_config import ElasticConfig
from rankdoctor.launch.python.stand_in import MOST_RANKS, Value, as_integer, value_of
from rankdoctor.model.launcher_env import Executable, LauncherEnv
from rankdoctor.text.counts import parse_count
from rankdoctor.text.words import Argv, name_of

_SWITCHES = {
    "--use_deepspeed": "DEEPSPEED",
    "--use_fsdp": "FSDP",
    "--use_megatron_lm": "MEGATRON_LM",
    "--multi_gpu": "MULTI_GPU",
    "--tpu": "XLA",
    "--tpu_cluster": "XLA",
}
_ELASTIC_OPTIONS = {
    "nnodes": "--num_machines",
    "node_rank": "--machine_rank",
    "master_addr": "--main_process_ip",
    "master_port": "--main_process_port",
    "rdzv_backend": "--rdzv_backend",
}


class Accelerate(PythonLauncher):
    names = ("accelerate", "accelerate-launch")

    @classmethod
    def claims(cls, words: Argv, executable: Executable | None) -> bool:
        return _subcommands(words) is not None

    @property
    def label(self) -> str:
        return "`accelerate launch`"

    def __init__(self, words: Argv, point: LaunchPoint) -> None:
        super().__init__(words, point)
        self.read("accelerate", point, _subcommands(words) or 0)
        self._path = point.path
        self._deepspeed: Deepspeed | None = None
        self._delegation: Delegation | None = None
        self._config: dict[str, Any] = {}
        cache = self.env.get("HF_HOME") or f"{self.env.get('XDG_CACHE_HOME') or '~/.cache'}/huggingface"
        self._file = value_of(self.options, "--config_file") or Value(f"{cache}/accelerate/default_config.yaml")
        launcher_env = point.inspect("mpirun", [self._file.text], [queries.GPUS]) if self.launcher_env else None
        self._read_config(launcher_env)
        # A login node that answers for the compute nodes does not have their GPUs.
        self._gpus = None if any(step.launcher.modelled for step in point.path) else queries.gpus(launcher_env)
        self._mode = self._choose_mode()
        self._machines = parse_count(self._text("num_machines")) or 1

        self._python = self._mode != "NO" and self.env.get("PYTHON_EXEC")
        module, no_python = self.options.has("--module"), self.options.has("--no_python")
        self.run_script(self._python or words[0], module=module, no_python=no_python)
        launcher = self._text("deepspeed_multinode_launcher") or "pdsh"
        if self._mode in ("XLA", "TPU", "SAGEMAKER"):
            self.modelled = "its launchers for TPUs and SageMaker cannot be modelled"
        elif self._mode == "DEEPSPEED" and self._machines > 1 and launcher != "standard":
            self._through_deepspeed(point, launcher)
        elif self._mode != "NO":
            self.convention = "torch"
        elif self._text("mpirun_hostfile") and not self.modelled:
            self._through_mpirun(launcher_env)

    def _read_config(self, launcher_env: LauncherEnv | None) -> None:
        named = self.options.has("--config_file")
        text = launcher_env.texts.get(self._file.text) if launcher_env else None
        if launcher_env is None:
            self.modelled = self.modelled or "its config file could not be looked for"
        elif text is None and named:
            self.refuse(f"its config file `{self._file.text}` cannot be read")
        elif text is not None and (named or not self.options.has("--cpu")):
            try:
                config = msgspec.yaml.decode(text)
            except (msgspec.DecodeError, ValueError, RecursionError):
                config = None
            if not isinstance(config, dict) or "distributed_type" not in config:
                self.refuse(f"`{self._file.text}` is not a config file with a `distributed_type`")
                return
            sections = [each for each in config.values() if isinstance(each, dict)]
            self._config = {key: value for each in (config, *sections) for key, value in each.items()}

    def _value(self, name: str) -> Value | None:
        """Return a setting from the command line, or else from the config file."""
        configured = self._config.get(name)
        return value_of(self.options, f"--{name}") or (None if configured is None else Value(str(configured)))

    def _text(self, name: str) -> str | None:
        value = self._value(name)
        return value.text if value else None

    def _choose_mode(self) -> str:
        """Return the `distributed_type` in effect. `NO` covers every type that the simple launcher handles."""
        if self._config.get("compute_environment") == "AMAZON_SAGEMAKER":
            return "SAGEMAKER"
        if self.options.has("--cpu"):
            return "NO"
        if mode := next((mode for flag, mode in _SWITCHES.items() if self.options.has(flag)), None):
            return mode
        if self._config:
            # YAML reads a bare NO as false.
            mode = str(self._config["distributed_type"] or "NO")
            return "NO" if mode in ("MULTI_CPU", "MPS") else mode
        several = self._gpus is None or self._gpus > 1
        return "MULTI_GPU" if several and self._text("num_processes") != "1" else "NO"

    def _settings(self) -> dict[str, str]:
        settings = {
            "ACCELERATE_MIXED_PRECISION": (self._text("mixed_precision") or "no").lower().replace("false", "no")
        }
        if self._mode != "DEEPSPEED":
            settings |= {
                "ACCELERATE_DYNAMO_BACKEND": (self._text("dynamo_backend") or "no").upper(),
                "ACCELERATE_DYNAMO_MODE": self._text("dynamo_mode") or "default",
                "OMP_NUM_THREADS": self._text("num_cpu_threads_per_process") or self.env.get("OMP_NUM_THREADS", "1"),
            }
        elif self.launcher_env:
            settings["PYTHONPATH"] = ":".join([*filter(None, [self.env.get("PYTHONPATH")]), self.launcher_env.cwd])
        if self._mode in ("DEEPSPEED", "FSDP", "MEGATRON_LM"):
            settings[f"ACCELERATE_USE_{self._mode}"] = "true"
        if self._text("gpu_ids") not in (None, "all"):
            settings["CUDA_VISIBLE_DEVICES"] = self._text("gpu_ids") or ""
        if self._mode == "NO":
            settings["ACCELERATE_USE_CPU"] = str(self.options.has("--cpu") or bool(self._config.get("use_cpu")))
            if self._machines > 1 or (parse_count(self._text("num_processes")) or 1) > 1:
                settings["MASTER_ADDR"] = self._text("main_process_ip") or "127.0.0.1"
                settings["MASTER_PORT"] = self._text("main_process_port") or "29500"
        return settings

    @property
    def _per_machine(self) -> int:
        return (parse_count(self._text("num_processes")) or self._gpus or 1) // self._machines

    def _through_deepspeed(self, point: LaunchPoint, launcher: str) -> None:
        if launcher not in ("pdsh", "nossh"):
            self.modelled = f"its use of deepspeed's `{launcher}` launcher cannot be modelled"
        if self.modelled:
            self.convention = "torch"
            return
        words = ["deepspeed", "--hostfile", self._text("deepspeed_hostfile") or "None"]
        if launcher == "nossh":
            words += ["--no_ssh", "--node_rank", self._text("machine_rank") or "0"]
        else:
            words += ["--no_local_rank"]
        if excluded := self._text("deepspeed_exclusion_filter"):
            words += ["--exclude", excluded]
        elif included := self._text("deepspeed_inclusion_filter"):
            words += ["--include", included]
        else:
            words += ["--num_gpus", str(self._per_machine)]
        words += ["--master_addr", self._text("main_process_ip") or ""]
        words += ["--master_port", str(parse_count(self._text("main_process_port")) or 29500)]
        words += [flag for flag in ("--module", "--no_python") if self.options.has(flag)]
        inner = self._deepspeed = Deepspeed([*words, *self.options.rest], point, self._settings())
        if launcher == "nossh":
            inner.node_rank = self._value("machine_rank") or Value("0")
        self.inner, self.convention, self.appended_options = inner.inner, inner.convention, inner.appended_options
        self.is_remote, self.workdir = inner.is_remote, inner.workdir
        self.modelled, self.refusal = inner.modelled, inner.refusal

    def _through_mpirun(self, launcher_env: LauncherEnv | None) -> None:
        kind = launcher_env.executable.mpi_launcher if launcher_env else None
        if kind is None:
            self.modelled = "its `mpirun` is missing, or belongs to an unknown MPI"
            return
        hostfile, each = self._text("mpirun_hostfile") or "", str(self._per_machine or 1)
        if kind.kind.startswith("openmpi"):
            head = ["mpirun", "--hostfile", hostfile, "--npernode", each, "--bind-to", "socket"]
        else:
            head = ["mpirun", "-f", hostfile, "-ppn", each]
        head += ["-n", self._text("num_processes") or "1"]
        self._delegation = Delegation(head, self.explicit_command([], [self.python]), self._settings())
        self.inner = [self._delegation.words]

    def elastic_config(self, env: Mapping[str, str] | None = None) -> ElasticConfig:
        return ElasticConfig(self.options, {}, _ELASTIC_OPTIONS)

    def counts_gpus(self) -> bool:
        return not self._text("num_processes")

    def probe(self, branch: int, inner: Argv) -> Argv:
        if self._deepspeed:
            inner = self._deepspeed.probe(branch, inner)
        elif self.convention:
            inner = self._through_agent(inner)
        return run_with_env((), inner, **self._settings())

    def _through_agent(self, inner: Argv) -> Argv:
        values = {
            "nnodes": self._value("num_machines") or Value("1"),
            "total": self._value("num_processes") or Value(""),
            "node_rank": self._value("machine_rank") or Value("0"),
            "address": self._value("main_process_ip") or Value("None"),
            "master_port": self._value("main_process_port") or Value("29500"),
        }
        # These have defaults of their own, which the config file does not replace.
        for name in ("rdzv_backend", "role", "max_restarts"):
            values[name] = value_of(self.options, f"--{name}") or Value(elastic.DEFAULTS[name])
        setup = f"{queries.COUNT_GPUS}{as_integer('total', '$(rd_gpus)')}{as_integer('nnodes', '1')}"
        if self._config and not self.options.has("--machine_rank"):
            # It is usual for each machine to have a file of its own, with its own rank.
            values["file"] = self._file
            pattern = shlex.quote(r's/^[ "]*machine_rank"*: *\([0-9][0-9]*\).*/\1/p')
            setup += 'case $rd_file in "~/"*) rd_file=$HOME${rd_file#?};; esac; '
            setup += f'rd_own=$(command -p sed -n {pattern} <"$rd_file"); '
            setup += "rd_node_rank=${rd_own:-$rd_node_rank}; "
        setup += (
            "if [ $rd_nnodes -gt 1 ]; then rd_rdzv_endpoint=$rd_address:$rd_master_port; "
            "else rd_nnodes=1; rd_node_rank=0; fi; rd_nproc_per_node=$((rd_total / rd_nnodes)); "
        )
        return elastic.start(values, self._path, inner, setup=setup)

    def count(self, branch: int) -> int | None:
        if self._deepspeed:
            return self._deepspeed.count(branch)
        if not self.convention:
            return 1
        total, machines = self._value("num_processes"), self._value("num_machines") or Value("1")
        if total is None or any(each.varies or parse_count(each.text) is None for each in (total, machines)):
            return None
        return min(self._per_machine, MOST_RANKS) or None

    def logins(self) -> list[Login]:
        return self._deepspeed.logins() if self._deepspeed else []

    def rebuild(self, inner: list[Argv]) -> Argv:
        return self._delegation.direct(inner[0]) if self._delegation else super().rebuild(inner)

    def with_prefix(self, prefix: Argv, branches: set[int]) -> Argv | None:
        if self._delegation or self.appended_options:
            return None
        if self._deepspeed:
            command = self._deepspeed.rank_command(prefix, None)
        else:
            python = [self._python or self.short_python(self.python)]
            if self.convention:
                python.append("-u")
            command = self.explicit_command(prefix, python)
        add = ["--no_python"] if isinstance(self.inner[0], Program) else []
        return command and self.with_options(add, ["--module"], command)


def _subcommands(words: Argv) -> int | None:
    """Return the number of words between its name and its options, or None if it is not `accelerate launch`."""
    module, end = module_run(words)
    name = module or name_of(words[0])
    if name in ("accelerate-launch", "accelerate.commands.launch"):
        return 0
    launches = words[end or 1 :][:1] == ["launch"]
    return 1 if launches and name in ("accelerate", "accelerate.commands.accelerate_cli") else None
