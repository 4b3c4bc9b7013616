"""Seeded faults on real processes, a real etcd and a real S3 server. Each run must give the undisturbed answer.

Every stage of the job reads some files of its own from S3. A fault strikes while the proxy holds one of those
requests, or one of the write or the commit, so the job cannot have gone past that point.

`FAULT_SEEDS=0-99 pytest -s tests/test_faults.py` is the long form. `FAULT_PARALLEL` runs go at once.
"""

import fcntl
import os
import random
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import product

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from failover import PATIENCE, Deployment, Etcd, finish
from harness import Headrace, wait_until

FILES, ROWS_PER_FILE = 6, 500
SIGNALS = ["SIGKILL", "SIGSTOP"]
IN_STAGES = [f"stage {stage}{when}" for stage in (1, 2, 3) for when in ("", " late")]
FAULTS = [
    *product(["executor"], SIGNALS, [*IN_STAGES, "write"]),
    *product(["leader"], SIGNALS, [*IN_STAGES, "write", "commit", "commit sent", "commit half done", "local commit"]),
    *product(["etcd"], ["restart", "long outage"], ["stage 2", "commit"]),
    *product(["client"], ["of the job", "that waits"], ["stage 2"]),
    *product(["S3"], ["refuse", "cut", "lose reply"], ["throughout"]),
]
SHORT_FORM = [0, 3, 6, 12, 16, 22, 24, 27, 32, 34, 35, 36, 38, 40, 42, 44]
FIRST, _, LAST = os.environ.get("FAULT_SEEDS", "").partition("-")
SEEDS = range(int(FIRST), int(LAST or FIRST) + 1) if FIRST else SHORT_FORM

ROWS = """
WITH gaps AS (
    SELECT id, coalesce(id - lag(id) OVER (PARTITION BY id % 97 ORDER BY id), 0) AS n FROM parquet.`s3://lake/stage1`
    UNION ALL SELECT id, 1 FROM parquet.`s3://lake/stage2`)
SELECT id % 700 AS k, sum(n) AS n FROM gaps GROUP BY id % 700
UNION ALL SELECT id + 1000, 1 FROM parquet.`s3://lake/stage3`
"""
# None of these gives the same table if it is done twice.
WRITES = {
    "append": ("parquet", f"INSERT INTO t SELECT k, n, k % 2 FROM ({ROWS})"),
    "self-overwrite": (
        "parquet",
        f"INSERT OVERWRITE t SELECT k, n, k % 2 FROM ({ROWS} UNION ALL SELECT k, n + 1 FROM t)",
    ),
    "delta append": ("delta", f"INSERT INTO t SELECT k, n, k % 2 FROM ({ROWS})"),
    "merge": (
        "delta",
        f"MERGE INTO t USING ({ROWS}) s ON t.k = s.k WHEN MATCHED THEN UPDATE SET n = t.n + s.n "
        "WHEN NOT MATCHED THEN INSERT (k, n, p) VALUES (s.k, s.n, s.k % 2)",
    ),
}
CHECK = "SELECT count(*), sum(n), sum(hash(k, n, p)) FROM t"
CHANGES = ("PUT", "POST", "DELETE")


def script(write):
    table_format, statement = WRITES[write]
    return f"""
        DROP TABLE IF EXISTS t;
        CREATE TABLE t (k BIGINT, n BIGINT, p BIGINT) USING {table_format} PARTITIONED BY (p);
        INSERT INTO t VALUES (1, 10, 1), (2, 20, 0);
        SELECT count(*) AS before FROM t;
        {statement};
        INSERT INTO t VALUES (-1, 5, 1);
        {CHECK}"""


