"""What is raced, against whom, and toward which goal."""

import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from race import (
    examples,
    hadoop,
    hdfs,
    images,
    nomad,
    ryarn,
    shuffle,
    slurm,
    sorts,
    spark_jobs,
    stand_ins,
)
from race.hadoop import DEFAULT, TUNED, Hadoop, Profile
from race.processes import (
    ENV,
    PROGRAMS,
    SLOTS,
    TRUE,
    ask,
    daemon,
    installed,
    proportional_mib,
    timed,
)
from race.rounds import CPU_RATE, EFFICIENCY, MIB, RATE, SECONDS, Measure, Peer, Row, race, typical
from race.word_count import WordCount

CORES = len(os.sched_getaffinity(0))
IDLE_SECONDS = 10
# A heartbeat is due each second.
STEADY_SECONDS = 1.5
# For the tuned Hadoop, on a gigabyte.
LARGE_STREAMING_JOB = {
    "mapreduce.input.fileinputformat.split.minsize": 128 << 20,
    "mapreduce.map.java.opts": "-Xmx800m -XX:+UseSerialGC",
    "mapreduce.reduce.java.opts": "-Xmx800m -XX:+UseSerialGC",
    # With the default of 0.7, the fetched map outputs do not fit in the old generation.
    "mapreduce.reduce.shuffle.input.buffer.percent": 0.4,
    "mapreduce.job.running.map.limit": CORES,
    "mapreduce.job.reduce.slowstart.completedmaps": 1,
    "mapreduce.map.speculative": "false",
}


@dataclass
class Track:
    folder: Path
    chosen_rounds: int | None
    corpus: Path

    @property
    def rounds(self) -> int:
        return self.chosen_rounds or 5

    @property
    def slow_rounds(self) -> int:
        return self.chosen_rounds or 3

    @contextmanager
    def clusters(self) -> Iterator[tuple[ryarn.Ryarn, Hadoop, Hadoop]]:
        with (
            hadoop.cluster(self.folder, DEFAULT) as default,
            hadoop.cluster(self.folder, TUNED) as tuned,
            ryarn.cluster(self.folder) as ours,
        ):
            yield ours, default, tuned

    @contextmanager
    def hyperqueue(self, tasks: int) -> Iterator[Measure]:
        env = {**ENV, "PYTHONPATH": str(installed("hyperqueue"))}
        words = [sys.executable, str(PROGRAMS / "empty_tasks.py"), str(SLOTS)]
        with daemon(words, self.folder / "hyperqueue.log", env) as process:
            yield lambda: ask(process, tasks)


def warm(measure: Measure, runs: int = 1) -> Measure:
    """The first runs load classes, compile them and fill caches, and are not counted."""
    for _ in range(runs):
        measure()
    return measure


def one_job(track: Track) -> list[Row]:
    master = hadoop.compiled(track.folder, "EmptyMaster")
    with (
        track.clusters() as (ours, default, tuned),
        nomad.cluster(track.folder) as on_nomad,
        slurm.cluster(track.folder) as on_slurm,
    ):
        peers = [
            Peer(DEFAULT.name, warm(partial(default.empty_job, master)), 100),
            Peer(TUNED.name, warm(partial(tuned.empty_job, master))),
            Peer("Nomad", typical(3, warm(on_nomad)), 30),
            Peer("Slurm", typical(5, warm(on_slurm.empty_job)), 1),
        ]
        on_ryarn = typical(11, warm(partial(ours.empty_tasks, 1)))
        return race("one empty job", SECONDS, track.rounds, on_ryarn, peers)


def client_job(track: Track) -> list[Row]:
    with (
        ryarn.cluster(track.folder) as ours,
        ours.running_client(track.folder) as on_ryarn,
        track.hyperqueue(1) as on_hyperqueue,
    ):
        work = "one empty job from a running client"
        peer = Peer("HyperQueue", typical(11, warm(on_hyperqueue)), 1)
        return race(work, SECONDS, track.rounds, typical(11, warm(on_ryarn)), [peer])


