"""A real HDFS: a NameNode and a DataNode, each in its own JVM."""

import signal
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from race.hadoop import TUNED, Settings, write_logging, write_site
from race.processes import daemon, http, installed, run, wait_until

WEB = "127.0.0.1:19870"
CLIENT: Settings = {"fs.defaultFS": "hdfs://127.0.0.1:18020", "dfs.replication": 1}


def has_data_node() -> bool:
    beans = http(f"http://{WEB}/jmx?qry=Hadoop:service=NameNode,name=FSNamesystemState")["beans"]
    return any(it["NumLiveDataNodes"] and it["CapacityRemaining"] for it in beans)


@contextmanager
def cluster(folder: Path) -> Iterator[list[int]]:
    """Yields the daemons' ids, with the daemons stopped."""
    home = Path(tempfile.mkdtemp(dir=folder))
    addresses = {f"dfs.datanode.{it}address": "127.0.0.1:0" for it in ("", "http.", "ipc.")}
    own = {"hadoop.tmp.dir": home / "tmp", "dfs.namenode.http-address": WEB}
    write_site(home / "core-site.xml", {**CLIENT, **addresses, **own})
    write_site(home / "hdfs-site.xml", {**CLIENT, **addresses, **own})
    write_logging(home, TUNED.log_level)
    # The servers insist on these pages, which the jars from Maven do not hold.
    for name in ("hdfs", "datanode", "static"):
        (home / "webapps" / name).mkdir(parents=True)
        (home / "webapps" / name / "index.html").touch()
    java = ["java", *TUNED.daemon_jvm.split(), "-cp", f"{home}:{installed('hadoop')}/*"]
    name_node, data_node = (
        [*java, f"org.apache.hadoop.hdfs.server.{it.lower()}.{it}"]
        for it in ("NameNode", "DataNode")
    )
    run([*name_node, "-format", "-nonInteractive"])
    with ExitStack() as running:
        daemons = [
            running.enter_context(daemon(name_node, home / "NameNode.log")),
            running.enter_context(daemon(data_node, home / "DataNode.log")),
        ]
        wait_until("HDFS has its DataNode", has_data_node)
        for process in daemons:
            process.send_signal(signal.SIGSTOP)
        yield [it.pid for it in daemons]
