"""A real PostgreSQL server, with TLS and passwords, and a new database for each test."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import psycopg2
import pytest
from harness import BINARY, wait_until
from services import free_port

# Every way of quoting it has something to escape.
PASSWORD = "hush'\"\\$x @/;é-hush"
ACCESS = """
host all admin 127.0.0.0/8 trust
hostssl all sealed 127.0.0.0/8 scram-sha-256
hostnossl all open 127.0.0.0/8 scram-sha-256
host all etl 127.0.0.0/8 scram-sha-256
"""
_numbers = count()


def server_program(name):
    found = shutil.which(name) or max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), default=None)
    return found or pytest.fail("These tests need PostgreSQL's server.")


@dataclass
class Database:
    port: int
    name: str
    folder: Path

    def connect(self, user="etl"):
        keys = {"host": "127.0.0.1", "port": self.port, "dbname": self.name, "options": "-c TimeZone=UTC"}
        return psycopg2.connect(user=user, password=PASSWORD, **keys)

    def run(self, sql, *values, user="etl"):
        """The last statement's rows, if it has any."""
        connection = self.connect(user)
        try:
            connection.autocommit = True
            cursor = connection.cursor()
            cursor.execute(sql, values or None)
            return cursor.description and cursor.fetchall()
        finally:
            connection.close()

    def sessions(self, condition="true"):
        """How many of Headrace's there are."""
        own = "datname = current_database() AND application_name = 'headrace'"
        return self.run(f"SELECT count(*) FROM pg_stat_activity WHERE {own} AND {condition}")[0][0]

    @contextmanager
    def holding(self, sql):
        """A transaction that has run `sql`, and commits at the end."""
        connection = self.connect()
        try:
            connection.cursor().execute(sql)
            yield
            connection.commit()
        finally:
            connection.close()

    @property
    def url(self):
        return f"jdbc:postgresql://127.0.0.1:{self.port}/{self.name}"

    def options(self, **more):
        return {"url": self.url, "user": "etl", "password": PASSWORD} | more

    def using(self, **more):
        """The end of a `CREATE` statement."""
        escaped = {
            name: str(value).replace("\\", "\\\\").replace("'", "\\'") for name, value in self.options(**more).items()
        }
        return "USING jdbc OPTIONS (" + ", ".join(f"{name} '{value}'" for name, value in escaped.items()) + ")"

    def view(self, name="t", **more):
        return f"CREATE TEMPORARY VIEW {name} {self.using(**({} if 'query' in more else {'dbtable': name}) | more)};"

    def profile(self, **more):
        """Its password is the variable `PG_PASSWORD`."""
        keys = {"type": "postgresql", "host": "127.0.0.1", "port": f"${{PG_PORT:{self.port}}}", "database": self.name}
        keys |= {"user": "etl", "password": "${PG_PASSWORD}"} | more
        return json.dumps({"connections": {"pg": keys}, "source_defaults": {"postgresql": {"connection": "pg"}}})


@pytest.fixture(scope="session")
def postgres_server():
    # It refuses to run as root, and its user cannot enter pytest's folders.
    owner = "postgres" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="headrace-postgres-") as name:
        folder, port = Path(name), free_port()
        subprocess.run([BINARY, "certs", folder / "tls", "--host", "localhost"], check=True, capture_output=True)
        (folder / "access").write_text(ACCESS)
        for path in [folder, *folder.rglob("*")] if owner else []:
            shutil.chown(path, owner)
        command = [server_program("initdb"), "-D", "data", "-U", "admin", "-E", "UTF8", "--locale=C", "--no-sync"]
        subprocess.run(command, cwd=folder, user=owner, check=True, capture_output=True)
        settings = {"port": port, "listen_addresses": "127.0.0.1", "unix_socket_directories": "", "fsync": "off"}
        settings |= {"hba_file": folder / "access", "ssl": "on", "timezone": "America/Lima"}
        settings |= {"ssl_cert_file": folder / "tls/tls.crt", "ssl_key_file": folder / "tls/tls.key"}
        with open(folder / "data/postgresql.conf", "a") as file:
            file.writelines(f"{key} = '{value}'\n" for key, value in settings.items())
        with open(folder / "log", "wb") as log:
            process = subprocess.Popen([server_program("postgres"), "-D", "data"], cwd=folder, user=owner, stderr=log)
        try:
            wait_until(lambda: process.poll() is not None or "ready to accept" in (folder / "log").read_text())
            assert process.poll() is None, (folder / "log").read_text()
            server = Database(port, "postgres", folder)
            for role in "etl", "sealed", "open":
                server.run(f"CREATE ROLE {role} LOGIN PASSWORD %s", PASSWORD, user="admin")
            yield server
        finally:
            process.send_signal(signal.SIGQUIT)
            process.wait()


@pytest.fixture
def postgres(postgres_server):
    database = Database(postgres_server.port, f"test{next(_numbers)}", postgres_server.folder)
    postgres_server.run(f"CREATE DATABASE {database.name} OWNER etl", user="admin")
    yield database
    postgres_server.run(f"DROP DATABASE {database.name} WITH (FORCE)", user="admin")
