"""Native stacks of real processes, compared with their source code and with eu-stack."""

import json
import os
import random
import signal
import struct
import subprocess
import sys
import time
from pathlib import Path

import pytest

import rankdoctor
from rankdoctor.collect.attach.symbol_names import readable
from rankdoctor.probe.live.objectfile import MALFORMED, Descriptor, ObjectFile
from rankdoctor.probe.live.unwind import Unwinder
from rankdoctor.probe.live.unwind.capture import ARCHITECTURES
from rankdoctor.probe.live.unwind.walk import Module, walk
from tests.probe.live.jobs import COMPILERS, build, eu_stack, line_of, mpi_job, started, state, wait_until
from tests.support import envs, require

PROBE = Path(rankdoctor.__file__).parent
READ_STACKS = f"""
import json, sys
sys.path.insert(0, {str(PROBE)!r})
from probe.live.unwind import Unwinder
unwinder = Unwinder()
for _ in range(int(sys.argv[2])):
    print(json.dumps(unwinder.stack(int(sys.argv[1]))), flush=True)
"""


@pytest.fixture(scope="module")
def waits(tmp_path_factory):
    require.programs("gcc")
    return build(tmp_path_factory.mktemp("waits"), "waits.c", "-O2 -g -pthread")


@pytest.fixture
def start():
    """Start waits.c, and return once it is in the given state."""
    require.root()  # Yama lets others trace only their descendants, which eu-stack's targets are not.
    managers = []

    def start_one(*command, until="S", **options):
        managers.append(started(*command, **options))
        process = managers[-1].__enter__()
        assert process.stdout.readline() == "ready\n"
        wait_until(lambda: state(process.pid) == until)
        return process

    yield start_one
    for manager in managers:
        manager.__exit__(None, None, None)


def names(stack):
    return [readable(frame["function"], frame["library"]) for frame in stack["frames"]]


def own_frames(stack):
    return [(readable(frame["function"]), frame["line"]) for frame in stack["frames"] if frame["line"]]


def expected_frames(comment):
    lines = [line_of("waits.c", each) for each in (comment, "calls inner", "calls middle")]
    return list(zip(("inner", "middle", "main"), lines, strict=True))


def assert_agrees_with_eu_stack(pid):
    """Stop the process, so that both see one stack. The two prefer different aliases of a library's functions."""
    require.programs("eu-stack")
    os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: state(pid) == "T")
    stack = Unwinder().stack(pid)
    wait_until(lambda: state(pid) == "T")
    theirs = eu_stack(pid)
    assert stack["complete"]
    assert len(stack["frames"]) == len(theirs)
    for frame, (name, path, line) in zip(stack["frames"], theirs, strict=True):
        assert (frame["path"] and os.path.basename(frame["path"]), frame["line"]) == (path, line)
        if frame["function"] != "<signal handler called>":
            assert ("+0x" in frame["function"]) == (name is None)
        if name and line:
            assert frame["function"] == name
    return stack


@pytest.mark.parametrize(
    "flags",
    [
        "-O0 -gdwarf-5",
        "-O2 -gdwarf-4",
        "-O2 -gdwarf-3 -no-pie",
        "-O2 -g -gz=zlib -ffunction-sections -Wl,--gc-sections",
        "-O2 -gdwarf-4 -gz=zlib-gnu",
        "-O2 -g -gdwarf64 -gno-as-loc-support",
        "-O2 -g -static",
        "-O2 -g -Wl,--compress-debug-sections=zstd",
    ],
)
def test_files_and_lines(start, tmp_path, flags):
    process = start(build(tmp_path, "waits.c", flags + " -pthread"), "sleep")
    stack = Unwinder().stack(process.pid)
    assert stack["complete"]
    assert own_frames(stack) == expected_frames("sleeps")
    assert {frame["path"] for frame in stack["frames"]} == {None, str(tmp_path / "waits.c")}
    if "zstd" not in flags:  # elfutils reads Zstandard from version 0.189.
        assert_agrees_with_eu_stack(process.pid)


