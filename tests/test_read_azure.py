"""Reading and writing on Azurite, Microsoft's emulator of Azure's store (`npm install azurite`)."""

import base64
import shutil

import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq
import pytest
from harness import Headrace
from services import free_port, server

KEY = base64.b64encode(b"a key for tests").decode()
ROOT = "abfss://box@tests.dfs.core.windows.net"


@pytest.mark.skipif(not shutil.which("azurite-blob"), reason="azurite-blob is not on the PATH")
def test_reads_and_writes(tmp_path):
    port = free_port()
    flags = ["--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck"]
    command = ["azurite-blob", "--blobHost", "127.0.0.1", "--blobPort", str(port), *flags]
    with server(command, port, tmp_path, AZURITE_ACCOUNTS=f"tests:{KEY}"):
        places = {f"{api}_storage_authority": f"127.0.0.1:{port}" for api in ("blob", "dfs")}
        schemes = {f"{api}_storage_scheme": "http" for api in ("blob", "dfs")}
        files = pyarrow.fs.AzureFileSystem("tests", account_key=KEY, **places, **schemes)
        files.create_dir("box")
        pq.write_table(pa.table({"n": [1, 2]}), "box/t/k=é 東/f", filesystem=files)

        conf = {"spark.hadoop.fs.azure.account.key.tests.dfs.core.windows.net": KEY}
        headrace = Headrace(tmp_path, conf=conf, env={"AZURE_STORAGE_ENDPOINT": f"http://127.0.0.1:{port}/tests"})
        expected = [(1, "é 東"), (2, "é 東")]
        assert headrace.rows(f"SELECT * FROM parquet.`{ROOT}/t`") == expected
        for kind in ["parquet", "delta"]:
            headrace.run(
                "sql",
                "-e",
                f"CREATE TABLE {kind}_copy USING {kind} LOCATION '{ROOT}/{kind}' AS SELECT * FROM parquet.`{ROOT}/t`",
            )
            assert headrace.rows(f"SELECT * FROM {kind}.`{ROOT}/{kind}`") == expected