def many_tasks(track: Track) -> list[Row]:
    with (
        ryarn.cluster(track.folder) as ours,
        track.hyperqueue(2000) as on_hyperqueue,
        slurm.cluster(track.folder) as on_slurm,
    ):
        xargs = partial(timed, ["sh", "-c", f"seq 2000 | xargs -P{SLOTS} -n1 {TRUE}"])
        peers = [
            Peer("xargs", xargs, 0.83),
            Peer("HyperQueue", warm(on_hyperqueue), 1.5),
            Peer("Slurm", partial(on_slurm.empty_tasks, 2000), 1),
        ]
        on_ryarn = warm(partial(ours.empty_tasks, 2000))
        return race("2,000 empty tasks", SECONDS, track.rounds, on_ryarn, peers)


def image_jobs(track: Track) -> list[Row]:
    def cold_on_ryarn() -> float:
        with ryarn.cluster(track.folder) as fresh:
            return fresh.empty_tasks(1, "--image", images.LARGE)

    def cold_on_containerd() -> float:
        with images.containerd(track.folder) as fresh:
            return fresh.pull(images.LARGE) + fresh.run(images.LARGE)

    with (
        images.registry(track.folder),
        ryarn.cluster(track.folder) as ours,
        images.containerd(track.folder) as containerd,
    ):

        def job(*flags: str) -> Measure:
            return typical(11, warm(partial(ours.empty_tasks, 1, *flags)))

        images.push_images(track.folder)
        containerd.pull(images.SMALL)
        on_podman = partial(images.podman_run, track.folder, images.SMALL)
        peers = [
            Peer("ryarn without an image", job(), 0.67),
            Peer("ctr run", typical(5, warm(partial(containerd.run, images.SMALL))), 5),
            Peer("podman run", typical(5, warm(on_podman)), 10),
        ]
        rows = race("a warm image job", SECONDS, track.rounds, job("--image", images.SMALL), peers)
        private = job("--image", images.SMALL, "--network", "private")
        plain = [Peer(peers[0].name, peers[0].measure, 0.5)]
        rows += race("the same with a private network", SECONDS, track.rounds, private, plain)
        peer = Peer("containerd", cold_on_containerd, 1)
        return rows + race("a cold image of 200 MB", SECONDS, track.rounds, cold_on_ryarn, [peer])


def scheduling(track: Track) -> list[Row]:
    nodes, seconds = 10_000, 5
    with hadoop.capacity_scheduler(track.folder, nodes, seconds) as theirs:
        ours, peer = partial(ryarn.scheduling_rate, nodes, seconds), "Hadoop's CapacityScheduler"
        return race("grants at 10,000 nodes", RATE, track.rounds, ours, [Peer(peer, theirs, 25)])


def grant_delay(track: Track) -> list[Row]:
    silences = []

    def p99(nodes: int) -> float:
        with stand_ins.cluster(track.folder, nodes, masters=1) as loaded:
            measured = loaded.ask("wait 10")
        print(f"{nodes} stand-ins: {measured}", file=sys.stderr)
        silences.append(measured["longestSilence"])
        return measured["p99"]

    work, peer = (
        "ask to grant at p99, 5,000 nodes",
        Peer("ryarn with one node", partial(p99, 1), 0.2),
    )
    [row] = race(work, SECONDS, track.rounds, partial(p99, 5000), [peer])
    row.met = row.met and max(silences) <= STEADY_SECONDS
    return [row]


def real_load(track: Track) -> list[Row]:
    nodes, seconds = 10_000, 5

    def rate() -> float:
        with stand_ins.cluster(track.folder, nodes, masters=100) as loaded:
            # The first grants also introduce each master to each node.
            loaded.ask(f"churn {2 * seconds}")
            return loaded.containers_per_cpu_second(2 * seconds)

    def restart() -> float:
        with stand_ins.cluster(track.folder, nodes, masters=100) as loaded:
            return loaded.restart()

    bare = Peer("ryarn's bare scheduler", partial(ryarn.scheduling_rate, nodes, seconds), 0.33)
    rows = race("containers on a real RM, 10,000 nodes", CPU_RATE, track.slow_rounds, rate, [bare])
    beats = Peer("ten heartbeats", lambda: 10 * stand_ins.HEARTBEAT, 1)
    return rows + race("that RM's restart", SECONDS, track.slow_rounds, restart, [beats])


