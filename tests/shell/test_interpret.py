"""The interpreter against the real bash: whatever it claims to know must be what bash does."""

# ruff: noqa: E501 (one script a line)

import random
import re
import subprocess

import pytest

from rankdoctor.launch.shell.lines import is_launch
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.shell.interpret.results import Environment
from rankdoctor.shell.interpret.run import interpret
from rankdoctor.text.source import Source
from rankdoctor.text.traced import Loose, written

ENV = {"HOME": "/home/alice", "GIVEN": "from the caller"}
SHOWN = ("A", "B", "C", "N")
COUNT = 150

EXACT = [
    r"""A="x  y"; python $A "$A" '$A' \$A ""$B"" a\ b "a\"b" "a\b" $'a\tb' $B""",
    'A=1; export B=2; C=3 python "$C" "$A$B"; python',
    'export A=1 B=${A:-none}; unset A; declare -x C=3; export -n B; python "${A-unset}" $B',
    'A=; python ${A:-1} ${A-2} ${B-3} ${A:+4} ${A+5} "${B:+6}" ${C:="7 8"} "$C" ${B:-"a b" c}',
    "A=/a/b.tar.gz; python ${A#*/} ${A##*/} ${A%.*} ${A%%.*} ${A/a/X} ${A//a/X} ${A/#\\/a} ${A/%gz/x} ${#A} ${A^^}",
    "A=abcdef; B=A; python ${A:2} ${A:1:2} ${A: -2} ${A:1:-1} ${!B} ${A^} ${A//[bd]/-} \"${A#'a*'}\"",
    "N=8; python $((N*2+1)) $((-7/2)) $((-7%3)) $((2**3**2)) $((10#08)) $((010)) $((0x1f)) $((N>4?1:2)) $[N<<1]",
    "N=1; ((N++)); let N*=3 'N+=1'; : $((N--)); declare -i A=N+1; A+=2; python $N $A $((!N || ~N))",
    'A=(a "b c" # note\n d); A+=(e); A[1]="B C"; python "${A[@]}" ${A[@]} "${A[*]}" ${#A[@]} ${A[-1]} $A "${A[@]:1:2}"',
    'A=(); B=(x y); python "${A[@]}" "a${B[@]}b" "${B[@]/#/-}" ${A[@]+"${A[@]}"} ${B[@]+"${B[@]}"}',
    "declare -A M=([a]=1 [b]=2); M[c]=3; A=c; python ${M[a]} ${M[$A]}",
    'f() { local A=in; B=$1; python "$@" $# $A; return 1; }; A=out; f "a b" c || python $A "$B"',
    'set -- a "b c" d; shift; python "$@" $* "$*" $# "${@:2}" ${1}0',
    "A=2; if [ $A -gt 3 ]; then python a; elif [[ $A == [12] && -z $B ]]; then python b; else python c; fi",
    'A=ab; case $A in a) python 1;; x|a*) python 2;& "a*") python 3;; *) python 4;; esac',
    "for A in a {1..3} b{x,y}; do [ $A = 2 ] && continue; B+=$A; [ $A = bx ] && break; done; python $B",
    "for ((N=0; N<3; N++)); do A+=$N; done; while ((N)); do N=$((N-1)); B+=x; done; python $A $B",
    'A="python -u"; B=(python -m); $A x; "${B[@]}" y; eval "C=1 $A \'a b\'"; (A=sub; exit 1); python $A',
    "python a \\\n  b\\\nc >/dev/null d 2>&1 e; A=1 | cat; python x$A | cat; { B=2; } >/dev/null; python $B",
    'A=$(cat <<EOF\nit\'s $GIVEN \\$x\nEOF\n); B=`echo a  b`; python "$A" $B "$(dirname /a/b)" $(seq 2) $(expr 2 \\* 3)',
    'read -r -d "" A <<\'EOF\'\n  a $b\nEOF\nIFS=, read -ra B <<< "x,,y z"; python "$A" "${B[@]}"',
    'IFS=:; A=a::b:; python $A; B=(x y); python "${B[*]}"; unset IFS; printf -v C "%s-" a b; python $C',
    "set -a; A=1; set +a; B=2; cd /usr/lib/..; python ~ ~/x '~' $PWD $(pwd)",
    "true && false || python a; ! true && python b; false && echo >/dev/null || A=2; python $A # é ➡️\npython é",
    "echo a | cat | cat\nexport A=1\necho b >/dev/null\npython",
    "cat <<EOF >/dev/null && python a\npython b\nEOF\nexec 3<>/dev/null; python c; exit; python d",
]