def test_stripped_program_is_named_by_offset_until_its_debug_file_is_linked(start, tmp_path):
    program = build(tmp_path, "waits.c", "-O2 -g -pthread")
    symbols = subprocess.check_output(["nm", program], text=True)
    (address,) = (int(line.split()[0], 16) for line in symbols.splitlines() if line.endswith(" inner"))
    subprocess.run("objcopy --only-keep-debug app app.debug && strip app", shell=True, cwd=tmp_path, check=True)
    assert f"app+{address:#x}" in names(assert_agrees_with_eu_stack(start(program, "sleep").pid))

    subprocess.run(["objcopy", "--add-gnu-debuglink=app.debug", "app", "linked"], cwd=tmp_path, check=True)
    pid = start(tmp_path / "linked", "sleep").pid
    assert own_frames(Unwinder().stack(pid)) == expected_frames("sleeps")

    (tmp_path / "other").mkdir()
    build(tmp_path / "other", "waits.c", "-O0 -g -pthread").replace(tmp_path / "app.debug")
    assert own_frames(Unwinder().stack(pid)) == []


def test_blocked_thread_is_not_paused(start, waits):
    stack = Unwinder().stack(start(waits, "sleep").pid)
    assert stack["complete"]
    assert stack["paused"] == 0


def test_running_thread_is_paused_and_let_go(start, waits):
    pid = start("nice", waits, "spin", until="R").pid
    unwinder = Unwinder()
    wait_until(lambda: own_frames(unwinder.stack(pid)) == expected_frames("spins"))
    assert unwinder.stack(pid)["paused"] > 0
    assert state(pid) == "R"
    assert "TracerPid:\t0\n" in Path(f"/proc/{pid}/status").read_text()


def test_another_tracer_is_not_taken_for_a_lack_of_permission(start, waits):
    pid = start("nice", waits, "spin", until="R").pid
    seize = f"import ctypes, time; print(ctypes.CDLL(None).ptrace(0x4206, {pid}, 0, 0), flush=True); time.sleep(60)"
    with started(sys.executable, "-c", seize) as tracer:
        assert tracer.stdout.readline() == "0\n"
        with pytest.raises(OSError, match="another inspection") as raised:
            Unwinder().stack(pid)
    assert not isinstance(raised.value, PermissionError)


def test_every_sample_through_the_plt_and_the_vdso_reaches_main(start, waits):
    pid, unwinder = start("nice", waits, "clock", until="R").pid, Unwinder()
    stacks = [unwinder.stack(pid) for _ in range(30)]
    wait_until(lambda: unwinder.stack(pid)["frames"][0]["library"] == "[vdso]")
    assert all(stack["complete"] and "main" in names(stack) for stack in stacks)


def test_signal_handler(start, waits):
    found = names(assert_agrees_with_eu_stack(start(waits, "handler").pid))
    assert found[:3] == ["pause", "handler", "<signal handler called>"]
    assert "inner" in found


def test_other_thread(start, waits):
    pid = start(waits, "sleep", "in-a-thread").pid
    (tid,) = {int(name) for name in os.listdir(f"/proc/{pid}/task")} - {pid}
    wait_until(lambda: state(tid) == "S")
    stack = Unwinder().stack(pid, tid)
    assert stack["complete"]
    assert [name for name, _ in own_frames(stack)] == ["inner", "middle", "worker"]


@pytest.fixture(scope="module")
def unoptimised(tmp_path_factory):
    """Its frames need the frame pointer, which only a pause can give."""
    return build(tmp_path_factory.mktemp("unoptimised"), "waits.c", "-O0 -g -pthread")


@pytest.mark.parametrize("mode", ["epoll", "socket", "write"])
def test_call_that_a_pause_would_end_is_left_alone(start, unoptimised, mode):
    process = start(unoptimised, mode)
    stack = Unwinder().stack(process.pid)
    assert "inner" in names(stack)
    assert stack["paused"] == 0
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(0.1)
    # The program does notice a debugger.
    require.programs("eu-stack")
    eu_stack(process.pid)
    assert process.wait(10) == 0


def test_uninterruptible_thread(start, unoptimised):
    process = start(unoptimised, "vfork", until="D")
    stack = Unwinder().stack(process.pid)
    assert "vfork" in names(stack)[0]
    assert stack["paused"] == 0
    process.stdin.close()
    assert process.wait(10) == 0


def test_stopped_process_stays_stopped_and_can_continue(start, unoptimised):
    pid = start("nice", unoptimised, "spin", until="R").pid
    os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: state(pid) == "T")
    assert "main" in names(Unwinder().stack(pid))
    time.sleep(0.05)
    wait_until(lambda: state(pid) == "T")
    os.kill(pid, signal.SIGCONT)
    wait_until(lambda: state(pid) == "R")


