"""What the cluster holds while it is at rest, and whether that has stayed level."""

import os
import statistics
from contextlib import suppress
from pathlib import Path

from race.processes import run

Levels = dict[str, float]

# A level may rise by this part, and by this much more, since what the caches hold varies.
RISE, SLACK = 0.1, {"MiB": 0.5, "count": 4}


def of_daemon(name: str, pid: int) -> Levels:
    lines = (it.split() for it in Path(f"/proc/{pid}/status").read_text().splitlines())
    [kib] = (int(it[1]) for it in lines if it[0] == "RssAnon:")
    return {
        f"{name}: memory, MiB": kib / 1024,
        f"{name}: descriptors": len(os.listdir(f"/proc/{pid}/fd")),
        f"{name}: threads": len(os.listdir(f"/proc/{pid}/task")),
        f"{name}: mounts": len(Path(f"/proc/{pid}/mountinfo").read_text().splitlines()),
    }


def of_folder(name: str, folder: Path) -> Levels:
    blocks = []
    for parent, folders, files in os.walk(folder):
        for entry in folders + files:
            with suppress(FileNotFoundError):
                blocks.append(os.lstat(f"{parent}/{entry}").st_blocks)
    return {f"{name}: disk, MiB": sum(blocks) / 2048, f"{name}: files": len(blocks)}


def of_machine() -> Levels:
    return {
        "processes": sum(it.isdigit() for it in os.listdir("/proc")),
        "network links": len(run(["ip", "-o", "link"]).splitlines()),
        "firewall lines": len(run(["nft", "list", "ruleset"]).splitlines()),
    }


def judge(samples: list[Levels]) -> bool:
    """Prints each level's median in each quarter. The last is compared with the second."""
    size, is_level = len(samples) // 4, True
    for name in samples[0]:
        values = [it[name] for it in samples[-4 * size :]]
        medians = [statistics.median(values[at * size : (at + 1) * size]) for at in range(4)]
        slack = SLACK["MiB" if name.endswith("MiB") else "count"]
        has_risen = medians[3] > medians[1] * (1 + RISE) + slack
        is_level &= not has_risen
        print(f"{name:36}", *(f"{it:8.1f}" for it in medians), "RISES" * has_risen)
    return is_level
