"""The start of a Spark job in cluster mode, until its two executors have registered."""

import time
from pathlib import Path

from race.hadoop import Hadoop, Settings
from race.processes import PROGRAMS, Env, installed, run

WAIT_FOR_EXECUTORS: Settings = {
    "spark.executor.instances": 2,
    "spark.scheduler.minRegisteredResourcesRatio": 1,
    "spark.scheduler.maxRegisteredResourcesWaitingTime": "1h",
    "spark.ui.enabled": "false",
}


def jars_on_the_node() -> Settings:
    return {"spark.yarn.jars": f"local:{installed('spark4/pyspark')}/jars/*"}


def start(folder: Path, env: Env, settings: Settings) -> float:
    home, stamp = installed("spark4/pyspark"), folder / "registered"
    submit = [str(home / "bin/spark-submit"), "--master", "yarn", "--deploy-mode", "cluster"]
    for name, value in {**WAIT_FOR_EXECUTORS, **settings}.items():
        submit += ["--conf", f"{name}={value}"]
    env = {**env, "SPARK_HOME": str(home), "SPARK_LOCAL_IP": "127.0.0.1"}
    began = time.time()
    run([*submit, PROGRAMS / "registered.py", stamp], env, folder)
    return float(stamp.read_text()) - began


def on_hadoop(cluster: Hadoop, settings: Settings) -> float:
    with cluster.awake():
        return start(cluster.home, cluster.env, settings)