def test_no_signal_is_lost_even_if_the_probe_is_killed(start, waits):
    process = start(waits, "spin", until="R")
    generator, sent = random.Random(1), 0
    for _ in range(5):
        with started(sys.executable, "-IS", "-c", READ_STACKS, str(process.pid), "1000000") as probe:
            for _ in range(generator.randrange(20, 60)):
                assert probe.stdout.readline()
                for _ in range(50):
                    process.send_signal(signal.SIGRTMIN)  # Real-time signals are queued, not merged.
                    sent += 1
        wait_until(lambda: state(process.pid) == "R")
    process.send_signal(signal.SIGRTMIN + 1)
    assert int(process.stdout.readline()) == sent


def test_process_that_has_ended(waits):
    with started(waits, "none") as process:
        wait_until(lambda: state(process.pid) == "Z")
        with pytest.raises(OSError):
            Unwinder().stack(process.pid)
        assert process.wait() == 0


def without_capabilities(*command):
    require.programs("setpriv")
    return ["setpriv", "--bounding-set=-all", *map(str, command)]


def read_without_capabilities(pid):
    command = without_capabilities(sys.executable, "-IS", "-c", READ_STACKS, pid, 1)
    return subprocess.run(command, capture_output=True, text=True)


def test_refusal_is_a_permission_error(start, waits):
    assert "PermissionError" in read_without_capabilities(start(waits, "sleep").pid).stderr


def test_program_and_library_that_were_rebuilt_meanwhile(start, tmp_path):
    library = build(tmp_path, "waits.c", "-O2 -g -shared -fPIC -Dmain=entry").rename(tmp_path / "libwaits.so")
    (tmp_path / "main.c").write_text("int entry(int, char **);\nint main(int n, char **a) { return entry(n, a) + 1; }")
    subprocess.run(["gcc", "-g", "main.c", library, "-o", "app"], cwd=tmp_path, check=True)
    pid = start(*without_capabilities(tmp_path / "app", "sleep")).pid
    library.unlink()
    build(tmp_path, "waits.c", "-O0 -g -pthread")
    assert [name for name, _ in own_frames(Unwinder().stack(pid))] == ["inner", "middle", "entry", "main"]

    # An ordinary user can open the deleted program, but sees only what is mapped of the library.
    stack = json.loads(read_without_capabilities(pid).stdout)
    assert stack["complete"]
    assert own_frames(stack) == [("main", 2)]
    assert stack["frames"][names(stack).index("entry")]["library"] == str(library)


def test_program_in_a_container(start, waits, tmp_path):
    """The host has another program at the same path."""
    build(tmp_path, "waits.c", "-O0 -g -pthread")
    script = f"mount --bind {waits.parent} {tmp_path} && exec setpriv --bounding-set=-all {tmp_path}/app sleep"
    pid = start("unshare", "--mount", "sh", "-c", script).pid
    stack = json.loads(read_without_capabilities(pid).stdout)
    assert own_frames(stack) == expected_frames("sleeps")
    assert {frame["path"] for frame in stack["frames"]} == {None, str(waits.parent / "waits.c")}


def test_python_interpreter_has_names_but_no_lines(start):
    pid = start(envs.env_path("python36") / "bin/python", "-uc", "print('ready'); input()").pid
    stack = Unwinder().stack(pid)
    assert "_PyEval_EvalFrameDefault" in names(stack)
    assert own_frames(stack) == []


def test_code_without_unwind_tables_ends_the_stack(start, tmp_path):
    program = build(tmp_path, "waits.c", "-O2 -pthread -fno-asynchronous-unwind-tables")
    stack = Unwinder().stack(start(program, "sleep").pid)
    assert names(stack)[-2:] == ["sleep", "??"]
    assert not stack["complete"]


def test_oldest_python(start, unoptimised):
    python = envs.env_path("python36") / "bin/python"
    pid = start(unoptimised, "sleep").pid
    output = subprocess.check_output([python, "-IBS", "-c", READ_STACKS, str(pid), "1"])
    assert own_frames(json.loads(output)) == expected_frames("sleeps")


