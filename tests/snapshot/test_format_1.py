"""Format 1 stays readable: its names keep their spelling, and what release 0.1.0 stored is judged as it was then.

The snapshots in `data/format-1` were written by commit 2207d85, on the test cluster and against stand-in GPU drivers.
Each is named for its launchers and its first finding. `fields.txt` lists what that commit could store. Neither is ever
written again.
"""

import gzip
import json
from pathlib import Path

import pytest
from msgspec import inspect
from msgspec.structs import replace

from rankdoctor.engine.discovery import rules
from rankdoctor.model.questions import Question
from rankdoctor.snapshot import file
from rankdoctor.snapshot.stored_names import NAME_BY_TYPE, TYPE_BY_NAME
from tests.snapshot.support import rankdoctor

DATA = Path(__file__).parent / "data/format-1"
CHECKED_WITHOUT_TORCH = ("mpiexec-sh.loopback-host-name", "plain.unavailable-port")
NOT_JUDGED = ("the snapshot does not hold it", "it was not gathered")


def stored_paths(shape, path, outer=()):
    """Yield the path of every field and literal value in a type, as msgspec spells them in JSON."""
    if isinstance(shape, inspect.StructType | inspect.NamedTupleType):
        if shape.cls in outer:
            return
        for position, field in enumerate(shape.fields):
            key = field.encode_name if isinstance(shape, inspect.StructType) else position
            yield f"{path}.{key}{' (required)' if field.required else ''}"
            yield from stored_paths(field.type, f"{path}.{key}", (*outer, shape.cls))
    elif isinstance(shape, inspect.LiteralType):
        yield from (f"{path} = {value}" for value in shape.values)
    elif isinstance(shape, inspect.CollectionType):
        yield from stored_paths(shape.item_type, path, outer)
    elif isinstance(shape, inspect.DictType):
        yield from stored_paths(shape.value_type, path, outer)
    elif isinstance(shape, inspect.UnionType):
        for member in shape.types:
            yield from stored_paths(member, path, outer)
    elif isinstance(shape, inspect.TupleType):
        for member in shape.item_types:
            yield from stored_paths(member, path, outer)


def test_every_stored_name_is_kept_and_no_new_field_is_required():
    now = set(stored_paths(inspect.type_info(file._Body), "file"))
    for name, question in TYPE_BY_NAME.items():
        now.update(stored_paths(inspect.type_info(question), name))
        now.update(stored_paths(inspect.type_info(question.answer), f"{name} answer"))
    then = set((DATA / "fields.txt").read_text().splitlines())
    fields_now, fields_then = ({path.removesuffix(" (required)") for path in paths} for paths in (now, then))
    structs_then = {path.rpartition(".")[0] for path in fields_then}

    assert fields_then - fields_now == set()
    assert [
        path for path in now - then if path.endswith("(required)") and path.rpartition(".")[0] in structs_then
    ] == []


def test_every_question_of_the_model_has_a_stored_name():
    rules()
    questions = [each for each in Question.__subclasses__() if "model." in each.__module__]

    assert [each for each in questions if each not in NAME_BY_TYPE] == []


def summary(findings):
    return [(each["rule"], each["severity"], each["subject"], each["hosts"], each["ranks"]) for each in findings]


@pytest.mark.parametrize("name", sorted(path.name.removesuffix(".json.gz") for path in DATA.glob("*.json.gz")))
def test_a_released_snapshot_gives_the_same_findings_when_it_is_judged_again(tmp_path, name):
    path = tmp_path / "snapshot.json"
    path.write_bytes(gzip.decompress((DATA / f"{name}.json.gz").read_bytes()))
    then = json.loads(path.read_text())["snapshot"]["report"]
    snapshot, unread = file.load(str(path))
    # Without the saved findings, whatever is reported comes from today's rules.
    file.save(replace(snapshot, report=replace(snapshot.report, findings=[])), str(path))
    options = ("--ignore", "missing-package") if name in CHECKED_WITHOUT_TORCH else ()

    now = json.loads(rankdoctor("report", path, "--format", "json", *options).stdout)

    assert unread == []
    assert summary(now["findings"]) == summary(then["findings"])
    assert now["verdict"] == then["verdict"]
    assert [each for each in now["unchecked"] if each["why"] in NOT_JUDGED or "differently" in each["why"]] == []


def test_a_question_that_the_release_could_not_ask_leaves_its_pass_alone(here):
    stored = (gzip.decompress(path.read_bytes()) for path in sorted(DATA.glob("*.json.gz")))
    here.write("old.json", next(each for each in stored if json.loads(each)["snapshot"]["report"]["verdict"] == "pass"))
    site = here.write("site.toml", 'required-mounts = ["/scratch"]')

    now = json.loads(here.rankdoctor("report", "old.json", "--format", "json", RANKDOCTOR_SITE=str(site)).stdout)

    assert now["verdict"] == "pass"
    assert "the site's required mounts" in [each["what"] for each in now["unchecked"]]
