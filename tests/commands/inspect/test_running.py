"""What `inspect` makes of a running job's samples: how long it looks, what it quotes, and how it is shown."""

import json
import re
import time
from html.parser import HTMLParser

import click
import pytest
from msgspec.structs import replace

from rankdoctor.cli.reporting import Reporting
from rankdoctor.model.live import Builds, Frame, HostSample, JobSample, Output, Process, Progress, Refusal
from rankdoctor.model.questions import MpiLibrary
from rankdoctor.model.report import RankGroup, StackFrame
from rankdoctor.model.slurm_job import LogFile
from tests.analysis.hang.recordings import change_processes, marked_line, recordings, without_ptrace
from tests.commands.inspect.recorded import change_ranks, inspect, summarize

FORMATS = ("text", "json", "markdown", "html", "sarif")
TOKEN = "hf_" + "aB3dE5gH7j" * 4


def render(report, form="text", **options):
    return click.unstyle(Reporting(form, None, (), False, **options).render(report))


def notes(report):
    return [each.text for each in report.findings[0].evidence]


def test_a_short_second_window_is_taken_only_where_it_settles_a_hang():
    for name, count in (("barrier", 1), ("ok", 1), ("loop", 1), ("socket", 2)):
        windows = []
        report = inspect(recordings()[name], windows)
        assert len(windows) == count, name
    assert summarize(report) == ("fail", [("stuck-rank", "error", (2,))])


def test_a_chosen_window_is_kept_and_the_report_names_the_one_that_settles_it():
    windows = []
    report = inspect(recordings()["socket"], windows, seconds=3)
    assert (windows, report.verdict) == ([3], "incomplete")
    needed = int(re.search(r"--seconds (\d+)", report.unchecked[0].why)[1])
    assert inspect(recordings()["socket"], seconds=needed).verdict == "fail"


def test_denied_ptrace_is_one_entry_that_says_how_to_allow_it():
    denied = tuple(Refusal(source, "Permission denied", True) for source in ("python", "native", "recorder"))
    sample = change_ranks(without_ptrace(recordings()["stop"]), lambda _: {"refusals": denied})
    report = inspect(replace(sample, hosts=tuple(replace(host, ptrace_scope=1) for host in sample.hosts)))
    assert summarize(report) == ("fail", [("stopped-rank", "error", (2,))])
    (gap,) = report.unchecked
    assert "ranks 0-3" in gap.what
    assert "kernel.yama.ptrace_scope=0" in gap.why


def log_of(tmp_path, text, name="job.out", task=None):
    (tmp_path / name).write_text(text)
    return LogFile(
        path=str(tmp_path / name), exists=True, streams=("stdout",), source="slurm", attempts=(0,), task=task
    )


@pytest.mark.parametrize(
    ("text", "quote"),
    [
        ("[1,2]<stdout>:loss is nan\n[1,0]<stdout>:step 9\n", 'rank 2 last wrote "loss is nan"'),
        ("rank 2: nan\nrank 21: ok\n", 'the last line of output that is marked as rank 2\'s is "rank 2: nan"'),
        ("step 8\n 10%|#\r 20%|##\x1b[0m\n\n", 'the job last wrote "20%|##"'),
    ],
)
def test_the_last_line_is_given_to_a_rank_only_on_evidence(tmp_path, text, quote):
    assert notes(inspect(recordings()["openmpi-recv"], logs=[log_of(tmp_path, text)]))[-1] == quote


def test_a_ranks_own_file_is_quoted_and_no_other_ranks(tmp_path):
    logs = [log_of(tmp_path, f"I am {task}\n", f"{task}.out", task) for task in range(4)]
    assert notes(inspect(recordings()["openmpi-recv"], logs=logs))[-1] == 'rank 2 last wrote "I am 2"'
    assert "I am" not in render(inspect(recordings()["openmpi-recv"], logs=logs[:2]))


