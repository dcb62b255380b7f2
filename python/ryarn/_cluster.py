"""Submitting jobs."""

import os
import uuid
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from pathlib import PurePosixPath
from typing import TypeVar

from . import _files, _settings
from ._http import Http
from ._job import Job

T = TypeVar("T")
PathLike = str | os.PathLike[str]
# Text such as "90s" or "2h", or a number of seconds.
Time = str | float | timedelta


def _time(value: Time | None) -> str | None:
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    return seconds if seconds is None or isinstance(seconds, str) else f"{round(seconds * 1000)}ms"


def _several(name: str, values: Iterable[T]) -> list[T]:
    if isinstance(values, str | bytes | os.PathLike | Job):
        raise TypeError(f"{name} takes a list, such as [{values!r}]")
    return list(values)


def _pairs(name: str, values: Mapping[str, T] | None) -> dict[str, T]:
    if not isinstance(values, Mapping | None):
        raise TypeError(f"{name} takes a dict from names to values, not {values!r}")
    return dict(values or {})


def _ship_program(words: list[str], names: list[str]) -> str | None:
    """Renames a program like ./crunch as tasks will see it. Returns what to ship for it, if anything."""
    path = PurePosixPath(words[0])
    if "/" not in words[0] or path.is_absolute() or not os.path.isfile(path):
        return None
    name = path.name if ".." in path.parts else str(path)
    words[0] = f"./{name}"
    return None if any(PurePosixPath(name).is_relative_to(it) for it in names) else f"{path}#{name}"


class Cluster:
    """A way to one cluster, by default the one that the command line would use.

    `address` is HOST:PORT, or several with commas between. A call is repeated for `patience`
    seconds while no ResourceManager answers.
    """

    def __init__(
        self, address: str | None = None, token: str | None = None, patience: float = 60
    ) -> None:
        self._http = Http(_settings.find(address, token), patience)

    def job(self, id: str) -> Job:
        """A job that was submitted earlier, from here or by `ryarn run`."""
        return Job(self._http, id)

    def submit(
        self,
        command: Sequence[PathLike | float],
        *,
        tasks: int | None = None,
        each: Iterable[object] | None = None,
        name: str | None = None,
        queue: str | None = None,
        priority: str | None = None,
        memory: str | None = None,
        vcores: float | str | None = None,
        disk: str | None = None,
        resources: Mapping[str, float] | None = None,
        labels: Mapping[str, str] | None = None,
        env: Mapping[str, object] | None = None,
        files: Iterable[PathLike] = (),
        archives: Iterable[PathLike] = (),
        outputs: Iterable[str] = (),
        image: str | None = None,
        secrets: Iterable[str] = (),
        network: str | None = None,
        chdir: str | None = None,
        constraints: Iterable[str] = (),
        prefer: Iterable[str] = (),
        avoid: Iterable[str] = (),
        tags: Iterable[str] = (),
        ports: Mapping[str, int] | None = None,
        no_lending: bool = False,
        no_borrowing: bool = False,
        master_memory: str | None = None,
        attempts: int | None = None,
        after: Iterable[Job | str] = (),
        retries: int = 0,
        keep_going: bool = False,
        gang: bool = False,
        max_parallel: int | None = None,
        time_limit: Time | None = None,
        grace: Time | None = None,
        timeout: Time | None = None,
        key: str | None = None,
    ) -> Job:
        """Starts a job as `ryarn run --detach` does. Each argument is the flag of that name.

        A second submission with the same `key` returns the first one's job.
        """
        if isinstance(each, str | os.PathLike):
            raise TypeError(
                f"each takes the items themselves, such as Path({each!r}).read_text().splitlines()"
            )
        words = [
            str(it) if isinstance(it, int | float) else os.fspath(it)
            for it in _several("command", command)
        ]
        shipped = [_files.upload(self._http, it, False) for it in _several("files", files)]
        shipped += [_files.upload(self._http, it, True) for it in _several("archives", archives)]
        names = [str(it["name"]) for it in shipped]
        if words and not (chdir or image) and (program := _ship_program(words, names)):
            shipped.append(_files.upload(self._http, program, False))
        request = {
            "key": key or uuid.uuid4().hex,
            "command": words,
            "tasks": tasks,
            "each": None if each is None else [str(it) for it in _several("each", each)],
            "name": name,
            "queue": queue,
            "priority": priority,
            "memory": memory,
            "vcores": vcores,
            "disk": disk,
            "resources": _pairs("resources", resources),
            "labels": _pairs("labels", labels),
            "env": {variable: str(value) for variable, value in _pairs("env", env).items()},
            "files": shipped,
            "outputs": [str(PurePosixPath(it)) for it in _several("outputs", outputs)],
            "image": image,
            "secrets": _several("secrets", secrets),
            "network": network,
            "chdir": chdir,
            "constraints": _several("constraints", constraints),
            "prefer": _several("prefer", prefer),
            "avoid": _several("avoid", avoid),
            "tags": _several("tags", tags),
            "ports": _pairs("ports", ports),
            "noLending": no_lending,
            "noBorrowing": no_borrowing,
            "masterMemory": master_memory,
            "attempts": attempts,
            "after": [it.id if isinstance(it, Job) else it for it in _several("after", after)],
            "retries": retries,
            "keepGoing": keep_going,
            "gang": gang,
            "maxParallel": max_parallel,
            "timeLimit": _time(time_limit),
            "grace": _time(grace),
            "timeout": _time(timeout),
        }
        return self.job(self._http.json("POST", "jobs", request)["id"])
