"""One job: waiting for it, and reading what it has produced."""

import math
import os
import re
import tarfile
import time
import uuid
from dataclasses import dataclass
from functools import partial
from http.client import HTTPResponse, IncompleteRead
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote

from . import _files
from ._errors import Error, JobFailed, TimedOut
from ._http import Http

Stream = Literal["stdout", "stderr"]
# In seconds, for one call. A proxy on the way may give up on a longer one.
_LONGEST_WAIT = 20


@dataclass(frozen=True)
class Status:
    # ACCEPTED, RUNNING, FINISHED, FAILED or KILLED.
    state: str
    # UNDEFINED until the end, and then SUCCEEDED, FAILED or KILLED.
    final_status: str
    diagnostics: str
    # What the job waits for, if it does.
    waits_for: str | None
    tasks: int
    running: int
    succeeded: int
    failed: int

    @property
    def has_ended(self) -> bool:
        return self.state in ("FINISHED", "FAILED", "KILLED")

    @property
    def has_succeeded(self) -> bool:
        return self.final_status == "SUCCEEDED"


@dataclass(frozen=True)
class Task:
    """A task's run that counts, which is its successful one or else its latest."""

    name: str
    container: str
    node: str
    # It is None while the task runs.
    exit_status: int | None
    diagnostics: str
    stdout_bytes: int | None
    stderr_bytes: int | None


@dataclass(frozen=True)
class Failure:
    """A task that has failed for good."""

    index: int
    item: str | None
    exit_status: int
    diagnostics: str


def _read_log(answer: HTTPResponse) -> bytes | None:
    try:
        return answer.read()
    except IncompleteRead:
        return None


class Job:
    """A job that the cluster has. It goes on when this object, or this process, does not."""

    def __init__(self, http: Http, id: str) -> None:
        self._http = http
        self.id = id

    def __repr__(self) -> str:
        return f"Job({self.id!r})"

    def _call(self, method: str, rest: str = "", body: object = None) -> Any:
        return self._http.json(method, f"jobs/{quote(self.id.strip(), safe='')}{rest}", body)

    def status(self) -> Status:
        return self._status("")

    def _status(self, query: str) -> Status:
        job = self._call("GET", query)
        counts = (job["tasks"][it] for it in ("count", "running", "succeeded", "failed"))
        return Status(
            job["state"], job["finalStatus"], job["diagnostics"], job["waitsFor"] or None, *counts
        )

    def wait(self, timeout: float | None = None, check: bool = True) -> Status:
        """Raises JobFailed, unless the job succeeds or `check` is false, or else TimedOut."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while True:
            patience = min(max(deadline - time.monotonic(), 0), _LONGEST_WAIT)
            if (status := self._status(f"?wait={math.ceil(patience * 1000)}ms")).has_ended:
                break
            if time.monotonic() >= deadline:
                raise TimedOut(f"{self.id} has not ended in {timeout} s, and goes on")
        if check and not status.has_succeeded:
            raise JobFailed(f"{self.id} {status.final_status.lower()}: {status.diagnostics}")
        return status

    def kill(self) -> None:
        self._call("POST", "/kill")

    def tasks(self) -> list[Task]:
        """Those that have started, in their order."""
        fields = (
            "task",
            "container",
            "node",
            "exitStatus",
            "diagnostics",
            "stdoutBytes",
            "stderrBytes",
        )
        return [Task(*(it[name] for name in fields)) for it in self._call("GET", "/tasks")["tasks"]]

    def failures(self) -> list[Failure]:
        fields = ("index", "item", "exitStatus", "diagnostics")
        listed = self._call("GET", "/failures")["failures"]
        return [Failure(*(it[name] for name in fields)) for it in listed]

    def rerun(self, failed: bool = False) -> "Job":
        """Submits an ended job again, or with `failed` only its tasks that have not succeeded."""
        request = {"failed": failed, "key": uuid.uuid4().hex}
        return Job(self._http, self._call("POST", "/rerun", request)["id"])

    def log_bytes(self, task: int | Task, stream: Stream = "stdout") -> bytes:
        """All that one task has written so far. It is an error if a part is missing."""
        if stream not in ("stdout", "stderr"):
            raise Error(f"{stream!r} is no stream; write 'stdout' or 'stderr'")
        run = (
            task
            if isinstance(task, Task)
            else next((it for it in self.tasks() if it.name == str(task)), None)
        )
        if run is None:
            raise Error(f"{self.id} has started no task {task}")
        length = run.stdout_bytes if stream == "stdout" else run.stderr_bytes
        path = f"logs/{quote(run.node)}/{run.container}/{stream}"
        log = b"" if length == 0 else self._http.call("GET", path, _read_log)
        if log is None or length is not None and len(log) != length:
            raise Error(
                f"a part of the {stream} of task {run.name} is missing; `ryarn logs` gives the rest"
            )
        return log

    def logs(self, task: int | Task | None = None, stream: Stream = "stdout") -> str:
        """The same as UTF-8 text, for one task or for all in their order."""
        if task is not None:
            return self.log_bytes(task, stream).decode(errors="backslashreplace")
        status, tasks = self.status(), self.tasks()
        if sum(it.exit_status == 0 for it in tasks) < status.succeeded:
            raise Error(f"the cluster no longer lists all tasks of {self.id}; use `ryarn logs`")
        logs = [log for it in tasks if (log := self.logs(it, stream))]
        # A task's last line must not run into the next task's first.
        return "".join([it.removesuffix("\n") + "\n" for it in logs[:-1]] + logs[-1:])

    def fetch(self, to: str | os.PathLike[str], check: bool = True) -> dict[int, Path]:
        """Waits for the job, and puts each successful task's outputs in `to`/INDEX.

        If the job has not succeeded it then raises JobFailed, unless `check` is false.
        """
        if re.match(r"\w+:/", os.fspath(to)):
            raise Error(
                f"{to} is no local folder; `ryarn fetch {self.id} --to {to}` reaches S3 and HDFS"
            )
        status, folders = self.wait(check=False), {}
        for kept in self._call("GET", "/outputs")["outputs"]:
            index = int(kept["task"])
            folders[index] = target = Path(to, str(index)).expanduser()
            try:
                target.parent.mkdir(parents=True, exist_ok=True)
                path = f"outputs/{kept['container']}/{index}"
                self._http.call("GET", path, partial(_files.unpack, target=target))
            except (OSError, EOFError, tarfile.TarError) as error:
                raise Error(
                    f"cannot write {target}: {error}; the cluster keeps the outputs"
                ) from error
        if len(folders) < status.succeeded:
            raise Error(
                f"{status.succeeded} task(s) of {self.id} succeeded, but the cluster has the outputs "
                f"of {len(folders)}; the job had none, or they were removed"
            )
        self.wait(check=check)
        return folders