def test_a_file_of_the_same_name_on_this_host_is_not_taken_for_the_ranks(tmp_path):
    path = log_of(tmp_path, "another job\n").path
    sample = change_ranks(recordings()["barrier"], lambda _: {"stdout": Output(path, time.time() - 900)})
    assert "another job" not in render(inspect(sample))


def test_no_format_shows_a_secret_from_the_output_the_source_or_the_environment(tmp_path):
    source = tmp_path / "job.py"
    source.write_text("\n" * (marked_line("barrier")[1] - 1) + 'log_in("db", "Xk29fQ7b")\n')
    sample = recordings()["barrier"]
    stacks = tuple(
        tuple(replace(frame, path=str(source)) if frame.path == "/shared/job.py" else frame for frame in stack)
        for stack in sample.stacks
    )
    sample = replace(sample, stacks=stacks, environments=({"DATASET": "unannounced"},))
    sample = change_ranks(sample, lambda _: {"started": time.time() + 1, "environment": 0})
    report = inspect(sample, logs=[log_of(tmp_path, f"{'.' * 130} logged in with {TOKEN}\n")])
    assert report.stacks[0].code.startswith('log_in("db", ')
    assert "logged in with" in notes(report)[-1]
    for form in FORMATS:
        assert not re.search("Xk29fQ7b|hf_aB3|unannounced", render(report, form)), form


def test_a_source_file_that_is_newer_than_the_job_is_not_quoted(tmp_path):
    (tmp_path / "job.py").write_text("edited()\n" * 200)
    sample = recordings()["barrier"]
    stacks = tuple((*stack[:1], Frame("main", str(tmp_path / "job.py"), 3)) for stack in sample.stacks)
    sample = change_ranks(replace(sample, stacks=stacks), lambda _: {"started": time.time() - 60})
    assert {group.code for group in inspect(sample).stacks} == {None}


def test_every_format_but_sarif_has_the_groups_and_anonymizes_them():
    sample = recordings()["barrier"]
    stacks = tuple(
        tuple(replace(frame, path=frame.path and frame.path.replace("/shared", "/home/carol")) for frame in stack)
        for stack in sample.stacks
    )
    report = inspect(replace(sample, stacks=stacks))
    odd, rest = json.loads(render(report, "json"))["stacks"]
    assert (odd["ranks"], odd["hosts"], odd["state"], rest["ranks"]) == ([2], ["gpu01"], "waiting", [0, 1, 3])
    assert odd["location"] in odd["frames"]
    assert odd["frames"][0].keys() == {"function", "path", "line"}
    for form in ("text", "markdown"):
        assert re.search(r"(?m)^ *rank 2 +job\.py:\d+ in \w+ +barrier #\d+\n *ranks 0-1,3 ", render(report, form))
    for form in FORMATS:
        assert "carol" in render(report, form)
        assert not re.search("carol|gpu01", render(report, form, anonymize=True)), form


def test_text_says_once_where_each_group_is():
    report = inspect(recordings()["barrier"])
    assert sum("waits in" in note or "wait in" in note for note in notes(report)) == 2
    assert not re.search("waits? in", render(report))


def test_output_during_the_window_shows_progress_where_stacks_cannot():
    sample = without_ptrace(recordings()["openmpi-ok"])
    for offset, written, verdict in ((1, 9, "pass"), (-1, 9, "incomplete"), (1, 0, "incomplete")):

        def write(number, offset=offset, written=written):
            progress = Progress(0, 0, 0, 0), Progress(3, 3, 0, written if number == 0 else 0)
            return {"stdout": Output("/shared/log", sample.hosts[0].started + offset), "progress": progress}

        assert summarize(inspect(change_ranks(sample, write))) == (verdict, [])


def test_the_text_stays_short_for_many_ranks_at_many_places():
    report = inspect(recordings()["barrier"])
    others = [
        replace(report.stacks[1], ranks=tuple(range(first, 16384, 500)), location=StackFrame("step", "a.py", first))
        for first in range(3, 500)
    ]
    report = replace(report, stacks=(report.stacks[0], *others))
    lines = render(report).splitlines()
    assert len(lines) < 20
    assert max(map(len, lines)) < 200
    assert len(render(report, "markdown")) < 20_000


