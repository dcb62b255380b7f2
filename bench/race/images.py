"""Images in a registry on loopback, and containerd and podman to run them."""

import io
import json
import random
import tarfile
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from race.processes import TRUE, daemon, http, run, timed, wait_until

REGISTRY = "127.0.0.1:5000"
SMALL = f"{REGISTRY}/small:1"
LARGE = f"{REGISTRY}/large:1"
BUSYBOX = Path("/bin/busybox")


def write_layer(path: Path, files: dict[str, bytes]) -> Path:
    with tarfile.open(path, "w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o755
            archive.addfile(entry, io.BytesIO(content))
    return path


class Image:
    """An image that is built layer by layer, in a new folder."""

    def __init__(self, folder: Path) -> None:
        layout = Path(tempfile.mkdtemp(dir=folder)) / "layout"
        self.name, self.layer = f"{layout}:1", layout.with_name("layer.tar")
        run(["umoci", "init", "--layout", layout])
        run(["umoci", "new", "--image", self.name])

    def add(self, files: dict[str, bytes]) -> None:
        run(["umoci", "raw", "add-layer", "--image", self.name, write_layer(self.layer, files)])

    def push(self, name: str) -> None:
        flags = ["--insecure-policy", "copy", "--dest-tls-verify=false"]
        run(["skopeo", *flags, f"oci:{self.name}", f"docker://{name}"])


def push_images(folder: Path) -> None:
    """The large one adds four layers of 500 files, 200 MB in all, which gzip about halves."""
    image, noise = Image(folder), random.Random(1)
    image.add({TRUE[1:]: BUSYBOX.read_bytes()})
    image.push(SMALL)
    for at in range(4):
        image.add({f"data/{at}-{it}": noise.randbytes(50_000).hex().encode() for it in range(500)})
    image.push(LARGE)


@contextmanager
def registry(folder: Path) -> Iterator[None]:
    """Also gives the peers a /run of their own, which ends with the race's mount namespace."""
    run(["mount", "-t", "tmpfs", "none", "/run"])
    storage = {"filesystem": {"rootdirectory": str(folder / "registry")}}
    log = {"level": "error", "accesslog": {"disabled": True}}
    config = {"version": "0.1", "log": log, "storage": storage, "http": {"addr": REGISTRY}}
    (folder / "registry.yml").write_text(json.dumps(config))
    with daemon(["docker-registry", "serve", folder / "registry.yml"], folder / "registry.log"):
        wait_until("the registry answers", lambda: http(f"http://{REGISTRY}/v2/") is not None)
        yield


@dataclass
class Containerd:
    socket: Path

    def pull(self, image: str) -> float:
        return timed(["ctr", "-a", self.socket, "images", "pull", "--plain-http", image])

    def run(self, image: str) -> float:
        """A cgroup's path that is relative lies beneath the race's own."""
        name = f"race-{time.monotonic_ns()}"
        flags = ["--rm", "--net-host", "--cgroup", name]
        return timed(["ctr", "-a", self.socket, "run", *flags, image, name, TRUE])


@contextmanager
def containerd(folder: Path) -> Iterator[Containerd]:
    home = Path(tempfile.mkdtemp(dir=folder))
    socket, config = home / "socket", home / "config.toml"
    config.write_text(
        f"version = 2\nroot = '{home}/root'\nstate = '{home}/state'\n"
        "disabled_plugins = ['io.containerd.grpc.v1.cri', 'io.containerd.internal.v1.opt']\n"
        f"[grpc]\naddress = '{socket}'\n"
    )
    with daemon(["containerd", "--config", config], home / "log"):
        wait_until("containerd listens", socket.exists, 0.02)
        run(["ctr", "-a", socket, "version"])
        yield Containerd(socket)


def podman_run(folder: Path, image: str) -> float:
    """With crun and no cgroups it is at its fastest. crun needs one version of cgroups hidden."""
    script = 'umount -q /sys/fs/cgroup/unified; exec podman "$@"'
    store = ["--root", f"{folder}/podman", "--runtime", "crun", "--events-backend", "none"]
    flags = ["--rm", "--quiet", "--network", "host", "--cgroups", "disabled", "--tls-verify=false"]
    limits = ["--ulimit", "nofile=1024", "--ulimit", "nproc=1024"]
    words = [*store, "--cgroup-manager", "cgroupfs", "run", *flags, *limits, image, TRUE]
    return timed(["unshare", "--mount", "sh", "-c", script, "podman", *words])
