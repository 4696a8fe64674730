"""Options that sites' plugins add to sbatch are no mistakes, though `lint` cannot know them."""

import pytest

from tests.support.linting import found


@pytest.mark.parametrize(
    ("option", "severity"), [("--gpu_cmode=shared", "note"), ("--disable-dcgm", "note"), ("--gpu-count=2", "warning")]
)
def test_an_unknown_option_is_a_warning_only_if_it_looks_like_a_guess(directory, option, severity):
    directory.write("job.sh", f"#!/bin/bash\n#SBATCH {option}\nsrun ./a\n")

    assert [each[:2] for each in found(directory.lint("job.sh"))] == [("invalid-directive", severity)]