class Boxes(HTMLParser):
    """The text of each box of the merged tree, with its depth and whether it is marked."""

    def __init__(self, page):
        super().__init__()
        self.boxes, self.depth = [], 0
        self.feed(page[page.index('<ul class="stacks">') : page.rindex("</ul>", 0, page.index("<p><small>rankd"))])

    def handle_starttag(self, tag, attrs):
        self.depth += tag == "li"
        if dict(attrs).get("class", "").startswith("calls"):
            self.boxes.append([self.depth, "error" in dict(attrs)["class"], ""])

    def handle_endtag(self, tag):
        self.depth -= tag == "li"

    def handle_data(self, data):
        self.boxes[-1][2] += data


def test_the_page_merges_stacks_and_marks_only_the_odd_branch():
    def group(ranks, *functions, at_fault=False):
        frames = tuple(map(StackFrame, functions))
        return RankGroup(ranks=ranks, hosts=(), state="waiting", frames=frames, at_fault=at_fault)

    groups = (
        group((2,), "<b>load", "train", "main", at_fault=True),
        group((0, 1), "reduce", "train", "main"),
        group((3,), "save", "main"),
    )
    boxes = Boxes(render(replace(inspect(recordings()["barrier"]), stacks=groups), "html")).boxes
    assert [(depth, is_marked, text.partition(" waiting")[0].strip()) for depth, is_marked, text in boxes] == [
        (1, False, "ranks 0-3 main"),
        (2, False, "ranks 0-2 train"),
        (3, True, "rank 2 <b>load"),
        (3, False, "ranks 0-1 reduce"),
        (2, False, "rank 3 save"),
    ]


OPEN_MPI = MpiLibrary("openmpi", "Open MPI", "/usr/lib/libmpi.so.40", "4.1.4")