def corpus(track: Track) -> list[Row]:
    count = WordCount(track.folder, track.corpus, at_least=1, reducers=1)

    def on(cluster: Hadoop, framework: str = "yarn") -> Measure:
        settings = {"mapreduce.framework.name": framework, "mapreduce.job.maps": 1}
        return count.by(partial(cluster.streaming, settings=settings))

    with track.clusters() as (ours, default, tuned):
        peers = [
            Peer(DEFAULT.name, warm(on(default)), 20),
            Peer(TUNED.name, warm(on(tuned)), 20),
            Peer("Hadoop's local runner", on(tuned, "local")),
        ]
        on_ryarn = typical(3, warm(count.by(ours.streaming)))
        return race("word count of the corpus", SECONDS, track.slow_rounds, on_ryarn, peers)


def gigabyte(track: Track) -> list[Row]:
    count = WordCount(track.folder, track.corpus, at_least=10**9, reducers=CORES)
    with hadoop.cluster(track.folder, TUNED) as tuned, ryarn.cluster(track.folder) as ours:
        peer = Peer(TUNED.name, count.by(partial(tuned.streaming, settings=LARGE_STREAMING_JOB)), 3)
        on_ryarn = count.by(ours.streaming)
        return race("word count of 1 GB", SECONDS, track.slow_rounds, on_ryarn, [peer])


def race_gnu_job(track: Track, work: str, gnu: str, job: sorts.GnuJob) -> list[Row]:
    with hadoop.cluster(track.folder, TUNED) as tuned, ryarn.cluster(track.folder) as ours:
        on_hadoop = job.by(partial(tuned.streaming, settings=LARGE_STREAMING_JOB))
        peers = [Peer(gnu, job.on_gnu, 4), Peer(TUNED.name, on_hadoop, 10)]
        return race(work, SECONDS, track.slow_rounds, job.by(ours.streaming), peers)


def sort(track: Track) -> list[Row]:
    return race_gnu_job(
        track, "Streaming sort of 1 GB", "GNU sort", sorts.sort(track.folder, 10**9)
    )


def join(track: Track) -> list[Row]:
    job = sorts.join(track.folder, 10**9)
    return race_gnu_job(track, "Streaming join of 1 GB", "GNU sort and join", job)


def race_large_example(track: Track, work: str, job: examples.Example) -> list[Row]:
    """ryarn runs it with the tuned Hadoop's job settings."""
    with track.clusters() as (ours, default, tuned):
        peers = [
            Peer(DEFAULT.name, job.on_hadoop(default, {})),
            Peer(TUNED.name, job.on_hadoop(tuned, examples.TUNED_JOB), 1),
        ]
        return race(work, SECONDS, track.slow_rounds, job.on_ryarn(ours, examples.TUNED_JOB), peers)


def small_java(track: Track) -> list[Row]:
    job = examples.word_count(track.folder / "small", track.corpus, at_least=1)
    with track.clusters() as (ours, default, tuned):
        peers = [
            Peer(DEFAULT.name, warm(job.on_hadoop(default, {})), 2),
            Peer(TUNED.name, warm(job.on_hadoop(tuned, examples.TUNED_JOB))),
        ]
        on_ryarn = warm(job.on_ryarn(ours, {}))
        return race("Java's word count of the corpus", SECONDS, track.slow_rounds, on_ryarn, peers)


def large_java(track: Track) -> list[Row]:
    job = examples.word_count(track.folder / "large", track.corpus, at_least=256 * 10**6)
    return race_large_example(track, "Java's word count of 256 MB", job)


def terasort(track: Track) -> list[Row]:
    job = examples.terasort(track.folder / "rows", rows=10**7)
    return race_large_example(track, "terasort of 1 GB", job)


