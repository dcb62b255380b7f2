"""What users do to the cluster. Each kind of work checks its own result."""

import random
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from race import images
from race.processes import PATIENCE, Env, Words
from race.ryarn import BINARY

SMALL = ("--memory", "64M", "--vcores", "0.1")
IMAGES = [f"{images.REGISTRY}/soak:{tag}" for tag in range(6)]
SERVICE = """name = "shop"
[components.web]
image = "{image}"
command = ["/bin/sh", "-c", "exec httpd -f -p 8080 -h /data"]
network = "private"
replicas = {replicas}
memory = "64M"
vcores = 0.1
ports = ["http=8080"]
readiness = {{ tcp = "http" }}
stop_delay = "100ms"
grace = "1s"
[components.db]
command = "date >$RYARN_VOLUME_DATA/started; while sleep 5; do date; done"
memory = "64M"
vcores = 0.1
volumes = {{ data = "10M" }}
secrets = ["password"]
"""


class Refused(Exception):
    """A command has said that it failed, as it may during a fault."""


def push_images(folder: Path) -> None:
    """Together they outgrow a node's cache."""
    for tag, name in enumerate(IMAGES):
        image = images.Image(folder)
        image.add({"bin/sh": images.BUSYBOX.read_bytes()})
        image.add({"data/tag": b"%d\n" % tag, "data/bulk": random.Random(tag).randbytes(4 << 20)})
        image.push(name)


def expect(found: object, wanted: object) -> None:
    if found != wanted:
        raise AssertionError(f"a wrong result with status 0: {found!r:.300}, not {wanted!r:.300}")


@dataclass
class User:
    env: Env
    folder: Path
    rng: random.Random

    def ryarn(self, words: Words, status: int = 0, stdin: str = "") -> str:
        done = subprocess.run(
            [BINARY, *words],
            env=self.env,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            check=False,
        )
        if done.returncode != status:
            raise Refused(f"{words[0]} exited with {done.returncode}: {done.stderr[-300:].strip()}")
        return done.stdout

    def settle_in(self) -> None:
        self.ryarn(["secret", "put", "password"], stdin="correct horse")
        self.update_service()
        job = ["run", *SMALL, "--", "date"]
        self.ryarn(["schedule", "add", "tick", "--cron", "*/10 * * * * *", "--", *job])

    @contextmanager
    def resting(self) -> Iterator[None]:
        """No container runs meanwhile, so that one look can be compared with another."""
        self.ryarn(["schedule", "pause", "tick"])
        self.ryarn(["service", "stop", "shop"])
        yield
        self.update_service()
        self.ryarn(["schedule", "resume", "tick"])

    def sweep(self) -> None:
        count = self.rng.randint(2, 40)
        task = ["sh", "-c", "sleep 0.2; echo $RYARN_TASK_INDEX"]
        printed = self.ryarn(["run", *SMALL, "-n", str(count), "--", *task])
        expect(sorted(map(int, printed.split())), list(range(count)))

    def files_there_and_back(self) -> None:
        content = self.rng.randbytes(300_000)
        with tempfile.TemporaryDirectory(dir=self.folder) as name:
            (sent := Path(name, "sent")).write_bytes(content)
            files: Words = ["--file", sent, "--output", "back", "--to", f"{name}/outputs"]
            self.ryarn(["run", *SMALL, "-n", "2", *files, "--", "cp", "sent", "back"])
            expect([it.read_bytes() for it in Path(name).glob("outputs/*/back")], [content] * 2)

    def image_job(self) -> None:
        tag, network = self.rng.randrange(len(IMAGES)), self.rng.choice(["host", "private"])
        flags = ["-n", "2", "--image", IMAGES[tag], "--network", network, "--secret", "password"]
        printed = self.ryarn(["run", *SMALL, *flags, "--", "/bin/sh", "-c", "cat /data/tag"])
        expect(printed, f"{tag}\n" * 2)

    def gang_after_a_job(self) -> None:
        first = self.ryarn(["run", *SMALL, "--detach", "--", "echo", "first"]).strip()
        gang = ["--gang", "-n", "3", "--after", first]
        expect(self.ryarn(["run", *SMALL, *gang, "--", "echo", "next"]), "next\n" * 3)
        expect(self.ryarn(["logs", first, "--raw"]), "first\n")

    def failure(self) -> None:
        self.ryarn(["run", *SMALL, "--retries", "1", "--", "sh", "-c", "exit 3"], status=3)

    def killed_job(self) -> None:
        job = self.ryarn(["run", *SMALL, "--detach", "-n", "3", "--", "sleep", "20"]).strip()
        self.ryarn(["application", "kill", job])

    def streaming_sort(self) -> None:
        lines = [f"{self.rng.random()}\tvalue\n" for _ in range(2000)]
        with tempfile.TemporaryDirectory(dir=self.folder) as name:
            Path(name, "input").write_text("".join(lines))
            paths = ["-input", f"{name}/input", "-output", f"{name}/output"]
            self.ryarn(["mapreduce", *paths, "-mapper", "cat", "-reducer", "cat"])
            expect(Path(name, "output/part-00000").read_text(), "".join(sorted(lines)))

    def visit(self) -> None:
        secret = ["sh", "-c", "cat $RYARN_SECRETS_DIR/password"]
        expect(self.ryarn(["exec", "shop/db/0", "--", *secret]), "correct horse")

    def update_service(self) -> None:
        text = SERVICE.format(image=self.rng.choice(IMAGES), replicas=self.rng.randint(2, 4))
        (file := self.folder / "shop.toml").write_text(text)
        self.ryarn(["service", "up", file])

    def any_work(self) -> Callable[[], None]:
        often = [self.sweep, self.files_there_and_back, self.image_job]
        others = [self.gang_after_a_job, self.failure, self.killed_job, self.streaming_sort]
        return self.rng.choice([*often, *often, *others, self.visit])
