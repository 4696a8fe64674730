"""What happens to a log on its way to a reader. None of it may change the answer."""

import json
import textwrap


def each_line(change):
    return lambda log: "".join(f"{change(line)}\n" for line in log.splitlines())


def hard_wrapped(width):
    return each_line(lambda line: "\n".join(line[at : at + width] for at in range(0, len(line), width)))


def word_wrapped(width):
    return each_line(lambda line: textwrap.fill(line, width, break_long_words=False, break_on_hyphens=False))


DISGUISES = {
    "pasted twice": lambda log: f"{log}\n{log}",
    "markdown": lambda log: f"### Describe the bug\n\n```text\n{log}\n```\nAny ideas?\n",
    "quoted": each_line(lambda line: f"> {line}"),
    "indented": each_line(lambda line: f"    {line}"),
    "windows": lambda log: "\ufeff" + log.replace("\n", "\r\n"),
    "coloured": each_line(lambda line: f"\x1b[1;31m{line[:20]}\x1b[0m\x1b[35m{line[20:]}\x1b[0m"),
    "colour spelt out": each_line(lambda line: f"^[[31m{line}^[[0m"),
    "nul bytes": lambda log: "\0" * 5000 + log.replace("e", "e\0"),
    "progress bars": each_line(lambda line: f"\r  4%|█   | 4/100 [00:02<00:48,  2.0it/s]\r{line}"),
    "github actions": each_line(lambda line: f"test (3.11)\tRun the job\t2026-03-01T10:00:00.1234567Z {line}"),
    "timed": each_line(lambda line: f"[2026-03-01 10:00:00,123] {line}"),
    "kubectl": each_line(lambda line: f"[pod/train-worker-0/main] 2026-03-01T10:00:00.123456789Z {line}"),
    "ray": each_line(lambda line: f"\x1b[36m(RayTrainWorker pid=4242, ip=10.0.0.7)\x1b[0m {line}"),
    "a site's own prefix": each_line(lambda line: f"job-7 ~ out ~ {line}"),
    "docker json": each_line(lambda line: json.dumps({"log": f"{line}\n", "stream": "stderr"}, ensure_ascii=False)),
    "one json string": lambda log: json.dumps({"level": "error", "message": log}, ensure_ascii=False),
    "wrapped at 80": hard_wrapped(80),
    "wrapped at 132": hard_wrapped(132),
    "wrapped between words": word_wrapped(100),
    "numbered": lambda log: "".join(f"{at}: {line}\n" for at, line in enumerate(log.splitlines(), 120)),
    "cat -n": lambda log: "".join(f"{at:6}\t{line}\n" for at, line in enumerate(log.splitlines(), 1)),
    "no last newline": str.rstrip,
}
