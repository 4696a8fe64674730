"""NERSC's `shifter`. Its image comes from its own option, or from the `--image` of the Slurm job around it."""

from rankdoctor.launch.container import Container, bind_of
from rankdoctor.launch.containers.base import ContainerLauncher
from rankdoctor.launch.launcher import ANYTHING, LaunchPoint, Omission
from rankdoctor.launch.slurm.base import SlurmAllocator
from rankdoctor.launch.slurm.srun import Srun
from rankdoctor.text.words import Argv, frozen


class Shifter(ContainerLauncher):
    names = ("shifter",)
    forwards_by_name = False

    def __init__(self, words: Argv, point: LaunchPoint) -> None:
        super().__init__(words, point)
        self.read("shifter", point)
        self.target, self.arguments = [], self.options.rest
        self.inspect_host(point)
        # Slurm's plugin passes these on to `shifter`, which a model of the job does not.
        outer = [each for each, _ in point.path if isinstance(each, SlurmAllocator | Srun) and each.modelled]
        given = (each for launcher in outer for each in launcher.options.all("--image", "--volume", "--module"))
        self._of_job = [f"{each.option.name}={each.value}" for each in given]
        images = (launcher.options.value("--image") for launcher in reversed(outer))
        image = self.value("--image") or next(filter(None, images), None)
        self.container = Container(
            image=image and image.removeprefix("docker:"),
            mounts=tuple(bind_of(each) for value in self.values("--volume") for each in value.split(";")),
            settings=self.env_options()[0],
            passes=(),
            inherits="none" if self.options.has("--clearenv") else "unless-image-sets",
            keeps_out=("LD_LIBRARY_PATH", "LD_PRELOAD"),
            workdir=self.value("--workdir"),
            gpus=None,
        )
        if self.options.has("--entrypoint"):
            self.omissions = [Omission("the image's entrypoint", ANYTHING)]
        self.sets, self.workdir = list(self.container.settings), self.container.workdir
        self.inner = [self.arguments] if self.arguments else []

    def probe(self, branch: int, inner: Argv) -> Argv:
        return [*frozen(self.words[:1]), *self._of_job, *self.kept(), *inner]
