#!/usr/bin/env python3
"""What a job costs, as ratios to plain process starts in the same run.

Usage: bench/jobs.py [--ryarn PATH] [--rounds N] [--json]

Build with `cargo build --release` first, and run it with the right to make cgroups.
Each round runs the floor and ryarn one after the other, so that both meet the same load.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

TRUE = "/bin/true"
SLOTS = 8
SLEEPERS = 200


@dataclass
class Result:
    work: str
    value: float
    low: float
    high: float
    unit: str
    goal: float
    detail: str

    @staticmethod
    def of(work: str, pairs: list[tuple[float, float]], unit: str, goal: float) -> "Result":
        """The median of the rounds' ratios, from (ryarn, floor) pairs of seconds."""
        ratios = [ours / floor for ours, floor in pairs]
        ours, floor = (1000 * statistics.median(side) for side in zip(*pairs, strict=True))
        detail = f"{ours:.2f} ms against {floor:.2f} ms"
        return Result(work, statistics.median(ratios), min(ratios), max(ratios), unit, goal, detail)


def seconds(*command: str) -> float:
    """The whole command's time, from its start until it has been reaped."""
    quiet = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_WRONLY, 0) for fd in (1, 2)]
    began = time.perf_counter()
    _, status = os.waitpid(os.posix_spawnp(command[0], command, ENV, file_actions=quiet), 0)
    took = time.perf_counter() - began
    if status != 0:
        sys.exit(f"`{' '.join(command)}` failed; run it by hand to see why")
    return took


def typical(repeats: int, *command: str) -> float:
    return statistics.median(seconds(*command) for _ in range(repeats))


def resident_mib(pid: int) -> float:
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


def children(pid: int) -> list[int]:
    stats = (read_or_empty(path) for path in Path("/proc").glob("[0-9]*/stat"))
    return [
        int(it.split()[0]) for it in stats if it and int(it.rsplit(") ", 1)[1].split()[1]) == pid
    ]


def read_or_empty(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


class Bench:
    def __init__(self, ryarn: str, rounds: int) -> None:
        self.ryarn = ryarn
        self.rounds = range(rounds)

    def ask(self, *words: str) -> Any:
        done = subprocess.run(
            [self.ryarn, "--json", *words], env=ENV, capture_output=True, check=False
        )
        if done.returncode != 0:
            sys.exit(done.stderr.decode())
        return json.loads(done.stdout)

    @contextmanager
    def cluster(self, vcores: int = SLOTS) -> Iterator[list[int]]:
        """A local cluster of one node. Gives the pids of its ResourceManager and its NodeManager."""
        status = self.ask("cluster", "start", "--node-vcores", str(vcores), "--node-memory", "16G")
        try:
            if self.ask("node", "list")[0]["isolation"] == "none":
                sys.exit("this user may not make cgroups, and the figures are with cgroups on")
            yield [process["pid"] for process in status["processes"]]
        finally:
            self.ask("cluster", "stop")

    def one_job(self, work: str, repeats: int, goal: float) -> Result:
        run = (self.ryarn, "run", "--", TRUE)
        pairs = [(typical(repeats, *run), typical(100, TRUE)) for _ in self.rounds]
        return Result.of(work, pairs, "plain spawns", goal)

    def tasks(self, count: int) -> float:
        return seconds(self.ryarn, "run", "-n", str(count), "--", TRUE)

    def many_tasks(self) -> Iterator[Result]:
        xargs = ("sh", "-c", f"seq 2000 | xargs -P{SLOTS} -n1 {TRUE}")
        pairs = [(self.tasks(2000), seconds(*xargs)) for _ in self.rounds]
        yield Result.of(f"2,000 tasks, {SLOTS} at a time", pairs, "x xargs", 1.2)
        pairs = [(self.tasks(20_000) / 20_000, self.tasks(2000) / 2000) for _ in self.rounds[:3]]
        yield Result.of("a task among 20,000", pairs, "x one among 2,000", 1)

    def memory(self, daemons: list[int]) -> Iterator[Result]:
        manager, node = daemons
        keepers = children(node)
        for name, pids in [
            ("ResourceManager", [manager]),
            ("NodeManager", [node]),
            ("keeper", keepers),
        ]:
            idle = sum(map(resident_mib, pids))
            yield Result(f"idle {name}", idle, idle, idle, "MiB", 25, "resident")
        one, many = (self.held_mib([*daemons, *keepers], count) for count in (1, 1 + SLEEPERS))
        extra = (many - one) / SLEEPERS
        detail = f"daemons, keeper and master, over {SLEEPERS} tasks"
        yield Result("extra for a running task", extra, extra, extra, "MiB", 0.1, detail)

    def held_mib(self, pids: list[int], count: int) -> float:
        size = ("--vcores", "0.01", "--memory", "16M")
        app = self.ask("run", "--detach", "-n", str(count), *size, "--", "sleep", "600")["id"]
        while (
            len(running := [it for it in self.ask("container", "list", app) if it["pid"]]) <= count
        ):
            time.sleep(0.1)
        time.sleep(2)  # A heartbeat with every task's usage is part of the cost.
        held = sum(map(resident_mib, pids + [it["pid"] for it in running if it["master"]]))
        self.ask("application", "kill", app)
        return held

    def run(self) -> Iterator[Result]:
        yield self.one_job("one empty job, private cluster", 10, 25)
        with self.cluster() as daemons:
            yield self.one_job("one empty job, running cluster", 30, 10)
            yield from self.memory(daemons)
            yield from self.many_tasks()


ENV = {name: value for name, value in os.environ.items() if not name.startswith("RYARN_")}


def program(path: str) -> str:
    if not os.access(path, os.X_OK):
        sys.exit(f"there is no {path}; run `cargo build --release`, or name it with --ryarn")
    return path


def command_line(about: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=about, formatter_class=argparse.RawTextHelpFormatter
    )
    release = str(Path(__file__).parents[1] / "target/release/ryarn")
    parser.add_argument("--ryarn", type=program, default=release)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--json", action="store_true")
    return parser


def show(results: Iterator[Result], as_json: bool) -> None:
    if as_json:
        print(json.dumps([asdict(result) for result in results], indent=2))
        return
    for it in results:
        verdict = "met" if it.value <= it.goal else "MISSED"
        figure = f"{it.value:.3g} {it.unit} ({it.low:.3g} to {it.high:.3g})"
        print(f"{it.work:32} {figure:42} goal {it.goal:<4} {verdict:7} {it.detail}", flush=True)


def main() -> None:
    args = command_line(__doc__).parse_args()
    with tempfile.TemporaryDirectory(prefix="ryarn-bench-") as home:
        ENV["RYARN_HOME"] = home
        show(Bench(args.ryarn, args.rounds).run(), args.json)


if __name__ == "__main__":
    main()
