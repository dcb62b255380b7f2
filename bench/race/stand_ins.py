"""A real ResourceManager, whose nodes and masters are those of `bench/stand-ins`."""

import json
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from race.processes import ENV, RELEASE, cpu_seconds, daemon
from race.ryarn import BINARY

HEARTBEAT = 1.0
# It is fixed, since the stand-ins must find the ResourceManager again.
ADDRESS = "127.0.0.1:18032"


@dataclass
class LoadedManager:
    state: Path
    running: ExitStack
    manager: "subprocess.Popen[str]"
    stand_ins: "subprocess.Popen[str]"

    def ask(self, question: str) -> dict[str, float]:
        assert self.stand_ins.stdin and self.stand_ins.stdout
        print(question, file=self.stand_ins.stdin, flush=True)
        return dict(json.loads(self.stand_ins.stdout.readline()))

    def containers_per_cpu_second(self, seconds: int) -> float:
        before = cpu_seconds(self.manager.pid)
        containers = self.ask(f"churn {seconds}")["containers"]
        return containers / (cpu_seconds(self.manager.pid) - before)

    def restart(self) -> float:
        """From its kill until it has granted on every node."""
        began = time.perf_counter()
        self.manager.kill()
        self.manager.wait()
        self.manager = self.running.enter_context(manager(self.state))
        self.ask("cover")
        return time.perf_counter() - began


@contextmanager
def manager(state: Path) -> Iterator["subprocess.Popen[str]"]:
    words = [str(BINARY), "resourcemanager", "--state-dir", str(state), "--listen", ADDRESS]
    with daemon(words, state / "log", {**ENV, "RYARN_HOME": str(state)}) as process:
        assert process.stdout
        process.stdout.readline()
        yield process


@contextmanager
def cluster(folder: Path, nodes: int, masters: int) -> Iterator[LoadedManager]:
    """Gives it once every container runs."""
    state = Path(tempfile.mkdtemp(dir=folder))
    with ExitStack() as running:
        first = running.enter_context(manager(state))
        token = (state / "admin-token").read_text().strip()
        env = {**ENV, "RYARN_HOME": str(state), "RYARN_RM": ADDRESS, "RYARN_TOKEN": token}
        words = [str(RELEASE / "stand-ins"), str(nodes), str(masters)]
        stand_ins = running.enter_context(daemon(words, state / "stand-ins.log", env))
        assert stand_ins.stdout
        stand_ins.stdout.readline()
        yield LoadedManager(state, running, first, stand_ins)
