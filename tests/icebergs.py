"""Real Iceberg catalogs, with pyiceberg as their other client, and what pyiceberg cannot write itself."""

import hashlib
import io
import json
import re
import struct
import subprocess
import uuid
import zlib
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from failover import FaultyS3, unused_port
from harness import wait_until
from projects import rows_of
from pyiceberg import manifest
from pyiceberg.avro.file import AvroOutputFile
from pyiceberg.catalog import Catalog, load_catalog
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat, ManifestEntry, ManifestEntryStatus
from pyiceberg.table.snapshots import Operation, Snapshot, Summary
from pyiceberg.table.update import AddSnapshotUpdate, SetSnapshotRefUpdate
from pyiceberg.typedef import Record
from pyroaring import BitMap
from services import ACCESS_KEY, S3, SECRET_KEY, program, server

SPARK_CATALOG = "org.apache.iceberg.spark.SparkCatalog"


@dataclass
class Lake:
    """A catalog, which Headrace knows as `ice`, and a namespace in it that is one test's own."""

    client: Catalog
    keys: dict
    variables: dict
    namespace: str = ""

    @property
    def conf(self):
        own = {f"spark.sql.catalog.ice.{key}": value for key, value in self.keys.items()}
        return own | {"spark.sql.catalog.ice": SPARK_CATALOG}

    def name(self, table="t"):
        return f"ice.{self.namespace}.{table}"

    def create(self, schema, table="t", **options):
        self.client.create_namespace_if_not_exists(self.namespace)
        return self.client.create_table((self.namespace, table), schema, **options)

    def load(self, table="t"):
        return self.client.load_table((self.namespace, table))

    def rows(self, table="t", **options):
        return rows_of(self.load(table).scan(**options).to_arrow())

    def files(self, table="t", **options):
        return {task.file.file_path for task in self.load(table).scan(**options).plan_files()}


def hive_lake(metastore):
    client = load_catalog("ice", type="hive", uri=metastore.uri, **{"hive.hive2-compatible": "true"})
    return Lake(client, {"uri": metastore.uri}, {})