class Run:
    """One job, and one fault."""

    def __init__(self, seed, folder, s3, etcd, answers):
        self.seed, self.folder, self.s3, self.etcd, self.random = seed, folder, s3, etcd, random.Random(seed)
        self.victim, self.how, self.point = FAULTS[seed % len(FAULTS)]
        plain = self.point in ("commit half done", "local commit")
        self.write = self.random.choice(list(WRITES)[:2] if plain else list(WRITES))
        self.is_local = self.point == "local commit" or (self.point in IN_STAGES and self.random.random() < 0.6)
        self.is_detached = self.how == "that waits" or (self.how != "of the job" and self.random.random() < 0.5)
        warehouse = folder / "warehouse" if self.is_local else f"s3://lake/runs/{seed}"
        self.conf = {"spark.sql.warehouse.dir": warehouse, "headrace.partitions": FILES}
        self.answer, self.resumed_after = answers[self.write], None

    def __call__(self):
        with ExitStack() as self.stack:
            if self.victim == "etcd":
                self.etcd = self.stack.enter_context(Etcd(self.folder / "etcd"))
            schedulers = 2 if self.victim in ("leader", "etcd") else 1
            cluster = Deployment(self.folder, self.etcd.url, schedulers, s3=self.s3, conf=self.conf)
            self.cluster, self.proxy = self.stack.enter_context(cluster), cluster.proxy
            getattr(self, f"disturb_{self.victim.lower()}")()
            assert self.cluster.headrace.run("sql", "-e", CHECK, "--format", "csv").stdout in self.answer
        shutil.rmtree(self.folder)
        return self

    def submit(self):
        if self.is_detached:
            job = self.cluster.detach(script(self.write), "--format", "csv")
            self.client = self.cluster.start("jobs", "wait", job)
        else:
            self.client = self.cluster.start("sql", "-e", script(self.write), "--format", "csv")

    def check_answer(self):
        assert finish(self.client)[0] == self.answer

    def takeovers(self):
        return self.cluster.headrace.jobs("list")[0]["takeovers"]

    def reads(self, request, stage):
        return request.node.startswith("executor") and request.path.startswith(f"/lake/stage{stage}/")

    def is_at_point(self, request):
        if self.point in IN_STAGES:
            stage = self.point.split()[1]
            own = {old.path for old in self.proxy.requests if old.node == request.node and self.reads(old, stage)}
            # An executor has one core, so it reads a second file only when it is done with the first.
            return self.reads(request, stage) and ("late" not in self.point or bool(own - {request.path}))
        if self.point == "local commit":
            return self.reads(request, 1)
        if request.method != "PUT" or not any(self.reads(old, 3) for old in self.proxy.requests):
            return False
        if self.point == "write":
            return request.node.startswith("executor")
        if self.point == "commit half done":
            return request.is_copy
        return request.path.endswith(".manifest") or "/_delta_log/" in request.path

    def reach_point(self):
        """Start the job, and return the trap that it is stuck in."""
        trap = self.proxy.trap(self.is_at_point, holds_reply=self.point == "commit sent")
        self.submit()
        assert trap.wait(unless=lambda: self.client.poll() is not None), finish(self.client)
        if self.point == "local commit":
            warehouse = self.folder / "warehouse"
            self.lock = os.open(warehouse / "t", os.O_RDONLY)
            self.stack.callback(os.close, self.lock)
            fcntl.flock(self.lock, fcntl.LOCK_EX)
            trap.released.set()
            wait_until(lambda: list(warehouse.glob("**/*.sealed/_SUCCESS")), PATIENCE)
            time.sleep(self.random.uniform(0, 0.3))
        assert self.client.poll() is None
        return trap

    def disturb_executor(self):
        trap = self.reach_point()
        victim = self.cluster.nodes[trap.request.node]
        victim.signal(signal.Signals[self.how])
        shutil.rmtree(self.folder / victim.name)
        self.check_answer()
        if self.point != "write":
            again = [old for old in self.proxy.requests if old.path == trap.request.path and old.node != victim.name]
            assert any(old.at > trap.request.at for old in again), "no other executor did the lost work"
        # A second copy of a frozen executor's task may finish the job before the loss is noticed.
        wait_until(lambda: "executor was lost" in self.cluster.leader.log, PATIENCE)
        self.wake(victim, trap, lambda log: log.count("Joined") > 1)

    def disturb_leader(self):
        trap = self.reach_point()
        victim = self.cluster.leader
        struck_at = time.monotonic()
        victim.signal(signal.Signals[self.how])
        wait_until(lambda: self.cluster.leader is not victim, PATIENCE)
        elected_at = time.monotonic()
        if self.point == "local commit":
            fcntl.flock(self.lock, fcntl.LOCK_UN)
        self.check_answer()
        assert self.takeovers()
        # The job reads its first stage again unless it had committed, and then an executor writes or reads `t`.
        work = [new.at for new in self.proxy.requests if new.node.startswith("executor") and new.at > elected_at]
        self.resumed_after = min(work, default=time.monotonic()) - struck_at
        self.wake(victim, trap, lambda log: "standby" in log.partition("no longer leads")[2])

    def wake(self, victim, trap, has_recovered):
        """Let the request that was held arrive late, and a frozen process go on from where it was."""
        trap.released.set()
        assert trap.passed.wait(PATIENCE)
        if self.how == "SIGSTOP":
            victim.signal(signal.SIGCONT)
            wait_until(lambda: has_recovered(victim.log), PATIENCE)

    def disturb_etcd(self):
        trap = self.reach_point()
        leader = self.cluster.leader
        self.etcd.stop()
        trap.released.set()
        wait_until(lambda: ("no longer leads" if self.how == "long outage" else "to etcd at") in leader.log, PATIENCE)
        assert self.client.poll() is None
        self.etcd.start()
        self.check_answer()
        assert self.takeovers() or self.how == "restart"

    def disturb_client(self):
        trap = self.reach_point()
        self.client.kill()
        (job,) = self.cluster.headrace.jobs("list")
        if self.is_detached:
            trap.released.set()
            self.client = self.cluster.start("jobs", "wait", job["id"])
        else:
            wait_until(lambda: self.cluster.headrace.jobs("status", job["id"])["state"] == "killed", PATIENCE)
            trap.released.set()
            assert self.cluster.headrace.rows("SELECT count(*), sum(n) FROM t") == [(2, 30)]
            self.submit()
        self.check_answer()

    def disturb_s3(self):
        spoiled = []

        def spoil(request):
            applies = {"refuse": True, "cut": request.method == "GET"}
            if applies.get(self.how, request.method in CHANGES) and self.random.random() < 0.12:
                spoiled.append(request)
                return self.how
            return None

        self.proxy.spoil = spoil
        self.submit()
        self.check_answer()
        self.proxy.spoil = lambda _: None
        assert spoiled


