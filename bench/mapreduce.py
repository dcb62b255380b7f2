#!/usr/bin/env python3
"""MapReduce beside GNU sort, in one run. `bench/compare` races it against Hadoop Streaming.

    cargo build --release --bins --example terasort
    bench/mapreduce.py [--size-mb 1000] [--only terasort]

Every job's output is checked. The word count varies traces/corpus.txt.gz under
RYARN_TEST_DATA. The exit status is 1 if a ratio misses its target.
"""

import argparse
import hashlib
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import texts
from texts import MB

RELEASE = Path(__file__).resolve().parent.parent / "target" / "release"
CORES = len(os.sched_getaffinity(0))
TASK_MIB = 1024

# A mapper and a reducer. With quick ones the race is between the sorts; the textbook's, which write
# and add a 1 for each word, take much of the time themselves.
SCRIPTS = {
    "tr": (
        "tr -cs A-Za-z '\\n' | tr A-Z a-z",
        """uniq -c | awk 'NF == 2 { print $2 "\\t" $1 }'""",
    ),
    "awk": (
        """awk '{ for (i = 1; i <= NF; i++) print $i "\\t1" }'""",
        """awk -F '\\t' '$1 "" != word { if (n) print word "\\t" n; word = $1 ""; n = 0 }
        { n += $2 } END { if (n) print word "\\t" n }'""",
    ),
}


@dataclass
class Timing:
    seconds: float
    digest: str


def digest(files: Iterable[Path]) -> str:
    total = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            while chunk := file.read(1 << 20):
                total.update(chunk)
    return total.hexdigest()


def timed(folder: Path, command: str) -> Timing:
    """Runs a command that writes out/part-*; ryarn gets a private cluster, and the time to start it."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("RYARN_")}
    env |= {"RYARN_HOME": str(folder / "home"), "TMPDIR": str(folder)}
    os.sync()
    began = time.monotonic()
    ran = subprocess.run(
        ["sh", "-c", command], cwd=folder, env=env, capture_output=True, check=False
    )
    seconds = time.monotonic() - began
    if ran.returncode != 0:
        sys.exit(f"`{command}` failed:\n{ran.stderr.decode(errors='replace')[-3000:]}")
    result = Timing(seconds, digest(sorted((folder / "out").glob("part-*"))))
    shutil.rmtree(folder / "out")
    return result


def race(folder: Path, commands: dict[str, str], rounds: int) -> dict[str, float]:
    """Runs the commands in turn, checks that they agree, and returns each one's median time."""
    times: dict[str, list[float]] = {name: [] for name in commands}
    digests = set()
    for _ in range(rounds):
        for name, command in commands.items():
            timing = timed(folder, command)
            times[name].append(timing.seconds)
            digests.add(timing.digest)
            print(f"  {name:<28}{timing.seconds:8.1f} s", flush=True)
    if len(digests) != 1:
        sys.exit("the outputs differ")
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def verdict(what: str, ratio: float, target: float) -> bool:
    print(
        f"{what}: {ratio:.2f} (target {target:g}){'' if ratio >= target else ' MISSED'}\n",
        flush=True,
    )
    return ratio >= target


def program(name: str) -> str:
    return shlex.quote(str(RELEASE / name))


def word_count(folder: Path, size: int, scripts: str) -> bool:
    corpus = Path(os.environ["RYARN_TEST_DATA"]) / "traces/corpus.txt.gz"
    texts.write(folder / "text", texts.text(corpus, size))
    for name, text in zip(["map.sh", "reduce.sh"], SCRIPTS[scripts], strict=True):
        (folder / name).write_text(f"#!/bin/sh\nexport LC_ALL=C\n{text}\n")
        (folder / name).chmod(0o755)
    job = f"-input text -output out -mapper {folder}/map.sh -reducer {folder}/reduce.sh"
    sort = f"LC_ALL=C sort -S {CORES * TASK_MIB}M --parallel={CORES}"
    commands = {
        "ryarn": f"{program('ryarn')} mapreduce {job}",
        "sort": f"mkdir out && ./map.sh <text | {sort} | ./reduce.sh >out/part-0",
    }
    print(f"Streaming word count of {size // MB} MB, with {scripts} and no combiner")
    times = race(folder, commands, rounds=1)
    (folder / "text").unlink()
    return verdict("sort's time / ryarn's", times["sort"] / times["ryarn"], 1)


def terasort_commands() -> dict[str, str]:
    sort = f"LC_ALL=C sort -S {CORES * TASK_MIB}M --parallel={CORES}"
    return {
        "ryarn": f"{program('examples/terasort')} records out --reducers {CORES} --memory {TASK_MIB}M",
        "sort": f"mkdir out && {sort} records -o out/part-0",
    }


def terasort(folder: Path, size: int) -> bool:
    texts.write(folder / "records", texts.records(size))
    print(f"Terasort of {size // MB} MB, in {CORES} x {TASK_MIB} MiB")
    times = race(folder, terasort_commands(), rounds=3)
    return verdict("sort's time / ryarn's", times["sort"] / times["ryarn"], 1)


def tenfold(folder: Path, size: int) -> bool:
    """A task that passed its limit would be killed, so to finish is to have stayed within it."""
    texts.write(folder / "records", texts.records(10 * size))
    print(f"Terasort of {10 * size // MB} MB, in the same containers")
    check = f"test $(cat out/part-* | wc -c) = {10 * size} && cat out/part-* | LC_ALL=C sort -c"
    race(folder, {"ryarn, and checking it": f"{terasort_commands()['ryarn']} && {check}"}, rounds=1)
    return True


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--size-mb", type=int, default=1000)
    parser.add_argument(
        "--only", choices=["word-count", "awk-count", "terasort", "tenfold"], action="append"
    )
    args = parser.parse_args()
    size = args.size_mb * MB
    with tempfile.TemporaryDirectory(prefix="ryarn-bench-") as name:
        folder = Path(name)
        parts: dict[str, Callable[[], bool]] = {
            "terasort": lambda: terasort(folder, size),
            "word-count": lambda: word_count(folder, size, "tr"),
            "awk-count": lambda: word_count(folder, size, "awk"),
            "tenfold": lambda: tenfold(folder, size),
        }
        met = [part() for name, part in parts.items() if name in (args.only or parts)]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