def launched(name, launcher, env, builds=lambda rank: Builds(), libraries=()):
    """Return the recording with two ranks on each of two hosts. `env` and `builds` are functions of the rank."""

    def change(process):
        if not process.rank:
            return None
        number, rank = process.rank.number, replace(process.rank, launcher=launcher)
        return replace(
            process, rank=rank, environment=0, own_environment=env(number), libraries=0, builds=builds(number)
        )

    sample = change_processes(recordings()[name], change)
    (host,) = sample.hosts
    hosts = [
        replace(host, name=f"gpu0{at + 1}", processes=tuple(e for e in host.processes if e.rank.number // 2 == at))
        for at in range(2)
    ]
    return replace(sample, hosts=tuple(hosts), environments=({},), libraries=(libraries,))


def under_open_mpi(rank):
    return {"OMPI_COMM_WORLD_RANK": str(rank), "OMPI_COMM_WORLD_SIZE": "4", "PMIX_RANK": str(rank)}


def test_hosts_that_load_different_builds_are_a_warning_while_the_job_runs():
    def builds(rank):
        mpi = replace(OPEN_MPI, version="4.1.4" if rank < 2 else "5.0.1")
        return Builds((mpi,), True, {"torch": "2.13.0" if rank < 2 else "2.14.1"})

    verdict, findings = summarize(inspect(launched("openmpi-ok", "ompi", under_open_mpi, builds)))
    assert (verdict, [each[:2] for each in findings]) == ("pass", [("mixed-mpi", "warning"), ("odd-host", "warning")])
    alike = launched("openmpi-ok", "ompi", under_open_mpi, lambda _: builds(0))
    assert summarize(inspect(alike)) == ("pass", [])


def test_an_mpi_that_cannot_reach_its_launcher_is_an_error_although_the_job_runs():
    mpich = MpiLibrary("mpich", "MPICH", "/usr/lib/libmpich.so.12", "4.0.2")

    def judge(starts=True, libraries=()):
        sample = launched("openmpi-ok", "ompi", under_open_mpi, lambda _: Builds((mpich,), starts), libraries)
        return summarize(inspect(sample))

    assert judge() == ("fail", [("foreign-launcher", "error", (0, 1, 2, 3))])
    assert judge(starts=False) == judge(libraries=("/usr/lib/libpmix.so.2",)) == ("pass", [])


@pytest.mark.parametrize(
    ("name", "rules"), [("late", ["duplicate-rank", "stuck-rank"]), ("sleep", ["stuck-rank"]), ("ok", [])]
)
def test_the_same_rank_variable_everywhere_counts_only_if_the_ranks_cannot_meet(name, rules):
    sample = launched(name, "slurm", lambda _: {"RANK": "0", "WORLD_SIZE": "4"})
    assert [(each.rule, each.severity) for each in inspect(sample).findings] == [(rule, "error") for rule in rules]


def test_a_deadlock_at_the_rendezvous_is_only_fallout_of_duplicate_ranks():
    sample = launched("late", "slurm", lambda _: {"RANK": "0", "WORLD_SIZE": "4"})
    waiting = next(process for _, process, rank in sample.ranks() if rank.number == 1)
    report = inspect(change_ranks(sample, lambda _: {"threads": waiting.threads}))
    assert summarize(report) == ("fail", [("duplicate-rank", "error", (0, 1, 2, 3))])
    assert re.search("ranks 0-3 .* init_process_group\n  help", render(report))


def agents(*options, launcher="python /venv/bin/torchrun", workers=False, env=None):
    """Return a job with one agent on each host, which is given that host's options."""
    hosts = []
    for number, own in enumerate(options, 1):
        command = f"{launcher} --nnodes=2 --master-addr gpu01 {own} train.py --node_rank=7".split()
        processes = [Process(10, 1, "launcher", "pt_elastic", tuple(command), environment=0)]
        if workers:
            processes.append(Process(11, 10, "other", "python"))
        hosts.append(HostSample(f"gpu0{number}", tuple(processes)))
    return JobSample(tuple(hosts), environments=(env or {},))


@pytest.mark.parametrize(
    "sample",
    [
        agents("--node_rank 0", "--node-rank=0"),
        agents("", "", launcher="python3 -u -m torch.distributed.run"),
        agents("", "--node_rank=1", env={"PET_NODE_RANK": "1"}),
    ],
)
def test_agents_with_the_same_node_rank_are_a_hang(sample):
    report = inspect(sample)
    assert summarize(report) == ("fail", [("duplicate-rank", "error", ())])
    assert (report.summary, report.findings[0].hosts) == ("job 4711 is hung", ("gpu01", "gpu02"))
    assert inspect(sample, ignored=["duplicate-rank"]).verdict == "incomplete"


@pytest.mark.parametrize(
    "sample",
    [
        agents("--node_rank=0", "--node_rank=1"),
        agents("--rdzv_backend=c10d", "--rdzv_backend=c10d"),
        agents("--standalone", "--standalone"),
        agents("--master_port=1", "--master_port=2"),
        agents("", "", workers=True),
        agents("", "", launcher="mpirun"),
    ],
)
def test_agents_that_may_yet_meet_are_no_error(sample):
    assert summarize(inspect(sample)) == ("incomplete", [])


def test_an_agent_that_waits_alone_is_described():
    assert "needs 2 nodes at gpu01:29500, where 1 agent waited" in inspect(agents("")).unchecked[0].why


def test_nccl_settings_are_judged_only_where_nccl_is_loaded():
    for libraries, rules in ((("/usr/lib/libnccl.so.2",), ["misread-nccl-value"]), ((), [])):
        report = inspect(launched("ok", "torch", lambda _: {"NCCL_P2P_DISABLE": "true"}, libraries=libraries))
        assert (report.verdict, [finding.rule for finding in report.findings]) == ("pass", rules)
