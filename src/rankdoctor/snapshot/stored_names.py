"""The names under which a snapshot stores its questions.

They are part of the file format, so they stay as they are when a class is renamed. A renamed field keeps its stored
spelling with `msgspec.field(name=...)`.
"""

from typing import Any

from rankdoctor.model import cuda, installed, interfaces, inventory, mpi_builds, nccl, rendezvous, trials
from rankdoctor.model import questions as needs
from rankdoctor.model.questions import Need

TYPE_BY_NAME: dict[str, type[Need[Any]]] = {
    "AskCompiler": cuda.AskCompiler,
    "AskDriver": cuda.AskDriver,
    "Basics": needs.Basics,
    "Bind": rendezvous.Bind,
    "Describe": installed.Describe,
    "DeviceCode": cuda.DeviceCode,
    "Endpoints": trials.Endpoints,
    "FindSpares": nccl.FindSpares,
    "Holds": rendezvous.Holds,
    "Interfaces": interfaces.Interfaces,
    "Inventory": inventory.Inventory,
    "Listing": needs.Listing,
    "Meet": mpi_builds.Meet,
    "MpiBuilds": mpi_builds.MpiBuilds,
    "Names": rendezvous.Names,
    "OtherDrivers": cuda.OtherDrivers,
    "Packages": needs.Packages,
    "Programs": needs.Programs,
    "ReadNccl": nccl.ReadNccl,
    "Releases": cuda.Releases,
    "Repairs": needs.Repairs,
    "Replacements": needs.Replacements,
    "StartMpi": needs.StartMpi,
    "Startup": needs.Startup,
    "TryAllReduce": trials.TryAllReduce,
    "TryConnections": trials.TryConnections,
    "TryImports": trials.TryImports,
    "TryLoad": needs.TryLoad,
}
NAME_BY_TYPE = {question_type: name for name, question_type in TYPE_BY_NAME.items()}