@pytest.fixture(scope="module")
def answers(s3, tmp_path_factory):
    for stage, part in product((1, 2, 3), range(FILES)):
        ids = pa.table({"id": range(part * ROWS_PER_FILE, (part + 1) * ROWS_PER_FILE)})
        pq.write_table(ids, f"lake/stage{stage}/{part}.parquet", filesystem=s3.filesystem)
    headrace = Headrace(tmp_path_factory.mktemp("undisturbed"), env=s3.variables)
    return {write: headrace.run("sql", "-e", script(write), "--format", "csv").stdout for write in WRITES}


@pytest.fixture(scope="module")
def runs(request, s3, answers, tmp_path_factory):
    """All are started at once, since they mostly wait."""
    chosen = [item.callspec.params["seed"] for item in request.session.items if item.module is request.module]
    folder = tmp_path_factory.mktemp("faults")
    with Etcd(folder / "etcd") as etcd, ThreadPoolExecutor(int(os.environ.get("FAULT_PARALLEL", 8))) as pool:
        started = {seed: pool.submit(Run(seed, folder / str(seed), s3, etcd, answers)) for seed in chosen}
        yield started
    passed = [run.result() for run in started.values() if not run.exception()]
    for how in SIGNALS:
        if times := sorted(run.resumed_after for run in passed if run.resumed_after and run.how == how):
            print(f"\n{how} of the leader, {len(times)} runs: work resumed after {times[0]:.1f} to {times[-1]:.1f} s")


@pytest.mark.parametrize("seed", SEEDS, ids=lambda seed: f"{seed} {' '.join(FAULTS[seed % len(FAULTS)])}")
def test_a_fault_changes_no_answer(runs, seed):
    runs[seed].result()
