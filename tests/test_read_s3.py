"""Reading from a real S3 server."""

import http.client
import http.server
import itertools
import random
import threading

import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake
from harness import Cluster, Headrace
from reading import select
from services import free_port

NUMBERS = random.Random(3).sample(range(2**50), 400_000)
TOTALS = [(len(NUMBERS), sum(n % 1000 for n in NUMBERS))]


@pytest.fixture(scope="module")
def lake(s3):
    files, table = s3.filesystem, pa.table({"n": NUMBERS})
    pq.write_table(table, "lake/reads/large.parquet", filesystem=files, row_group_size=50_000)
    with files.open_output_stream("lake/reads/large.orc") as out:
        pyarrow.orc.write_table(table, out, stripe_size=1 << 20)
    for name in ["large.csv", "large.csv.gz"]:
        with files.open_output_stream(f"lake/reads/{name}") as out:
            out.write(("n\n" + "".join(f"{n}\n" for n in NUMBERS)).encode())
    for n, folder in enumerate(["k=é 東", "k=a%2Fb#", "k=__HIVE_DEFAULT_PARTITION__", "_temporary"]):
        files.create_dir(f"lake/reads/a b/{folder}")
        pq.write_table(pa.table({"n": [n]}), f"lake/reads/a b/{folder}/000000_0", filesystem=files)
    write_deltalake(
        "s3://lake/reads/delta",
        pa.table({"n": [1, 2], "k": ["é /%", None]}),
        partition_by=["k"],
        storage_options=s3.variables,
    )
    return s3


@pytest.fixture(scope="module", params=["settings", "variables on a cluster"])
def client(request, lake, tmp_path_factory):
    folder, conf = tmp_path_factory.mktemp("s3"), {"headrace.partitions": 3}
    if request.param == "settings":
        yield Headrace(folder, conf=lake.conf | conf)
    else:
        with Cluster(folder / "cluster", env=lake.variables) as cluster:
            yield Headrace(folder, cluster.master, conf=conf)


@pytest.mark.parametrize("name", ["large.parquet", "large.orc", "large.csv", "large.csv.gz"])
def test_large_files(client, name):
    script = select(
        name.split(".")[1], f"s3a://lake/reads/{name}", "count(*), sum(n % 1000)", header=True, inferSchema=True
    )
    assert client.rows(script) == TOTALS


def test_folders_globs_and_delta(client):
    assert client.rows("SELECT * FROM parquet.`s3://lake/reads/a b` ORDER BY n") == [
        (0, "é 東"),
        (1, "a/b#"),
        (2, None),
    ]
    assert client.rows("SELECT * FROM parquet.`s3://lake/reads/a*/k=a*/0*`") == [(1,)]
    assert client.rows("SELECT * FROM delta.`s3a://lake/reads/delta` ORDER BY n") == [(1, "é /%"), (2, None)]
    assert "PATH_NOT_FOUND" in client.error("SELECT * FROM parquet.`s3://lake/reads/absent`")


def test_bad_credentials(lake, tmp_path):
    query = "SELECT * FROM parquet.`s3://lake/reads/a b`"
    message = Headrace(tmp_path, conf=lake.conf | {"spark.hadoop.fs.s3a.secret.key": "hush-hush"}).error(query)
    assert "refused access" in message
    assert "hush" not in message


def test_a_wrong_bucket_endpoint_or_key_says_what_to_check(lake, tmp_path):
    client, query = (
        Headrace(tmp_path, conf=lake.conf | {"headrace.store.retries": 0}),
        "SELECT * FROM csv.`s3://pond/x`",
    )
    assert "The bucket `pond` does not exist" in client.error(query)
    for endpoint in [f"http://127.0.0.1:{free_port()}", lake.endpoint.removeprefix("http://")]:
        assert "Check the endpoint" in client.error(query, conf={"spark.hadoop.fs.s3a.endpoint": endpoint})
    half = {name: value for name, value in lake.conf.items() if "secret" not in name}
    assert "AWS_SECRET_ACCESS_KEY" in Headrace(tmp_path, conf=half).error(query)


def test_passing_failures_are_retried(lake, tmp_path):
    requests = itertools.count()

    class Flaky(http.server.BaseHTTPRequestHandler):
        """Fails every third request, and passes the others to the server."""

        def do_GET(self):
            if next(requests) % 3 == 0:
                self.send_error(503)
                return
            server = http.client.HTTPConnection(lake.endpoint.removeprefix("http://"))
            server.request(self.command, self.path, headers=dict(self.headers))
            reply = server.getresponse()
            self.send_response_only(reply.status)
            for name, value in reply.getheaders():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(reply.read())
            server.close()

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Flaky) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        conf = lake.conf | {"spark.hadoop.fs.s3a.endpoint": f"http://127.0.0.1:{proxy.server_port}"}
        query = "SELECT count(*), sum(n % 1000) FROM parquet.`s3://lake/reads/large.parquet`"
        assert Headrace(tmp_path, conf=conf).rows(query) == TOTALS
        proxy.shutdown()
    assert next(requests) > 6
