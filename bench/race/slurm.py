"""Slurm: munged, slurmctld and one slurmd, unpacked from Debian's packages."""

import os
import socket
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from race.processes import ENV, SLOTS, TRUE, Env, daemon, installed, run, timed, wait_until

# Its defaults start batch jobs only every few seconds.
TUNED = {"SchedulerParameters": "batch_sched_delay=0,sched_min_interval=0"}


def program(name: str) -> str:
    [found] = (it for it in installed("slurm").glob(f"usr/*bin/{name}") if it.exists())
    return str(found)


@dataclass
class Slurm:
    env: Env
    home: Path

    def empty_job(self) -> float:
        """`srun` is its quickest way to run one command."""
        return timed([program("srun"), TRUE], self.env, self.home)

    def empty_tasks(self, count: int) -> float:
        """As the steps of one allocation, which is far quicker than a job array."""
        step = f"{program('srun')} --exact --ntasks=1 --mpi=none {TRUE}"
        steps = f"seq {count} | xargs -P{SLOTS} -I% {step}"
        return timed(
            [program("salloc"), f"--ntasks={SLOTS}", "sh", "-c", steps], self.env, self.home
        )

    def is_ready(self) -> bool:
        time.sleep(0.5)
        return run([program("sinfo"), "--noheader", "--format=%t"], self.env).strip() == "idle"


def configure(home: Path, plugins: Path) -> None:
    host = socket.gethostname().partition(".")[0]
    settings: Mapping[str, object] = {
        "ClusterName": "race",
        "SlurmctldHost": f"{host}(127.0.0.1)",
        "SlurmUser": "root",
        "AuthInfo": f"socket={home}/munge.sock",
        "PluginDir": plugins,
        "StateSaveLocation": home / "state",
        "SlurmdSpoolDir": home / "spool",
        "SlurmctldPidFile": home / "slurmctld.pid",
        "SlurmdPidFile": home / "slurmd.pid",
        "ProctrackType": "proctrack/linuxproc",
        "TaskPlugin": "task/none",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_CPU",
        "SlurmdParameters": "config_overrides",
        "SlurmctldDebug": "error",
        "SlurmdDebug": "error",
        "ReturnToService": 2,
        "MailProg": TRUE,
        **TUNED,
        "NodeName": f"{host} NodeAddr=127.0.0.1 CPUs={SLOTS}",
        "PartitionName": "all Nodes=ALL Default=YES State=UP",
    }
    (home / "slurm.conf").write_text("".join(f"{name}={it}\n" for name, it in settings.items()))
    (home / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    (home / "state").mkdir()
    (home / "spool").mkdir()


@contextmanager
def cluster(folder: Path) -> Iterator[Slurm]:
    home = Path(tempfile.mkdtemp(dir=folder))
    [plugins] = installed("slurm").glob("usr/lib/*/slurm-wlm")
    libraries = os.pathsep.join([str(plugins), str(plugins.parent)])
    slurm = Slurm(
        {**ENV, "LD_LIBRARY_PATH": libraries, "SLURM_CONF": str(home / "slurm.conf")}, home
    )
    configure(home, plugins)
    run([program("mungekey"), "--create", f"--keyfile={home}/munge.key"], slurm.env)
    files = {"socket": "sock", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
    munged = [program("munged"), "--foreground", "--force"]
    munged += [f"--{option}={home}/munge.{ending}" for option, ending in files.items()]
    with ExitStack() as running:
        running.enter_context(daemon(munged, home / "munged.log", slurm.env))
        wait_until("munged listens", (home / "munge.sock").exists)
        for name, options in [("slurmctld", []), ("slurmd", ["-d", program("slurmstepd-wlm")])]:
            words = [program(f"{name}-wlm"), "-D", *options]
            running.enter_context(daemon(words, home / f"{name}.log", slurm.env))
        wait_until("Slurm's node is idle", slurm.is_ready)
        yield slurm
