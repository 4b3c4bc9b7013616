"""A MinIO server on loopback, which every engine finds through the usual variables."""

import os
import secrets
import shutil
import socket
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pyarrow import fs

from benchmarks.processes import Processes

BUCKET = "lake"
START_SECONDS = 60


def url_of(folder: Path) -> str:
    return f"s3://{BUCKET}/{folder.parent.name}/{folder.name}/"


@contextmanager
def server(folders: list[Path], cache: Path) -> Iterator[None]:
    """Serves a copy of each folder at its `url_of`."""
    # `scripts/test` installs it there.
    minio = shutil.which("minio") or shutil.which(cache.parent / "tools" / "bin" / "minio")
    if not minio:
        sys.exit("The S3 jobs need `minio` on the PATH. Install it, or leave them out with --kinds.")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
    user, password = secrets.token_hex(8), secrets.token_hex(16)
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ.update(AWS_ACCESS_KEY_ID=user, AWS_SECRET_ACCESS_KEY=password, AWS_REGION="us-east-1")
    os.environ.update(AWS_ENDPOINT_URL=f"http://{address}", AWS_ALLOW_HTTP="true", AWS_EC2_METADATA_DISABLED="true")
    with tempfile.TemporaryDirectory(prefix="work-", dir=cache) as work:
        processes = Processes(Path(work))
        processes.environment |= {"MINIO_ROOT_USER": user, "MINIO_ROOT_PASSWORD": password}
        processes.environment |= dict.fromkeys(["MINIO_UPDATE", "MINIO_CALLHOME_ENABLE", "MINIO_BROWSER"], "off")
        try:
            with processes.deadline(START_SECONDS):
                started = processes.start([minio, "server", "data", "--address", address, "--certs-dir", "certs"])
                while not makes_bucket():
                    if started.poll() is not None:
                        raise processes.failure(started)
                    time.sleep(0.2)
            for folder in folders:
                fs.copy_files(str(folder), path_of(url_of(folder)), destination_filesystem=client())
            yield
        finally:
            processes.stop()


def makes_bucket() -> bool:
    try:
        client().create_dir(BUCKET)
    except OSError:
        return False
    return True


def take(url: str, folder: Path) -> None:
    """Moves what an engine has written to a local folder."""
    folder.mkdir()
    fs.copy_files(path_of(url), str(folder), source_filesystem=client())
    client().delete_dir(path_of(url))


def path_of(url: str) -> str:
    return url.removeprefix("s3://").rstrip("/")


def client() -> fs.S3FileSystem:
    return fs.S3FileSystem(
        endpoint_override=os.environ["AWS_ENDPOINT_URL"],
        access_key=os.environ["AWS_ACCESS_KEY_ID"],
        secret_key=os.environ["AWS_SECRET_ACCESS_KEY"],
        region=os.environ["AWS_REGION"],
        allow_bucket_creation=True,
    )
