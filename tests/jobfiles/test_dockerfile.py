"""What a Dockerfile says of its image."""

import subprocess

import pytest

from rankdoctor.jobfiles import dockerfile
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.text.source import Source, Unreadable
from rankdoctor.text.traced import location, verbatim

STAGES = """\
# syntax=docker/dockerfile:1
# für Prüfungen \\
ARG CUDA=12.4.1 \\
    FLAVOUR
FROM --platform=$BUILDPLATFORM nvidia/cuda:${CUDA}-${FLAVOUR:-devel} AS Base
ARG CUDA
ARG TARGETARCH
ENV MPI=/opt/mpi \\\x20\x20
# a comment, and an empty line

    OLD=$MPI SERIES=${CUDA%.*}
ENV LD_LIBRARY_PATH $MPI/lib:/opt/$TARGETARCH/lib:$LD_LIBRARY_PATH
CMD ["sleep", "1"]

FROM golang AS tools
ENV LOST=1
RUN mkdir /only/in/tools

from base
WORKDIR /srv
WORKDIR app
RUN echo $((1<<2)) "<<END" && git clone https://example.org/a/nccl.git && cd nccl && mkdir build \\
 && ./configure --prefix=$MPI/nccl -L/opt/$(uname -m)/lib && sed -i s/a/b/ x
RUN <<END
ENV FALSE=1
echo /opt/first/lib > /etc/ld.so.conf.d/a.conf
END
RUN printf '/opt/b\\n/opt/c\\n' | tee -a /etc/ld.so.conf.d/a.conf && echo /gone >/etc/ld.so.conf.d/b.conf \\
 && rm -f /etc/ld.so.conf.d/b.conf
LABEL old
RUN cat << END > /etc/ld.so.conf.d/c.conf
$MPI/lib
END
COPY <<-"END" /etc/ld.so.conf.d/d.conf
\t/opt/d
\tEND
COPY --chown=1:1 train.py conf/a.yaml ./
COPY ["src", "/opt/my src"]
COPY --from=tools /go/bin/tool /usr/bin/tool
ENTRYPOINT exec python train.py
"""


def read(text):
    source = Source("Dockerfile", text)
    assert dockerfile.claims(source)
    return dockerfile.read(source)


@pytest.mark.parametrize("saved", [STAGES, STAGES.replace("\n", "\r\n"), "\ufeff" + STAGES, STAGES.rstrip()])
def test_the_last_stage_and_those_under_it(saved):
    recipe = read(saved)
    assert recipe.base == "nvidia/cuda:12.4.1-devel"
    assert recipe.env == {
        "MPI": "/opt/mpi",
        "OLD": UNKNOWN,
        "SERIES": "12.4",
        "LD_LIBRARY_PATH": f"/opt/mpi/lib:/opt/{UNKNOWN}/lib:{UNKNOWN}",
    }
    assert (recipe.entrypoint, recipe.cmd) == (["/bin/sh", "-c", "exec python train.py"], [])
    assert recipe.workdir == "/srv/app"
    assert recipe.loader_directories == ["/opt/first/lib", "/opt/b", "/opt/c", "/opt/mpi/lib", "/opt/d"]
    assert recipe.copies == {"/srv/app/train.py": "train.py", "/srv/app/a.yaml": "conf/a.yaml", "/opt/my src": "src"}
    lines = {each: location(each).line for each in recipe.mentions}
    assert lines["/srv/app/nccl/build"] == lines["/srv/app/nccl"] == 22
    assert lines[f"/opt/{UNKNOWN}/lib"] == 23
    assert {"/opt/mpi/nccl", "/usr/bin/tool", "/srv/app/nccl/configure"} <= lines.keys()
    assert not {"/only/in/tools", "/a/b", "/a/nccl.git", "/go/bin/tool"} & lines.keys()
    assert verbatim(recipe.env["MPI"]).text == "/opt/mpi"


def test_quotes_and_substitutions_agree_with_a_shell():
    values = [
        *("a\\ b", '"a $A"', "'$A'", '"it\'s"', '"a\\"b\\c\\$A"', "\\$A", "x${A}y", "${E:-d}", "${E-d}", "${A:+x}"),
        *("${E:+x}", "${N-$A}", "${N:-${A}}", "${A#*.}", "${A##*.}", "${A%.*}", "${A%%.*}", "${A/./-}", "${A//./-}"),
    ]
    recipe = read("FROM a\nARG A=1.2.3 E= N\n" + "".join(f"ENV V{n}={value}\n" for n, value in enumerate(values)))
    script = "A=1.2.3 E=; unset N\n" + "".join(f'V={value}; echo "$V"\n' for value in values)
    assert list(recipe.env.values()) == subprocess.check_output(["bash", "-c", script], text=True).splitlines()


def test_the_escape_directive_and_the_two_forms_of_a_command():
    recipe = read('# escape=`\nFROM a\nENV A=c:\\x `\n B=2\nCMD ["a\\tb"]\nSHELL ["bash", "-c"]\nENTRYPOINT [\'x\']\n')
    assert recipe.env == {"A": "c:\\x", "B": "2"}
    assert (recipe.entrypoint, recipe.cmd) == (["bash", "-c", "['x']"], ["a\tb"])
    assert read("FROM a").cmd is None


@pytest.mark.parametrize("text", ["from os import path\n", "# FROM a\n", "SELECT *\nFROM t\n", "From: docker\n", ""])
def test_other_files_are_left(text):
    assert not dockerfile.claims(Source("Dockerfile", text))


def test_what_a_build_refuses_and_what_is_past_the_limits():
    with pytest.raises(Unreadable, match="`&&` where an instruction is expected") as caught:
        read("FROM a\nRUN b\n  && c\n")
    assert caught.value.location.line == 3
    with pytest.raises(Unreadable, match="unterminated heredoc"):
        read("FROM a\nRUN <<END\nb\nEND \n")
    with pytest.raises(Unreadable, match="limit"):
        read("FROM a\n" + "RUN b\n" * 50_000)
    assert len(read("FROM a\nENV A=x\n" + "ENV A=$A$A\n" * 60).env["A"]) < 40_000


@pytest.mark.parametrize(
    "instruction",
    [
        "RUN cat << eof_1 > /a\nnot an instruction\neof_1",
        "RUN cat <<\\END >/a\nlast line \\\nEND",
        "RUN <<A cat && <<-'B' cat\nB\nA\n\tA\n\tB",
        "ONBUILD COPY <<END /a\ntext\nEND",
        "RUN echo $(( 1 << n )) && cat <<<text && echo 'a <<END'",
        "RUN echo \\\\",
    ],
)
def test_an_instruction_ends_where_buildkit_ends_it(instruction):
    assert read(f"FROM a\n{instruction}\nENV A=1\n").env == {"A": "1"}


def test_of_an_arg_and_an_env_the_later_is_seen_and_only_the_env_stays():
    assert read("FROM a\nENV A=env B=env\nARG A=arg B\nENV C=$A-$B\n").env == {"A": "env", "B": "env", "C": "arg-env"}


def test_a_copy_may_keep_its_parents():
    assert read("FROM a\nCOPY --parents src/a.py x/./y/b.py /app/\n").copies == {
        "/app/src/a.py": "src/a.py",
        "/app/y/b.py": "x/y/b.py",
    }