@contextmanager
def rest_lake(folder):
    """SeaweedFS, which is both the catalog and the S3 server."""
    names = ["master.port", "volume.port", "filer.port", "s3.port"]
    ports = {name: unused_port() for name in [*names, *(f"{name}.grpc" for name in names), "s3.port.iceberg"]}
    command = [program("weed"), "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3", "-volume.max=100"]
    command += ["-master.telemetry=false", "-master.peers=none", "-master.volumeSizeLimitMB=64"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    store, uri = S3(f"http://127.0.0.1:{ports['s3.port']}"), f"http://127.0.0.1:{ports['s3.port.iceberg']}"
    with server(command, ports["s3.port.iceberg"], folder, **store.variables):
        shell = [program("weed"), "shell", f"-master=127.0.0.1:{ports['master.port']}.{ports['master.port.grpc']}"]
        order = b"s3tables.bucket -create -name ice -account admin"
        wait_until(lambda: b"arn:" in subprocess.run(shell, input=order, capture_output=True, timeout=60).stdout)
        keys = {"uri": uri, "warehouse": "s3://ice/"}
        own = {"s3.endpoint": store.endpoint, "s3.region": "us-east-1", "prefix": "ice"}
        own |= {"s3.access-key-id": ACCESS_KEY, "s3.secret-access-key": SECRET_KEY}
        yield Lake(load_catalog("ice", type="rest", **keys, **own), keys, store.variables)


class Gateway(FaultyS3):
    """Stands before a REST catalog. With a `credential` it is an OAuth server too, whose tokens last two requests."""

    def __init__(self, lake, credential=None):
        super().__init__(S3(lake.keys["uri"]))
        self.credential, self.tokens = credential, {}
        self.uri = self.variables("client")["AWS_ENDPOINT_URL"]

    def serve(self, caller, request):
        token = caller.headers.get("authorization", "").removeprefix("Bearer ")
        if not self.credential or self.tokens.get(token):
            self.tokens[token] = self.tokens.get(token, 1) - 1
            return super().serve(caller, request)
        form = caller.rfile.read(int(caller.headers.get("content-length", 0))).decode()
        status, reply = 401, {"error": "invalid_client"}
        if request.path == "/v1/oauth/tokens" and "client_id={}&client_secret={}&".format(*self.credential) in form:
            status, reply = 200, {"access_token": uuid.uuid4().hex, "token_type": "bearer"}
            self.tokens[reply["access_token"]] = 2
        caller.send_response_only(status)
        caller.send_header("Content-Length", str(len(json.dumps(reply))))
        caller.end_headers()
        return caller.wfile.write(json.dumps(reply).encode())


class SignedGateway(FaultyS3):
    """Lets a request through to a REST catalog if botocore gives it the same signature. SeaweedFS does not insist."""

    def __init__(self, lake):
        super().__init__(S3(lake.keys["uri"]))
        self.uri = self.variables("client")["AWS_ENDPOINT_URL"]

    def serve(self, caller, request):
        body = caller.rfile.read(int(caller.headers.get("content-length", 0)))
        names, signature = re.search("SignedHeaders=(.*), Signature=(.*)", caller.headers["authorization"]).groups()
        same = AWSRequest(request.method, self.uri + request.path, {n: caller.headers[n] for n in names.split(";")})
        same.context["timestamp"] = caller.headers["x-amz-date"]
        signer = SigV4Auth(Credentials(ACCESS_KEY, SECRET_KEY), "glue", "us-east-1")
        is_signed = signature == signer.signature(signer.string_to_sign(same, signer.canonical_request(same)), same)
        if not is_signed or caller.headers["x-amz-content-sha256"] != hashlib.sha256(body).hexdigest():
            return caller.send_error(403)
        connection, caller.rfile = caller.rfile, io.BytesIO(body)
        super().serve(caller, request)
        caller.rfile = connection


def is_commit(request):
    return request.method == "POST" and "/tables/" in request.path


def local(path):
    return Path(path.removeprefix("file:"))


def rewrite_metadata(table, change):
    """Let `change` edit the JSON of a local table's metadata in place."""
    document = json.loads(local(table.metadata_location).read_text())
    change(document)
    local(table.metadata_location).write_text(json.dumps(document))


class DeleteManifest(manifest.ManifestWriterV2):
    """In the form of version 3, which only adds fields."""

    def content(self):
        return manifest.ManifestContent.DELETES

    def new_writer(self):
        schema, header = self._with_partition(3), self._meta | {"content": "deletes"}
        return AvroOutputFile(self._output_file, schema, "manifest_entry", schema, header)


def _delete_file(table, partition, content, write, file_format=FileFormat.PARQUET, **fields):
    path = f"{table.location()}/data/{uuid.uuid4()}.{file_format.value.lower()}"
    write(local(path))
    known = {"content": content, "file_path": path, "file_format": file_format, "partition": Record(*partition)}
    return DataFile.from_args(3, file_size_in_bytes=local(path).stat().st_size, **known, **fields)


def _parquet(columns, ids):
    rows = pa.table(columns)
    fields = [field.with_metadata({"PARQUET:field_id": str(id)}) for field, id in zip(rows.schema, ids, strict=True)]
    return lambda path: pq.write_table(rows.cast(pa.schema(fields)), path, row_group_size=2)


def position_deletes(table, places, partition=()):
    """`places` are pairs of a data file and a row's position."""
    paths, positions = zip(*sorted(places), strict=True)
    write = _parquet({"file_path": paths, "pos": positions}, [2147483546, 2147483545])
    return _delete_file(table, partition, DataFileContent.POSITION_DELETES, write, record_count=len(paths))


def equality_deletes(table, columns, partition=()):
    ids = [table.schema().find_field(name).field_id for name in columns]
    fields = {"equality_ids": ids, "record_count": pa.table(columns).num_rows}
    return _delete_file(table, partition, DataFileContent.EQUALITY_DELETES, _parquet(columns, ids), **fields)


def deletion_vector(table, data_file, positions):
    vector = b"\xd1\xd3\x39\x64" + struct.pack("<qi", 1, 0) + BitMap(positions).serialize()
    blob = struct.pack(">i", len(vector)) + vector + struct.pack(">I", zlib.crc32(vector))
    listed = {"type": "deletion-vector-v1", "fields": [], "snapshot-id": -1, "sequence-number": -1, "offset": 4}
    listed |= {"length": len(blob), "properties": {"referenced-data-file": data_file}}
    footer = json.dumps({"blobs": [listed]}).encode()
    content = b"PFA1" + blob + b"PFA1" + footer + struct.pack("<ii", len(footer), 0) + b"PFA1"
    fields = {"referenced_data_file": data_file, "content_offset": 4, "content_size_in_bytes": len(blob)}
    kind, count = DataFileContent.POSITION_DELETES, len(positions)
    return _delete_file(
        table, (), kind, lambda path: path.write_bytes(content), FileFormat.PUFFIN, record_count=count, **fields
    )


def commit_deletes(table, *files, spec=None):
    parent, id = table.current_snapshot(), uuid.uuid4().int >> 66
    sequence, folder = table.metadata.next_sequence_number(), f"{table.location()}/metadata"
    output = table.io.new_output(f"{folder}/{id}-m0.avro")
    with DeleteManifest(spec or table.spec(), table.schema(), output, id, "null") as writer:
        for file in files:
            writer.add_entry(
                ManifestEntry.from_args(3, status=ManifestEntryStatus.ADDED, snapshot_id=id, data_file=file)
            )
    output = table.io.new_output(f"{folder}/snap-{id}.avro")
    with manifest.write_manifest_list(2, output, id, parent.snapshot_id, sequence, "null") as listing:
        listing.add_manifests([writer.to_manifest_file(), *parent.manifests(table.io)])
    snapshot = Snapshot(
        snapshot_id=id,
        parent_snapshot_id=parent.snapshot_id,
        sequence_number=sequence,
        manifest_list=output.location,
        summary=Summary(Operation.DELETE),
        schema_id=table.schema().schema_id,
    )
    updates = (
        AddSnapshotUpdate(snapshot=snapshot),
        SetSnapshotRefUpdate(ref_name="main", type="branch", snapshot_id=id),
    )
    table.catalog.commit_table(table, (), updates)
    table.refresh()
