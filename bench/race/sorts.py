"""A Streaming sort and a Streaming join of records with distinct keys, and GNU's programs for them."""

import shlex
from pathlib import Path

import texts
from mapreduce import CORES, TASK_MIB

from race.processes import ENV, Words, timed
from race.word_count import CheckedJob

# Hadoop promises no order among a key's values, so each side has a tag.
JOIN = """awk -F '\\t' '$1 "" != key { key = $1 ""; other = $2; next }
{ if (other < $2) print key "\\t" other "\\t" $2; else print key "\\t" $2 "\\t" other }'"""


class GnuJob(CheckedJob):
    """It has one reducer, so that it writes the same bytes as the command line `by_gnu`."""

    def __init__(self, inputs: Path, reducer: str | Path, by_gnu: str) -> None:
        output = inputs.with_name(f"{inputs.name}-output")
        job: Words = ["-input", inputs, "-output", output, "-numReduceTasks", "1"]
        super().__init__([*job, "-mapper", "cat", "-reducer", reducer], output)
        command = f"mkdir {shlex.quote(str(output))} && {by_gnu} >{shlex.quote(str(output))}/part-0"
        env = {**ENV, "LC_ALL": "C", "TMPDIR": str(inputs.parent)}
        self.on_gnu = self.by(lambda _: timed(["bash", "-c", command], env, inputs))


def sort(folder: Path, size: int) -> GnuJob:
    (inputs := folder / "unsorted").mkdir()
    texts.write(inputs / "records", texts.records(size))
    return GnuJob(inputs, "cat", f"sort -S {CORES * TASK_MIB}M --parallel={CORES} records")


def join(folder: Path, size: int) -> GnuJob:
    """Each key is once in each of two files."""
    (inputs := folder / "sides").mkdir()
    for seed, side in enumerate("ab"):
        texts.write(inputs / side, texts.records(size // 2, seed, side.encode()))
    (reducer := folder / "join.sh").write_text(f"#!/bin/sh\nexport LC_ALL=C\nexec {JOIN}\n")
    reducer.chmod(0o755)
    sides = (f"<(sort -S {CORES * TASK_MIB // 2}M --parallel={CORES} {it})" for it in "ab")
    return GnuJob(inputs, reducer, f"join -t $'\\t' {' '.join(sides)}")
