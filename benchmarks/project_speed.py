"""A check beside the job's own imports, on real projects: `python -m benchmarks.project_speed [ROUNDS]`.

Each project is checked as an installed package, and as a copy beside the script, which makes it the job's own code.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.check_speed import RANKDOCTOR, side_by_side
from tests.support import envs

SCRIPTS = {
    "transformers": "from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments\n",
    "lightning": "import lightning\nfrom lightning.pytorch.callbacks import ModelCheckpoint\n",
}


def environment():
    """Return an environment with both projects, which borrows the torch of the torch-cpu test environment."""
    root = envs.ROOT / "trainers"
    if not any(root.glob("lib/*/site-packages/transformers")):
        torch = next(envs.env_path("torch-cpu").glob("lib/*/site-packages"))
        subprocess.run([envs.SYSTEM_PYTHON, "-m", "venv", root], check=True)
        (next(root.glob("lib/*/site-packages")) / "torch.pth").write_text(f"{torch}\n")
        subprocess.run([root / "bin/pip", "install", "--quiet", "transformers==5.27.1", "lightning==2.6.6"], check=True)
    return root


def main(rounds):
    root = environment()
    for project, script in SCRIPTS.items():
        for role in ("installed", "the job's own"):
            with tempfile.TemporaryDirectory() as directory:
                Path(directory, "train.py").write_text(script)
                if role != "installed":
                    shutil.copytree(next(root.glob(f"lib/*/site-packages/{project}")), Path(directory, project))
                pair = {
                    f"check, {project} {role}": [RANKDOCTOR, "check", "--", "python", "train.py"],
                    "its imports": ["python", "train.py"],
                }
                env = {"PATH": f"{root}/bin:{os.defpath}", "HOME": directory}
                check, real = side_by_side(pair, rounds, env=env, cwd=directory)
                print(f"the check takes {check / real:.2f} of the imports' time\n")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 3)
