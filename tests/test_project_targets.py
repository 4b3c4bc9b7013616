"""A project's targets: their modes, and that each gets a result once however a run ends."""

import json
import random
import shutil
import time

import pyarrow.parquet as pq
import pytest
from harness import wait_until
from projects import Project, delta_rows, rows_of

OLD, NEW = "id,day,x\n1,a,1\n2,b,2\n", "id,day,x\n2,b,20\n3,b,30\n"
AFTER = {
    "append": [(1, 1), (2, 2), (2, 20), (3, 30)],
    "overwrite": [(2, 20), (3, 30)],
    "upsert": [(1, 1), (2, 20), (3, 30)],
    "insert_overwrite": [(1, 1), (2, 20), (3, 30)],
}


def test_every_mode(headrace):
    keys = {"unique_keys": ["id"], "partition_by": ["day"]}
    pairs = [(kind, mode) for kind in ("delta", "parquet") for mode in AFTER if (kind, mode) != ("parquet", "upsert")]
    targets = [{"type": kind, "mode": mode, "table": f"out/{kind}_{mode}"} | keys for kind, mode in pairs]
    project = Project(headrace)
    for content in OLD, NEW:
        project.source("a", content, materializations=[*targets, {"table": "a.b.c", "enabled": False}]).apply()
    for kind, mode in pairs:
        path = headrace.cwd / f"out/{kind}_{mode}"
        found = delta_rows(path, "id", "x") if kind == "delta" else rows_of(pq.read_table(path, columns=["id", "x"]))
        assert found == AFTER[mode], (kind, mode)


def test_a_failed_target_stops_no_other_and_none_is_written_twice(embedded):
    good, bad = {"type": "delta", "table": "out/good"}, {"type": "delta", "table": "out/bad", "create_table": False}
    project = Project(embedded).source("a", OLD, materializations=[bad, good])
    assert project.apply("--no-materialize") == ["source.a"]
    assert not (embedded.cwd / "out").exists()
    assert "`create_table` is false" in project.fault("apply", "--retry", 1, status=1)
    assert project.statuses() == {"source.a": "failed"}
    project.write(
        {"seeknal/sources/a.yml": (embedded.cwd / "seeknal/sources/a.yml").read_text().replace("false", "true")}
    )
    assert project.apply() == ["source.a"]
    assert delta_rows(embedded.cwd / "out/good", "id") == delta_rows(embedded.cwd / "out/bad", "id") == [(1,), (2,)]


@pytest.mark.parametrize("mode", ["append", "overwrite"])
@pytest.mark.parametrize("edit", [{"create_table": False}, {"unique_keys": ["id"]}, {"table": "./out/"}])
def test_an_edit_of_a_target_appends_nothing(embedded, mode, edit):
    target = {"type": "delta", "table": "out"}
    project = Project(embedded).source("a", OLD, materialization=target | {"mode": mode})
    project.apply()
    node = {"name": "a", "source": "csv", "table": "data/a.csv", "materialization": target | edit}
    assert project.write({"seeknal/sources/a.yml": node}).apply() == []
    assert delta_rows(embedded.cwd / "out", "id") == [(1,), (2,)]


@pytest.mark.parametrize(
    ("target", "second", "message"),
    [
        ({"type": "delta", "mode": "upsert", "unique_keys": ["day"]}, NEW, "are not unique"),
        ({"type": "parquet"}, "id,day,x\n1,a,text\n", "`x` is string, not bigint"),
    ],
)
def test_rows_that_do_not_fit_a_target_leave_it_alone(embedded, target, second, message):
    project = Project(embedded)
    project.source("a", OLD, materialization=target | {"table": "out"}).apply()
    assert message in project.write({"data/a.csv": second}).fault(status=1)
    assert embedded.rows(f"SELECT sum(x) FROM {target['type']}.`./out`") == [(3,)]


def test_a_run_that_is_killed_anywhere_resumes(headrace):
    """Each round kills a run at a seeded moment after one more of its steps has shown."""
    project, root = Project(headrace), headrace.cwd

    def targets(name):
        return [{"type": kind, "table": f"out/{name}_{kind}"} for kind in ("delta", "parquet")]

    project.source("a", "user_id\n" + "".join(f"{n}\n" for n in range(50)), materializations=targets("a"))
    project.transform("b", ["source.a"], "SELECT user_id, random() AS r FROM input_0", materializations=targets("b"))
    group = {"name": "g", "entity": "user", "inputs": ["transform.b"], "mode": "append"}
    project.write({"seeknal/feature_groups/g.yml": group | {"materialization": {"offline_store_path": "out/store"}}})
    marks = [
        "target/intermediate/source_a.parquet",
        "out/a_delta/part-*",
        "out/a_delta/_delta_log/*.json",
        "out/a_parquet/part-*",
        "target/intermediate/transform_b.parquet",
        "out/b_delta/_delta_log/*.json",
        "out/b_parquet/part-*",
        "out/store/shop/user/g/_metadata.json",
    ]
    delays = random.Random(9)
    for mark in marks:
        process = headrace.start("apply")
        while process.poll() is None and not any(root.glob(mark)):
            time.sleep(0.0005)
        time.sleep(delays.choice([0, 0, 0.002]))
        process.kill()
        process.communicate()
    project.apply()
    for name, node in ("a", "source.a"), ("b", "transform.b"):
        assert len(project.rows(node)) == 50
        assert delta_rows(root / f"out/{name}_delta") == project.rows(node)
        assert rows_of(pq.read_table(root / f"out/{name}_parquet")) == project.rows(node)
    assert pq.read_table(root / "out/store/shop/user/g/data.parquet").num_rows == 50
    assert project.apply() == []


def test_a_commit_that_the_state_missed_is_not_repeated(embedded):
    """The second target fails, so the first one's journal stays. Its entry in the state is then taken away."""
    targets = [{"type": kind, "table": f"out/{kind}"} for kind in ("delta", "parquet")]
    project = Project(embedded).source("a", OLD, materializations=[*targets, {"type": "delta", "table": "taken"}])
    project.write({"taken/notes.txt": "x"}).fault(status=1)
    state = json.loads((embedded.cwd / "target/run_state.json").read_text())
    assert len(state["nodes"]["source.a"]["written"]) == 2
    state["nodes"]["source.a"]["written"] = []
    shutil.rmtree(embedded.cwd / "taken")
    project.write({"target/run_state.json": state}).apply()
    assert len(delta_rows(embedded.cwd / "out/delta")) == pq.read_table(embedded.cwd / "out/parquet").num_rows == 2


def test_one_run_at_a_time_and_an_interrupt_ends_it(embedded):
    body = "import pathlib, time\nfrom seeknal.pipeline import transform\n"
    body += "@transform()\ndef t():\n    pathlib.Path('began').touch()\n    time.sleep(200)\n"
    project = Project(embedded).write({"seeknal/pipelines/t.py": body})
    process = embedded.start("apply")
    try:
        wait_until((embedded.cwd / "began").exists)
        assert "Another run" in project.fault(status=1)
    finally:
        process.terminate()
        process.communicate(timeout=60)
    assert process.returncode == 130
    assert project.statuses() == {"transform.t": "failed"}
