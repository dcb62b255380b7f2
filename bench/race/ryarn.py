"""ryarn as it comes: cgroups, tokens and the store are on."""

import json
import shlex
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jobs import children

from race.processes import (
    ENV,
    NODE_MIB,
    PROGRAMS,
    RELEASE,
    SLOTS,
    TRUE,
    Env,
    Words,
    ask,
    daemon,
    http,
    run,
    timed,
)
from race.rounds import Measure

BINARY = RELEASE / "ryarn"


@dataclass
class Ryarn:
    env: Env

    def ask(self, *words: str) -> Any:
        return json.loads(run([BINARY, "--json", *words], self.env))

    def empty_tasks(self, count: int, *flags: str) -> float:
        return timed([BINARY, "run", "-n", str(count), *flags, "--", TRUE], self.env)

    @contextmanager
    def running_client(self, folder: Path) -> Iterator[Measure]:
        env = {**self.env, "PYTHONPATH": str(Path(__file__).parents[2] / "python")}
        with daemon(
            [sys.executable, PROGRAMS / "empty_jobs.py"], folder / "client.log", env
        ) as client:
            yield lambda: ask(client, 1)

    def streaming(self, job: Words) -> float:
        return timed([BINARY, "mapreduce", *job], self.env)

    def rest(self, route: str, body: Any = None) -> Any:
        status = self.ask("cluster", "status")
        return http(f"{status['web']}/ws/v1/cluster/{route}", body, status["token"])

    def daemons(self) -> list[int]:
        """The ResourceManager, the NodeManager and its keeper."""
        pids = [it["pid"] for it in self.ask("cluster", "status")["processes"]]
        return pids + [child for pid in pids for child in children(pid)]

    def hadoop_env(self) -> Env:
        exports = shlex.split(run([BINARY, "hadoop", "env"], self.env), comments=True)
        return {**ENV, **dict(it.split("=", 1) for it in exports if "=" in it)}


@contextmanager
def cluster(folder: Path) -> Iterator[Ryarn]:
    ryarn = Ryarn({**ENV, "RYARN_HOME": tempfile.mkdtemp(dir=folder)})
    ryarn.ask("cluster", "start", "--node-vcores", str(SLOTS), "--node-memory", f"{NODE_MIB}M")
    try:
        if ryarn.ask("node", "list")[0]["isolation"] == "none":
            sys.exit("ryarn may not make cgroups here, and the race is run with them on")
        yield ryarn
    finally:
        ryarn.ask("cluster", "stop")


def scheduling_rate(nodes: int, seconds: int) -> float:
    load = ["simulate", "load", "--nodes", str(nodes), "--seconds", str(seconds)]
    return float(Ryarn(ENV).ask(*load)["containersPerSecond"])
