"""Hadoop's own example jobs, unchanged, on Hadoop and on ryarn."""

import os
from functools import partial
from pathlib import Path

import texts

from race.hadoop import QUICK_START, TUNED, Hadoop, Settings, jars
from race.processes import ENV, Env, Words, installed, timed
from race.rounds import Measure
from race.ryarn import Ryarn
from race.word_count import CheckedJob

CORES = len(os.sched_getaffinity(0))
TUNED_JOB: Settings = {
    **{name: value for name, value in TUNED.settings.items() if "manager" not in name},
    "yarn.app.mapreduce.am.command-opts": f"-Xmx1024m {QUICK_START}",
    "mapreduce.input.fileinputformat.split.minsize": 128 << 20,
    "mapreduce.map.java.opts": "-Xmx800m -XX:+UseSerialGC",
    "mapreduce.reduce.java.opts": "-Xmx800m -XX:+UseSerialGC",
    "mapreduce.job.running.map.limit": CORES,
    "mapreduce.job.reduce.slowstart.completedmaps": 1,
    "mapreduce.map.speculative": "false",
}


def run_example(env: Env, settings: Settings, job: Words) -> float:
    [jar] = installed("mapreduce-examples").glob("hadoop-mapreduce-examples-*.jar")
    class_path = f"{env.get('HADOOP_CONF_DIR', '')}:{jars()}"
    client: Words = ["java", *QUICK_START.split(), "-cp", class_path]
    defined = [f"-D{name}={value}" for name, value in settings.items()]
    return timed([*client, "org.apache.hadoop.util.RunJar", jar, job[0], *defined, *job[1:]], env)


class Example(CheckedJob):
    def on_hadoop(self, cluster: Hadoop, settings: Settings) -> Measure:
        def runner(job: Words) -> float:
            with cluster.awake():
                return run_example(cluster.env, settings, job)

        return self.by(runner)

    def on_ryarn(self, cluster: Ryarn, settings: Settings) -> Measure:
        settings = {"mapreduce.application.classpath": f"$HADOOP_CONF_DIR,{jars()}", **settings}
        return self.by(partial(run_example, cluster.hadoop_env(), settings))


def word_count(folder: Path, corpus: Path, at_least: int) -> Example:
    folder.mkdir()
    texts.write(folder / "text", texts.text(corpus, at_least))
    output = folder / "counts"
    return Example(["wordcount", (folder / "text").as_uri(), output.as_uri()], output)


def terasort(folder: Path, rows: int) -> Example:
    source, output = (folder / "unsorted").as_uri(), folder / "sorted"
    run_example(ENV, {"hadoop.tmp.dir": folder / "tmp"}, ["teragen", str(rows), source])
    # Where the default file system is local, Hadoop's tasks do not find the sampled partitions.
    options = [f"-Dmapreduce.job.reduces={CORES}", "-Dmapreduce.terasort.simplepartitioner=true"]
    return Example(["terasort", *options, source, output.as_uri()], output)
