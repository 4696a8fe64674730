"""A driver whose `cuInit` fails is a fault only on a host that has NVIDIA's kernel module or a GPU."""

import pytest
from msgspec.structs import replace

from rankdoctor.model.cuda import Driver
from tests.rules.support import judged_with
from tests.support.local import rules_of


def with_kernel_module(view):
    answers = {
        question: replace(answer, module="570.124.06") if isinstance(answer, Driver) else answer
        for question, answer in view.answers.items()
    }
    return [replace(view, answers=answers)]


@pytest.mark.parametrize(("result", "expected"), [(999, ["failed-driver"]), (0, [])])
def test_a_driver_that_does_not_start(here, bench, result, expected):
    directory = bench.driver(result=result)
    here.compile("app", "int cuInit(int); int main(void) { return cuInit(0) != 0; }", directory / "libcuda.so.1")
    assert here.run("./app", LD_LIBRARY_PATH=str(directory)).returncode == len(expected)
    here.check("./app", options=["--save", "saved.json"], LD_LIBRARY_PATH=str(directory))

    report = judged_with(here.path / "saved.json", with_kernel_module)

    assert [rule for rule, _ in rules_of(report)] == expected
