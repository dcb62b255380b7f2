"""The textbook's Streaming word count, the same for every runner."""

import hashlib
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import texts
from mapreduce import SCRIPTS

from race.processes import Words
from race.rounds import Measure


class CheckedJob:
    """A job's arguments, and the folder in which they have it write its parts."""

    def __init__(self, job: Words, output: Path) -> None:
        self.job, self.output = job, output
        self.digests: set[bytes] = set()

    def by(self, runner: Callable[[Words], float]) -> Measure:
        """Ends the race unless every run writes the same bytes."""

        def measure() -> float:
            os.sync()
            seconds = runner(self.job)
            parts = (part.read_bytes() for part in sorted(self.output.glob("part-*")))
            self.digests.add(hashlib.sha256(b"\0".join(parts)).digest())
            shutil.rmtree(self.output)
            if len(self.digests) > 1:
                sys.exit("the runs' outputs differ")
            return seconds

        return measure


class WordCount(CheckedJob):
    def __init__(self, folder: Path, corpus: Path, at_least: int, reducers: int) -> None:
        texts.write(folder / "text", texts.text(corpus, at_least))
        mapper, reducer = folder / "map.sh", folder / "reduce.sh"
        for script, body in zip([mapper, reducer], SCRIPTS["awk"], strict=True):
            script.write_text(f"#!/bin/sh\nexport LC_ALL=C\n{body}\n")
            script.chmod(0o755)
        output = folder / "counts"
        job: Words = [
            *("-input", folder / "text", "-output", output, "-numReduceTasks", str(reducers)),
            *("-mapper", mapper, "-combiner", reducer, "-reducer", reducer),
        ]
        super().__init__(job, output)
