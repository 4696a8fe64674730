"""Text that was pasted, and text that only looks as if it was."""

import pytest

from rankdoctor.logs.catalog import catalog
from rankdoctor.logs.paste import undo_paste_damage
from tests.logs.disguises import DISGUISES
from tests.logs.support import explained


@pytest.mark.parametrize(
    "rest", [": Please specify its path correctly using following ways", ": cannot op", ":", ""], ids=repr
)
def test_a_dependency_is_named_although_the_loaders_message_was_cut_off(rest):
    log = f"Error: Failed to find dynamic library: libnccl.so ( libcudart.so.8.0{rest}\n"
    for text in (log, *(disguise(log) for disguise in DISGUISES.values())):
        findings = explained(text).findings

        assert [(each.category, each.subject) for each in findings] == [("library-missing", "libcudart.so.8.0")], text


@pytest.mark.parametrize(
    "log",
    [
        "reading the mesh from /scratch/alice/meshes/wing-refined.msh\nsolver: error: the mesh has no cells\n",
        "ValueError: the checkpoint has no optimizer state for group 2\ncleaning up\n",
        "the solver starts with these boundary conditions and limits:\nfatal: no limits\n",
        "".join(f"epoch 1 step {step} loss 0.{step}1 lr 0.0003 tokens per second 4{step}0\n" for step in range(10, 20)),
    ],
    ids=["an error below", "an error above", "after a colon", "lines of one length"],
)
def test_lines_that_were_not_wrapped_are_not_joined(log):
    assert undo_paste_damage(log.encode(), catalog().matching).decode() == log


def test_a_launchers_prose_is_not_taken_for_text_that_was_wrapped_within_words():
    prose = [
        "A daemon has failed after its launch, and it did so before",
        "calling back. This could be caused by a number of things,",
    ]
    prose += ["including an inability to create a connection back to this", "host from there."]

    text = undo_paste_damage("\n".join(["-" * 74, *prose, ""] * 3).encode(), catalog().matching).decode()

    assert text.split() == " ".join(["-" * 74, *prose] * 3).split() and text.startswith("-" * 74 + "\n")
