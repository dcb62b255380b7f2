"""The faults. A daemon that is killed loses what it has leaked, so some are only ever paused."""

import os
import random
import signal
import time
from contextlib import suppress
from dataclasses import dataclass

from jobs import children
from race.ryarn import Ryarn


@dataclass
class Daemons:
    resourcemanager: int
    nodemanagers: list[int]

    @staticmethod
    def of(cluster: Ryarn) -> "Daemons":
        manager, *nodes = (it["pid"] for it in cluster.ask("cluster", "status")["processes"])
        return Daemons(manager, nodes)


def keepers() -> list[int]:
    found = []
    for pid in sorted(int(it) for it in os.listdir("/proc") if it.isdigit()):
        with suppress(OSError), open(f"/proc/{pid}/cmdline", "rb") as line:
            if line.read().split(b"\0")[1:2] == [b"keeper"]:
                found.append(pid)
    return found


def kill(pid: int) -> None:
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)


def inject(cluster: Ryarn, rng: random.Random, spared_keeper: int, is_early: bool) -> str:
    """The first node and its keeper are never killed, and the ResourceManager only early on."""
    daemons = Daemons.of(cluster)
    kinds = ["pause a daemon", "kill a NodeManager", "kill a keeper", "kill a container"]
    kind = rng.choice(kinds + ["kill the ResourceManager"] * 2 * is_early)
    if kind == "pause a daemon":
        pid = rng.choice([daemons.resourcemanager, *daemons.nodemanagers])
        os.kill(pid, signal.SIGSTOP)
        time.sleep(rng.uniform(1, 8))
        os.kill(pid, signal.SIGCONT)
    elif kind == "kill a NodeManager":
        kill(rng.choice(daemons.nodemanagers[1:]))
    elif kind == "kill a keeper":
        kill(rng.choice([it for it in keepers() if it != spared_keeper]))
    elif kind == "kill a container":
        kill(rng.choice([child for it in keepers() for child in children(it)]))
    else:
        kill(daemons.resourcemanager)
    time.sleep(1)
    cluster.ask("cluster", "start")
    return kind
