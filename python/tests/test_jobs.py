"""The package against a real cluster, which tests/training.rs starts."""

import io
import json
import os
import subprocess
import tarfile
import unittest
from http.client import HTTPResponse
from pathlib import Path
from typing import cast

import ryarn
from ryarn import _files

SMALL = {"memory": "64M", "vcores": 0.1}


def shell(script: str, **options: object) -> ryarn.Job:
    return ryarn.Cluster().submit(["sh", "-c", script], **SMALL, **options)  # type: ignore[arg-type]


class Jobs(unittest.TestCase):
    def test_files_go_out_and_logs_and_outputs_come_back(self) -> None:
        Path("data/inner").mkdir(parents=True)
        Path("blob").write_text("é")
        Path("data/inner/word").symlink_to("../../blob")
        Path("work").write_text(
            "#!/bin/sh\nmkdir out; cat data/inner/word >out/$RYARN_ITEM; ln -s $RYARN_ITEM out/last\n"
            "echo $RYARN_ITEM; echo $GREETING >&2"
        )
        Path("work").chmod(0o755)
        job = ryarn.Cluster().submit(
            ["./work"],
            each=range(12),
            files=["data"],
            outputs=["out/"],
            env={"GREETING": 7},
            vcores=0.1,
        )
        self.assertEqual(job.wait().succeeded, 12)
        self.assertEqual(job.logs().split(), [str(it) for it in range(12)])
        self.assertEqual(job.logs(3, "stderr"), "7\n")
        self.assertEqual(job.fetch("fetched"), job.fetch("fetched"))
        self.assertEqual(Path("fetched/11/out/last").read_text(), "é")
        Path("fetched/2/out/2").write_text("mine")
        self.assertRaisesRegex(ryarn.Error, "fetched/2 exists", job.fetch, "fetched")
        self.assertEqual(len(os.listdir("fetched")), 12)

    def test_only_the_failed_tasks_run_again(self) -> None:
        script = (
            f"[ $RYARN_ITEM != b ] || [ -e {Path('mended').absolute()} ] && echo $RYARN_ITEM >it"
        )
        job = shell(script, each=["a", "b", "c"], outputs=["it"], keep_going=True)
        self.assertRaisesRegex(ryarn.JobFailed, "task 1 failed", job.fetch, "some")
        self.assertEqual(
            [(it.index, it.item, it.exit_status) for it in job.failures()], [(1, "b", 1)]
        )
        Path("mended").touch()
        self.assertEqual(list(job.rerun(failed=True).fetch("some")), [1])
        self.assertEqual(
            [it.read_text() for it in sorted(Path("some").glob("*/it"))], ["a\n", "b\n", "c\n"]
        )

    def test_a_job_waits_for_another_and_fails_with_it(self) -> None:
        first = shell("sleep 600", key="once")
        self.assertEqual(shell("true", key="once").id, first.id)
        second = shell("true", after=[first])
        self.assertRaises(TimeoutError, second.wait, 0.05)
        first.kill()
        self.assertRaisesRegex(ryarn.JobFailed, first.id, second.wait)

    def test_a_log_with_a_part_missing_is_an_error(self) -> None:
        job = shell("head -c 8000000 /dev/zero")
        job.wait()
        self.assertRaisesRegex(ryarn.Error, "missing", job.logs)
        self.assertRaisesRegex(ryarn.Error, "no stream", job.logs, 0, "err")
        self.assertRaisesRegex(ryarn.Error, "no local folder", job.fetch, "s3://bucket/models")

    def test_no_line_runs_into_the_next_tasks(self) -> None:
        job = shell("printf a", tasks=2)
        job.wait()
        self.assertEqual(job.logs(), "a\na")

    def test_bad_input_is_named(self) -> None:
        cases: list[tuple[str, dict[str, object]]] = [
            ("timeLimit", {"time_limit": "soon"}),
            ("attempts", {"attempts": "many"}),
            ("A=B", {"env": {"A=B": 1}}),
            ("item 1", {"each": ["a", "b\nc"]}),
            ("cannot be an output", {"outputs": ["../up"]}),
            ("resources", {"resources": {"gpu": 1.5}}),
            ("max_grace", {"grace": "100h"}),
            ("cannot ship", {"files": ["missing"]}),
        ]
        for says, options in cases:
            self.assertRaisesRegex(ryarn.Error, says, shell, "true", **options)
        self.assertRaisesRegex(TypeError, "a list", ryarn.Cluster().submit, "true")
        self.assertRaisesRegex(TypeError, "splitlines", shell, "true", each="words.txt")
        self.assertRaisesRegex(TypeError, "env takes a dict", shell, "true", env=["A=1"])
        self.assertRaises(ryarn.Refused, ryarn.Cluster().job("application_1_0001").status)

    def test_a_node_cannot_pass_for_the_resourcemanager(self) -> None:
        node = json.loads(subprocess.check_output(["ryarn", "--json", "node", "list"]))[0]["id"]
        job = ryarn.Cluster(node, patience=0).job("application_1_0001")
        self.assertRaisesRegex(ryarn.Error, "not a ResourceManager|CERTIFICATE", job.status)

    def test_an_archive_cannot_write_outside_its_folder(self) -> None:
        for names in (["../escaped"], ["up", "up/escaped"]):
            packed = io.BytesIO()
            with tarfile.open(fileobj=packed, mode="w:gz") as archive:
                for entry in map(tarfile.TarInfo, names):
                    if entry.name == "up":
                        entry.type, entry.linkname = tarfile.SYMTYPE, "../.."
                    archive.addfile(entry)
            source = cast(HTTPResponse, io.BytesIO(packed.getvalue()))
            self.assertRaisesRegex(ryarn.Error, "outside", _files.unpack, source, Path("never"))
        self.assertFalse(Path("escaped").exists() or Path("never").exists())
