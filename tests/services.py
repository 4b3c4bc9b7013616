"""Fixtures for real services on loopback: MinIO, a Hive Metastore, and Spark as a client of that metastore."""

import logging
import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pyarrow.fs
import pytest
from harness import environment, wait_until

ACCESS_KEY, SECRET_KEY = "testkey", "testsecret"
QUICK_JVM = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Duser.timezone=UTC"]

# Hive's own main class listens on every interface.
METASTORE_LAUNCHER = """
import java.net.InetSocketAddress;
import org.apache.hadoop.hive.conf.HiveConf;
import org.apache.hadoop.hive.metastore.HiveMetaStore;
import org.apache.hadoop.hive.metastore.TSetIpAddressProcessor;
import org.apache.thrift.server.TThreadPoolServer;
import org.apache.thrift.transport.TServerSocket;

public class Launcher {
    public static void main(String[] args) throws Exception {
        var conf = new HiveConf(HiveMetaStore.HMSHandler.class);
        var handler = HiveMetaStore.newRetryingHMSHandler(new HiveMetaStore.HMSHandler("tests", conf, false), conf);
        org.apache.hadoop.hive.metastore.txn.TxnDbUtil.prepDb(conf);
        var socket = new TServerSocket(new InetSocketAddress("127.0.0.1", Integer.parseInt(args[0])));
        var options = new TThreadPoolServer.Args(socket).processor(new TSetIpAddressProcessor<>(handler));
        new TThreadPoolServer(options).serve();
    }
}
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def program(name):
    return shutil.which(name) or pytest.fail(f"These tests need `{name}` on the PATH.")


@contextmanager
def server(command, port, folder, **variables):
    """Run `command` in `folder`, and wait for it to listen on `port`."""
    log = folder / "server.log"
    with log.open("wb") as output:
        process = subprocess.Popen(command, cwd=folder, env=environment(**variables), stdout=output, stderr=output)

    def listens():
        assert process.poll() is None, log.read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_until(listens, seconds=240)
        yield
    finally:
        process.kill()
        process.wait()


@dataclass
class S3:
    """A server with one bucket, `lake`."""

    endpoint: str

    @property
    def conf(self):
        """Spark's settings."""
        values = {"endpoint": self.endpoint, "access.key": ACCESS_KEY, "secret.key": SECRET_KEY}
        return {f"spark.hadoop.fs.s3a.{name}": value for name, value in values.items()}

    @property
    def variables(self):
        """The usual variables, which are also delta-rs's `storage_options`."""
        keys = {"AWS_ACCESS_KEY_ID": ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": SECRET_KEY}
        return keys | {"AWS_ENDPOINT_URL": self.endpoint, "AWS_REGION": "us-east-1", "AWS_ALLOW_HTTP": "true"}

    @property
    def filesystem(self):
        os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
        keys = {"access_key": ACCESS_KEY, "secret_key": SECRET_KEY, "region": "us-east-1"}
        return pyarrow.fs.S3FileSystem(endpoint_override=self.endpoint, allow_bucket_creation=True, **keys)


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("minio"), free_port()
    command = [program("minio"), "server", "data", "--address", f"127.0.0.1:{port}", "--certs-dir", "certs"]
    keys = {"MINIO_ROOT_USER": ACCESS_KEY, "MINIO_ROOT_PASSWORD": SECRET_KEY}
    with server(command, port, folder, MINIO_UPDATE="off", MINIO_CALLHOME_ENABLE="off", MINIO_BROWSER="off", **keys):
        store = S3(f"http://127.0.0.1:{port}")

        def has_bucket():
            try:
                store.filesystem.create_dir("lake")
            except OSError:
                time.sleep(0.2)
                return False
            return True

        wait_until(has_bucket)
        yield store


@dataclass
class Metastore:
    uri: str
    warehouse: Path

    @property
    def conf(self):
        return {"spark.hadoop.hive.metastore.uris": self.uri, "spark.sql.warehouse.dir": str(self.warehouse)}


@pytest.fixture(scope="session")
def metastore(tmp_path_factory):
    """Hive 2.3 on Derby, from the jars that come with PySpark."""
    import pyspark

    folder, port = tmp_path_factory.mktemp("metastore"), free_port()
    (folder / "Launcher.java").write_text(METASTORE_LAUNCHER)
    properties = {
        "hive.metastore.warehouse.dir": f"file://{folder}/warehouse",
        "hive.metastore.schema.verification": "false",
        "javax.jdo.option.ConnectionURL": "jdbc:derby:memory:metastore;create=true",
        "datanucleus.connectionPoolingType": "HikariCP",
        "datanucleus.schema.autoCreateAll": "true",
    }
    flags = [f"-D{name}={value}" for name, value in properties.items()]
    jars = f"{pyspark.__path__[0]}/jars/*"
    with server(
        [program("java"), "-Xmx512m", *QUICK_JVM, "-cp", jars, *flags, "Launcher.java", str(port)], port, folder
    ):
        yield Metastore(f"thrift://127.0.0.1:{port}", folder / "warehouse")


@pytest.fixture(scope="session")
def spark(metastore, tmp_path_factory):
    """Real Spark on one core, in UTC, whose catalog is `metastore`."""
    from pyspark.sql import SparkSession

    logging.getLogger("SQLQueryContextLogger").disabled = True
    scratch = tmp_path_factory.mktemp("spark")
    conf = metastore.conf | {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.extraJavaOptions": " ".join([*QUICK_JVM, f"-Dderby.system.home={scratch}"]),
        "spark.hadoop.hive.exec.dynamic.partition.mode": "nonstrict",
        "spark.hadoop.hive.exec.scratchdir": str(scratch / "hive"),
        "spark.sql.codegen.wholeStage": "false",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.shuffle.partitions": "1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    session = SparkSession.builder.master("local[1]").config(map=conf).enableHiveSupport().getOrCreate()
    session.sparkContext.setLogLevel("OFF")
    yield session
    session.stop()