def shuffles(track: Track) -> list[Row]:
    """Each server is measured as its whole NodeManager, which is the process that it runs in."""
    outputs = shuffle.make_outputs(track.folder / "outputs")
    with hadoop.cluster(track.folder, TUNED) as tuned, ryarn.cluster(track.folder) as ours:
        port = int(ours.ask("node", "list")[0]["id"].rpartition(":")[2])
        processes = ours.ask("cluster", "status")["processes"]
        [our_node] = (it["pid"] for it in processes if it["role"] == "nodemanager")
        their_node = tuned.daemons[1]
        tuned.signal(signal.SIGCONT)
        theirs = shuffle.Server(tuned.rest, tuned.shuffle_port, their_node, outputs)
        peer = Peer("Hadoop's handler", warm(theirs.efficiency, runs=5), 2)
        on_ryarn = warm(shuffle.Server(ours.rest, port, our_node, outputs).efficiency)
        rows = race("shuffle", EFFICIENCY, track.rounds, on_ryarn, [peer])
        peer = Peer(peer.name, partial(proportional_mib, [their_node]), 10)
        return rows + race(
            "shuffle's memory", MIB, 1, partial(proportional_mib, [our_node]), [peer]
        )


def spark(track: Track) -> list[Row]:
    with track.clusters() as (ours, *theirs):
        on_node = spark_jobs.jars_on_the_node()
        peers = [
            Peer(it.profile.name, warm(partial(spark_jobs.on_hadoop, it, on_node)), 1)
            for it in theirs
        ]
        on_ryarn = warm(partial(spark_jobs.start, track.folder, ours.hadoop_env(), on_node))
        return race("Spark's executors registered", SECONDS, track.rounds, on_ryarn, peers)


def staged_spark(track: Track) -> list[Row]:
    profile = replace(TUNED, settings={**TUNED.settings, **hdfs.CLIENT})
    with (
        hdfs.cluster(track.folder) as hdfs_daemons,
        hadoop.cluster(track.folder, profile) as tuned,
        ryarn.cluster(track.folder) as ours,
    ):
        tuned.daemons += hdfs_daemons
        peer = Peer("Hadoop, tuned, on HDFS", warm(partial(spark_jobs.on_hadoop, tuned, {})), 1.3)
        on_ryarn = warm(partial(spark_jobs.start, track.folder, ours.hadoop_env(), {}))
        return race("Spark with its default staging", SECONDS, track.slow_rounds, on_ryarn, [peer])


def memory(track: Track) -> list[Row]:
    """Each round starts the daemons, runs one job, and leaves them alone for a while."""
    master = hadoop.compiled(track.folder, "EmptyMaster")

    def of_ryarn() -> float:
        with ryarn.cluster(track.folder) as cluster:
            cluster.empty_tasks(1)
            time.sleep(IDLE_SECONDS)
            return proportional_mib(cluster.daemons())

    def of_hadoop(profile: Profile) -> float:
        with hadoop.cluster(track.folder, profile) as cluster:
            cluster.empty_job(master)
            with cluster.awake():
                time.sleep(IDLE_SECONDS)
            return proportional_mib(cluster.daemons)

    peers = [Peer(it.name, partial(of_hadoop, it), 25) for it in (DEFAULT, TUNED)]
    return race("idle memory", MIB, track.slow_rounds, of_ryarn, peers)


WORKS: dict[str, Callable[[Track], list[Row]]] = {
    "job": one_job,
    "client": client_job,
    "tasks": many_tasks,
    "images": image_jobs,
    "scheduling": scheduling,
    "stand-ins": grant_delay,
    "real-load": real_load,
    "corpus": corpus,
    "gigabyte": gigabyte,
    "sort": sort,
    "join": join,
    "small-java": small_java,
    "large-java": large_java,
    "terasort": terasort,
    "shuffle": shuffles,
    "spark": spark,
    "staged-spark": staged_spark,
    "memory": memory,
}