def by_bash(texts, prelude=""):
    """For each text, what each `python` is given: its words, then the exported variables among SHOWN."""
    show = "".join(
        f'[[ ${{{name}@a}} == *x* && ${{{name}+1}} && ${{{name}@a}} != *a* ]] && printf "{name}=%s\\1" "${name}" >&9; '
        for name in SHOWN
    )
    python = f'python() {{ for _w; do printf "%s\\1" "$_w"; done >&9; printf "\\2" >&9; {show} printf "\\3" >&9; }}'
    loop = 'while IFS= read -r -d "" _t; do (eval "$_t") 9>&1 >/dev/null </dev/null; printf "\\4"; done'
    done = subprocess.run(
        ["bash", "-c", f"{python}\n{prelude}\n{loop}"],
        input="".join(f"{text}\0" for text in texts), env=ENV, cwd="/", capture_output=True, text=True, check=True,
    )  # fmt: skip
    calls = [[call.split("\2") for call in each.split("\3")[:-1]] for each in done.stdout.split("\4")[:-1]]
    assert len(calls) == len(texts)
    return [[(words.split("\1")[:-1], env.split("\1")[:-1]) for words, env in each] for each in calls]


def read(text):
    return interpret(written(Source("job.sh", text)), Environment(ENV, open=False), "/", [], is_launch)


def given(line):
    return line.words[1:], [f"{name}={line.env.values[name]}" for name in SHOWN if name in line.env.values]


def test_each_construct_gives_what_bash_gives():
    texts = [re.sub(r"python(?=$|;)", "python .", each) for each in EXACT]
    for text, calls in zip(texts, by_bash(texts), strict=True):
        reading = read(text)
        assert calls, text
        assert [given(line) for line in reading.lines] == calls, text
        assert not reading.unchecked


