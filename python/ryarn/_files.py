"""Files on their way to the cluster, and outputs on their way back."""

import filecmp
import gzip
import hashlib
import json
import os
import shutil
import stat
import tarfile
import tempfile
from http.client import HTTPResponse
from pathlib import Path, PurePosixPath
from typing import IO

from ._errors import Error, Refused
from ._http import Http

_PIECE_BYTES = 1 << 20


def upload(http: Http, source: str | os.PathLike[str], is_archive: bool) -> dict[str, object]:
    """Takes PATH or PATH#NAME, and returns an entry of a job's `files`."""
    text = os.fspath(source)
    path, _, name = (
        (text, "", "") if os.path.exists(text) or "#" not in text else text.rpartition("#")
    )
    entry: dict[str, object] = {"name": name or os.path.basename(os.path.abspath(path))}
    try:
        mode = os.stat(path).st_mode
        if not is_archive:
            entry["mode"] = mode & 0o777
        if not stat.S_ISDIR(mode):
            kind = "archive" if is_archive else "executable" if mode & 0o111 else "file"
            with open(path, "rb") as file:
                return entry | _send(http, file) | {"kind": kind}
        with tempfile.TemporaryFile() as packed:
            with tarfile.open(fileobj=packed, mode="w", format=tarfile.GNU_FORMAT) as archive:
                _pack(archive, Path(path), Path())
            return entry | _send(http, packed) | {"kind": "archive"}
    except OSError as error:
        raise Error(f"cannot ship {text}: {error}") from error


def _pack(archive: tarfile.TarFile, top: Path, folder: Path) -> None:
    """A relative link that climbs out would lead nowhere on a node, so its file takes its place."""
    for name in sorted(folder / it for it in os.listdir(top / folder)):
        path = top / name
        if path.is_symlink() and path.exists():
            if Path(os.path.normpath(folder / path.readlink())).parts[:1] == ("..",):
                if path.is_dir():
                    raise OSError(
                        f"{name} links to a folder outside; ship a folder that holds both, "
                        "or make the link absolute if the nodes have that path"
                    )
                path = path.resolve()
        archive.add(path, str(name), recursive=False)
        if path.is_dir() and not path.is_symlink():
            _pack(archive, top, name)


def _send(http: Http, file: IO[bytes]) -> dict[str, object]:
    digest = hashlib.sha256()
    file.seek(0)
    while piece := file.read(_PIECE_BYTES):
        digest.update(piece)
    sent: dict[str, object] = {"digest": digest.hexdigest(), "size": file.tell()}
    try:
        http.json("GET", f"files/{digest.hexdigest()}")
    except Refused as refusal:
        if refusal.code != 404:
            raise
        if http.call("POST", "files", json.load, file) != sent:
            raise OSError("it changed while it was read; try again once it is complete") from None
    return sent


def _inside(folder: Path, name: str) -> Path:
    """Where an archive's entry goes. It never leads through a link, or out of the folder."""
    parts = PurePosixPath(name).parts
    path = folder.joinpath(*parts)
    if (
        name.startswith("/")
        or ".." in parts
        or any(it.is_symlink() for it in [path, *path.parents[: len(parts) - 1]])
    ):
        raise Error(f"the output {name!r} would lie outside its folder")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _extract(source: HTTPResponse, folder: Path) -> None:
    with gzip.GzipFile(fileobj=source) as plain, tarfile.open(fileobj=plain, mode="r|") as archive:
        for entry in archive:
            path = _inside(folder, entry.name)
            if entry.isdir():
                path.mkdir(exist_ok=True)
            elif entry.issym():
                path.symlink_to(entry.linkname)
            elif entry.isfile() and (content := archive.extractfile(entry)):
                with open(path, "xb") as file:
                    shutil.copyfileobj(content, file, _PIECE_BYTES)
                path.chmod(entry.mode & 0o755)
                os.utime(path, (entry.mtime, entry.mtime))
        # The checksum follows the tar's end.
        plain.read()


def _has_all(ours: Path, theirs: Path) -> bool:
    if ours.is_symlink():
        return theirs.is_symlink() and ours.readlink() == theirs.readlink()
    if ours.is_dir():
        return theirs.is_dir() and all(_has_all(it, theirs / it.name) for it in ours.iterdir())
    return theirs.is_file() and filecmp.cmp(ours, theirs, shallow=False)


def unpack(source: HTTPResponse, target: Path) -> None:
    """Makes `target` whole or not at all, and replaces nothing."""
    with tempfile.TemporaryDirectory(prefix=".ryarn-fetch-", dir=target.parent) as staging:
        folder = Path(staging, "outputs")
        folder.mkdir()
        _extract(source, folder)
        if not target.exists():
            folder.rename(target)
        elif not _has_all(folder, target):
            raise Error(f"{target} exists, with other content; remove it, or name another folder")
