"""A torchrun setting comes from its option or else from its `PET_` variable, for `check` and `lint` alike."""

import pytest

from rankdoctor.launch.grammar import grammar
from rankdoctor.launch.python.elastic_config import ElasticConfig, variable_for
from tests.support.linting import Directory, found


def config(options, **env):
    return ElasticConfig(grammar("torchrun").read([*options.split(), "train.py"]), env)


def test_an_option_overrides_its_variable():
    assert config("", PET_NNODES="2:4").node_range == (2, 4)
    assert config("--nnodes=3", PET_NNODES="2:4").node_range == (3, 3)


@pytest.mark.parametrize(("value", "is_on"), [("0", False), ("00", False), ("1", True), (" 1", True), ("-1", True)])
def test_a_switch_is_on_if_its_variable_is_a_nonzero_integer(value, is_on):
    """The values are those that the argument parser of torch 2.13 gives."""
    settings = config("", PET_STANDALONE=value)
    assert (settings.is_on("standalone"), settings.backend) == (is_on, "c10d" if is_on else "static")


def test_the_variables_are_those_in_the_option_table():
    for option in grammar("torchrun").options:
        assert option.twins in ("", variable_for(option.name.lstrip("-").replace("-", "_")))


@pytest.mark.parametrize(("value", "rules"), [("0", ["conflicting-counts"]), ("1", [])])
def test_lint_counts_the_agents_unless_standalone_is_on(tmp_path, value, rules):
    text = f"#!/bin/bash\n#SBATCH -N2\nexport PET_STANDALONE={value}\nsrun torchrun --nnodes=1 train.py\n"
    directory = Directory(tmp_path)

    report = directory.lint(tmp_path / directory.write("job.sh", text))

    assert [rule for rule, _, _ in found(report)] == rules