class Writer:
    """Random scripts. In them `pgrep` is a command, whose answers the interpreter cannot know."""

    def __init__(self, seed, asks):
        self.random, self.asks = random.Random(seed), asks

    def pick(self, *choices):
        return self.random.choice(choices)

    def piece(self):
        name, text = self.pick(*"ABC"), self.pick("a", "b/c", "x.y", "-f", "1")
        operator = self.pick(":-", "-", ":+", "+", "#", "##*", "%", "%%", "/", "//")
        unknown = ["$(pgrep word)", "$(pgrep word)"] * self.asks
        return self.pick(
            text, text, f"${name}", f"${{{name}}}", f"${{{name}{operator}{text}}}", f"${{#{name}}}", "$((N * 2 - 1))",
            "${L[0]}", "${L[@]}", "${#L[@]}", "$1", f"$(echo ${name})", *unknown,
        )  # fmt: skip

    def word(self):
        parts = [
            self.pick("{}", "{}", '"{}"', '"{} z"', "'{}'").format(self.piece()) for _ in range(self.pick(1, 1, 2))
        ]
        return "".join(parts)

    def test(self):
        name = self.pick(*"ABC")
        known = [
            f'[ -n "${name}" ]',
            f"[[ ${name} == a* ]]",
            "(( N > 1 ))",
            f'[ "${name}" != a ]',
            "false",
            "! [ $N -eq 1 ]",
        ]
        return self.pick(*known, *["pgrep", "pgrep", "! pgrep"] * self.asks)

    def statement(self, depth, in_loop=False):
        name = self.pick(*"ABC")
        if depth == 0 or self.random.random() < 0.6:
            return self.pick(
                f"{name}={self.word()}", f"{name}+={self.word()}", f"export {name}={self.word()}", f"unset {name}",
                f"export {name}", "N=$((N + 1))", f"L+=({self.word()})", f"L=({self.word()} {self.word()})",
                f'{name}="${name} --x"', f': "${{{name}:=d}}"', f"set -- {self.word()}",
                *[f"{self.test()} && {self.pick('break', 'continue')}"] * in_loop,
            )  # fmt: skip
        one, other, looped = self.block(depth - 1, in_loop), self.block(depth - 1, in_loop), self.block(depth - 1, True)
        apart = self.block(depth - 1)
        return self.pick(
            f"if {self.test()}; then {one}; else {other}; fi", f"{self.test()} && {{ {one}; }}",
            f"{self.test()} || {{ {one}; }}", f"( {apart} )", f"for {name} in p {self.word()}; do {looped}; done",
            f"case {self.word()} in a*) {one};; *) {other};; esac",
            f"f{depth}() {{ local {name}=l; {self.test()} && return; {apart}; }}; f{depth} {self.word()}",
            *[f"while pgrep; do {looped}; done"] * self.asks,
        )  # fmt: skip

    def block(self, depth, in_loop=False):
        return self.pick("; ", "\n").join(self.statement(depth, in_loop) for _ in range(self.pick(1, 2)))

    def script(self):
        lines = [self.statement(2) for _ in range(5)]
        return "\n".join(["N=1", *lines, f'python . "$A" "$B" "$C" "$N" {self.word()} {self.word()} "${{L[@]}}"'])


def fits(claimed, real):
    """Whether the real words are among those that the claimed ones allow."""
    parts = (
        ".*" if isinstance(word, Loose) else ".*".join(map(re.escape, re.split(f"--{UNKNOWN}=|{UNKNOWN}", word))) + "\1"
        for word in claimed
    )
    return re.fullmatch(re.sub(r"(\\ )?\.\*(\\ )?", ".*", "".join(parts)), "".join(f"{word}\1" for word in real), re.S)


@pytest.mark.parametrize("asks", [False, True])
def test_random_scripts_agree_with_bash(asks):
    texts = [Writer(seed, asks).script() for seed in range(COUNT)]
    ask = 'pgrep() { if [ "$1" ]; then echo w; else (( RANDOM % 2 )); fi; }'
    known = 0
    for text, ((words, env),) in zip(texts, by_bash([f"RANDOM=1; {each}" for each in texts], ask), strict=True):
        (line,) = read(text).lines
        claimed, exported = given(line)
        assert fits(claimed, words), (text, claimed, words)
        assert {each for each in exported if UNKNOWN not in each} <= set(env), text
        assert {each[0] for each in env} <= {each[0] for each in exported}, text
        known += UNKNOWN not in "".join(claimed)
    assert known >= COUNT * (0.1 if asks else 0.97)


def test_a_syntax_error_is_claimed_only_where_bash_has_one():
    texts = list(EXACT)
    for seed in range(COUNT):
        writer = Writer(seed, True)
        text = writer.pick(writer.script(), writer.pick(*EXACT))
        marks = list(re.finditer(r"\b(fi|done|esac|then|do|if|in)\b|[\"'{};()]", text))
        texts += [text[: gone.start()] + text[gone.end() :] for gone in writer.random.sample(marks, bool(marks))]
    loop = 'while IFS= read -r -d "" t; do bash -n <<<"$t" 2>/dev/null; echo $?; done'
    statuses = subprocess.run(
        ["bash", "-c", loop], input="\0".join([*texts, ""]), capture_output=True, text=True
    ).stdout
    refused = {text for text, status in zip(texts, statuses.split(), strict=True) if status != "0"}
    claimed = {text for text in texts if read(text).fault}
    assert claimed <= refused
    assert len(claimed) > len(refused) / 3
