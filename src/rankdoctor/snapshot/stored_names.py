"""The names under which a snapshot stores its questions.

They are part of the file format, so they stay as they are when a class is renamed. A renamed field keeps its stored
spelling with `msgspec.field(name=...)`.
"""

from typing import Any

from rankdoctor.model import (
    cuda,
    free_space,
    installed,
    interfaces,
    inventory,
    modules,
    mpi_builds,
    nccl,
    rendezvous,
    trials,
)
from rankdoctor.model import questions as questions
from rankdoctor.model.questions import Question

TYPE_BY_NAME: dict[str, type[Question[Any]]] = {
    "AskCompiler": cuda.AskCompiler,
    "AskDriver": cuda.AskDriver,
    "AskHip": cuda.AskHip,
    "Basics": questions.Basics,
    "Bind": rendezvous.Bind,
    "Describe": installed.Describe,
    "DeviceCode": cuda.DeviceCode,
    "Endpoints": trials.Endpoints,
    "FindSpares": nccl.FindPluginCopies,
    "FreeSpace": free_space.FreeSpace,
    "Holds": rendezvous.FileContains,
    "Interfaces": interfaces.Interfaces,
    "Inventory": inventory.Inventory,
    "Listing": questions.Listing,
    "Meet": mpi_builds.TryBarrier,
    "Mentions": questions.Mentions,
    "Mounts": inventory.Mounts,
    "MpiBuilds": mpi_builds.MpiBuilds,
    "Names": rendezvous.Names,
    "OtherDrivers": cuda.OtherDrivers,
    "Packages": questions.Packages,
    "PathStates": inventory.PathStates,
    "Programs": questions.Programs,
    "Providers": modules.Providers,
    "ReadNccl": nccl.ReadNccl,
    "Releases": cuda.Releases,
    "Repairs": questions.Repairs,
    "Replacements": questions.Replacements,
    "StartMpi": questions.StartMpi,
    "Startup": questions.Startup,
    "TryAllReduce": trials.TryAllReduce,
    "TryConnections": trials.TryConnections,
    "TryImports": trials.TryImports,
    "TryLoad": questions.TryLoad,
}
NAME_BY_TYPE = {question_type: name for name, question_type in TYPE_BY_NAME.items()}
