"""The example that the README runs."""

import shutil

import duckdb
from harness import ROOT

EXAMPLE = "examples/customer_spend"
EXPECTED = """
    SELECT name, city, count(*), sum(amount::DECIMAL(10,2)) AS spend, max(order_date),
        rank() OVER (PARTITION BY city ORDER BY spend DESC)
    FROM read_csv($orders) JOIN read_csv($customers) USING (customer_id)
    WHERE status = 'paid' AND method <> 'voucher' AND order_date >= $start::DATE
    GROUP BY name, city ORDER BY name"""


def test_it_runs_again_and_again(headrace):
    folder = headrace.cwd / EXAMPLE
    shutil.copytree(ROOT / EXAMPLE, folder, ignore=shutil.ignore_patterns("out"))
    files = {name: str(folder / "data" / f"{name}.csv") for name in ("orders", "customers")}
    for start, arguments in [("2024-01-01", []), ("2024-02-01", ["--start-date", "20240201"])]:
        headrace.run("submit", f"{EXAMPLE}/flow.yaml", *arguments)
        written = duckdb.execute("SELECT * FROM read_parquet(?) ORDER BY name", [f"{folder}/out/*.parquet"]).fetchall()
        assert written == duckdb.execute(EXPECTED, files | {"start": start}).fetchall()
