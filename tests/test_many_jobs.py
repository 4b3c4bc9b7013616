"""A thousand small jobs from twenty clients at once leave the servers as they were."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from failover import Deployment, Etcd
from harness import wait_until

CLIENTS, JOBS, REMEMBERED = 20, 1000, 50
# What an allocator may keep of freed memory.
SLACK_BYTES = 48 << 20


def usage(node):
    """The bytes of memory that the process has taken, and its open files."""
    status = Path(f"/proc/{node.process.pid}/status").read_text()
    kibibytes = int(status.split("RssAnon:")[1].split()[0])
    return kibibytes << 10, len(os.listdir(f"/proc/{node.process.pid}/fd"))


def test_servers_return_to_where_they_began(tmp_path):
    def run(number):
        if number % 50 == 0:
            cluster.headrace.run("sql", "-e", f"CREATE TABLE t{number} AS SELECT id FROM range(9)")
        elif number % 50 == 1:
            assert "DIVIDE_BY_ZERO" in cluster.headrace.error("SELECT 1 / (id - 3) FROM range(9)")
        else:
            rows = cluster.headrace.rows(f"SELECT count(*) FROM range({number + 2}) GROUP BY id % 2")
            assert sum(count for (count,) in rows) == number + 2

    def state():
        work = [path for path in tmp_path.glob("executor*/**/*") if path.is_file()]
        keys = etcd.ctl("get", "--prefix", "--keys-only", cluster.prefix).split()
        return {name: usage(node) for name, node in cluster.nodes.items()}, (len(work), len(keys))

    def is_back():
        servers, files = state()
        grown = [(servers[name][0] - memory, servers[name][1] - opened) for name, (memory, opened) in before.items()]
        return files == files_before and all(memory < SLACK_BYTES and opened <= 0 for memory, opened in grown)

    flags = ["--history-jobs", REMEMBERED]
    with Etcd(tmp_path / "etcd") as etcd, Deployment(tmp_path, etcd.url, 1, flags=flags) as cluster:
        with ThreadPoolExecutor(CLIENTS) as clients:
            # These fill the history, and open the connections between the servers.
            list(clients.map(run, range(JOBS, JOBS + 2 * REMEMBERED)))
            wait_until(lambda: state()[1][1] == REMEMBERED + 1)
            before, files_before = state()
            list(clients.map(run, range(JOBS)))
        try:
            wait_until(is_back)
        finally:
            print(f"\nbefore: {before} {files_before}\nafter: {state()}")
        assert len(cluster.headrace.jobs("list")) == REMEMBERED