@pytest.mark.thorough_variants
@pytest.mark.parametrize(
    ("mpi", "source", "flags", "caller"),
    [
        ("openmpi", "halo.f90", "-O2 -g -fno-inline", "halo::exchange"),
        ("openmpi", "halo.c", "-O2 -g", "exchange"),
        ("openmpi", "halo.cpp", "-O0 -gdwarf-4", "solver::Grid::exchange"),
        ("openmpi", "halo.c", "-O3 -s", None),
        ("mpich", "halo.f90", "-O0 -g", "halo::exchange"),
        ("mpich", "halo.c", "-O3 -s", None),
    ],
)
def test_mpi_call_and_its_caller(tmp_path, mpi, source, flags, caller):
    require.root()
    compiler = f"{COMPILERS[Path(source).suffix]}.{mpi}"
    require.programs(compiler)
    with mpi_job(mpi, build(tmp_path, source, flags, compiler)) as pids:
        unwinder = Unwinder()
        for pid, call, comment in zip(pids, ("MPI_Allreduce", "MPI_Recv"), ("reduces", "receives"), strict=True):
            wait_until(lambda pid=pid, call=call: call in names(unwinder.stack(pid)))
            stack = assert_agrees_with_eu_stack(pid)
            first_own = [frame["library"] for frame in stack["frames"]].index(str(tmp_path / "app"))
            assert names(stack)[first_own - 1] == call
            if caller:
                assert own_frames(stack)[0] == (caller, line_of(source, comment))


def test_mpich_call_from_cpp(tmp_path):
    test_mpi_call_and_its_caller(tmp_path, "mpich", "halo.cpp", "-O2 -g", "solver::Grid::exchange")


@pytest.mark.parametrize("flags", ["-O0 -gdwarf-4", "-O2 -g -mbranch-protection=standard"])
def test_aarch64_tables(tmp_path, flags):
    require.programs("aarch64-linux-gnu-gcc", "qemu-aarch64")
    program = build(tmp_path, "dumps_itself.c", flags + " -static -w", "aarch64-linux-gnu-gcc")
    output = subprocess.check_output(["qemu-aarch64", "-cpu", "max", program])
    architecture, module = ARCHITECTURES["aarch64"], Module(ObjectFile(Descriptor(program).read, ""), "app")
    registers = dict(enumerate(struct.unpack_from("<33Q", output)))
    frames, complete = walk(
        architecture,
        registers,
        lambda address: struct.unpack_from("<Q", output, 33 * 8 + address - registers[31])[0],
        lambda address: (module, address),
    )
    assert complete
    assert [frame["function"] for frame in frames[:3]] == ["leaf", "grows", "main"]
    assert [frame["line"] for frame in frames[:2]] == [line_of("dumps_itself.c", at) for at in ("copies", "calls leaf")]


def test_corrupt_file_raises_only_what_is_caught(waits):
    sound = waits.read_bytes()
    sections = ObjectFile(lambda at, size: sound[at : at + size], "").sections
    text, generator, answers = sections[b".text"], random.Random(2), 0
    spans = [(0, 800), (len(sound) - 2400, 2400)]
    spans += [sections[name][4:6] for name in (b".eh_frame", b".eh_frame_hdr", b".debug_line", b".symtab")]
    for _ in range(300):
        data = bytearray(sound)
        offset, size = generator.choice(spans)
        for _ in range(4):
            data[offset + generator.randrange(size)] = generator.randrange(256)
        try:
            module = Module(ObjectFile(lambda at, size, data=bytes(data): data[at : at + size], ""), "app")
            answers += len([module.look_up(text.address + at) for at in range(0, text.size, 64)])
        except MALFORMED:
            continue
    assert answers > 1000


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("_ZN6solver4GridIiE8exchangeEi", "solver::Grid::exchange"),
        ("_ZNK6solver4GridIiE4normEv.isra.0.cold", "solver::Grid::norm"),
        ("_Z3maxIiET_S0_S0_", "max"),
        ("_ZN12_GLOBAL__N_14stepEv", "step"),
        ("_ZZ4mainENKUliE_clEi", "main::{lambda#1}::operator()"),
        ("_ZlsRSoRK4Grid", "operator<<"),
        ("_Znwm", "operator new"),
        ("_Zinvalid", "_Zinvalid"),
        ("__halo_MOD_swap", "halo::swap"),
        ("halo_mp_swap_", "halo::swap"),
        ("_QMhaloPswap", "halo::swap"),
        ("MAIN__", "main program"),
        ("reduce.constprop.0", "reduce"),
        ("libmpi.so.40+0x1a40", "libmpi.so.40+0x1a40"),
    ],
)
def test_readable_names(symbol, name):
    assert readable(symbol) == name


@pytest.mark.parametrize("symbol", ["mpi_comm_split_", "mpi_comm_split_f08_", "MPI_COMM_SPLIT", "MPI_Comm_split"])
def test_fortran_bindings_are_respelled_only_in_mpi(symbol):
    assert readable(symbol, "/usr/lib/libmpi_mpifh.so.40") == "MPI_Comm_split"
    assert readable(symbol, "/home/alice/libmpi/app") == symbol
