"""Rounds of work with a fault in each, and a look at the cluster's levels between them."""

import argparse
import json
import os
import random
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from jobs import children
from race import images
from race.processes import ENV
from race.ryarn import Ryarn

from soaking import faults, levels, work

ROUND_SECONDS, REST_SECONDS = 45, 5
USERS = 2
# What is kept on purpose reaches these bounds within the first quarter of an hour.
SETTINGS = """[resourcemanager]
max_finished_applications = 300
output_retention = "3m"
rerun_retention = "3m"
upload_cache = "16M"
[nodemanager]
cache_size = "16M"
log_retention = "3m"
[limits]
audit_size = "1M"
"""


def keep_busy(user: work.User, until: float) -> tuple[int, list[str]]:
    """Returns how many pieces of work it did, and the messages of those that were refused."""
    count, refusals = 0, []
    while time.monotonic() < until:
        try:
            user.any_work()()
        except work.Refused as refusal:
            refusals.append(str(refusal))
        count += 1
        time.sleep(user.rng.uniform(0, 1))
    return count, refusals


def age_uploads(cluster: Ryarn) -> None:
    """No setting shortens the hour for which an upload awaits its submission, so this does."""
    for path in Path(cluster.env["RYARN_HOME"], "resourcemanager/uploads").glob("?" * 64):
        with suppress(FileNotFoundError):
            if 180 < time.time() - path.stat().st_mtime < 3600:
                os.utime(path, (time.time() - 3600,) * 2)


def measure(cluster: Ryarn, keeper: int) -> levels.Levels:
    daemons, home = faults.Daemons.of(cluster), Path(cluster.env["RYARN_HOME"])
    return {
        **levels.of_daemon("ResourceManager", daemons.resourcemanager),
        **levels.of_daemon("first NodeManager", daemons.nodemanagers[0]),
        **levels.of_daemon("its keeper", keeper),
        **levels.of_folder("all daemons", home),
        **levels.of_machine(),
    }


def soak(cluster: Ryarn, folder: Path, rounds: int, seed: int) -> bool:
    rng = random.Random(seed)
    users = [work.User(cluster.env, folder, random.Random(rng.random())) for _ in range(USERS)]
    users[0].settle_in()
    [keeper] = children(faults.Daemons.of(cluster).nodemanagers[0])
    samples, done, refused = [], 0, 0
    with ThreadPoolExecutor(USERS) as threads:
        for number in range(rounds):
            until = time.monotonic() + ROUND_SECONDS
            busy = [threads.submit(keep_busy, it, until) for it in users]
            time.sleep(rng.uniform(0, ROUND_SECONDS / 2))
            fault = faults.inject(cluster, rng, keeper, is_early=number < rounds / 8)
            for count, refusals in (it.result() for it in busy):
                done, refused = done + count, refused + len(refusals)
                sys.stderr.writelines(f"during '{fault}': {it}\n" for it in refusals)
            users[0].update_service()
            with users[0].resting():
                time.sleep(REST_SECONDS)
                age_uploads(cluster)
                samples.append(measure(cluster, keeper))
            print(number, fault, json.dumps(samples[-1]), file=sys.stderr, flush=True)
    print(f"{done} pieces of work and {rounds} faults; {refused} commands said that they failed")
    return levels.judge(samples)


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/soak", description=__doc__)
    parser.add_argument("--rounds", type=int, default=60, help="at least 4 (default: an hour's)")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    if args.rounds < 4:
        parser.error("--rounds must be at least 4")
    with tempfile.TemporaryDirectory(prefix="soak-") as name, images.registry(folder := Path(name)):
        work.push_images(folder)
        (folder / "conf").mkdir()
        (folder / "conf/ryarn.toml").write_text(SETTINGS)
        cluster = Ryarn({**ENV, "RYARN_HOME": f"{name}/home", "RYARN_CONF_DIR": f"{name}/conf"})
        cluster.ask("cluster", "start", "--nodes", "3", "--node-vcores", "4", "--node-memory", "4G")
        try:
            is_level = soak(cluster, folder, args.rounds, args.seed)
        finally:
            cluster.ask("cluster", "stop")
    sys.exit(0 if is_level else 1)


if __name__ == "__main__":
    main()
