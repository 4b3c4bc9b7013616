"""Makes every `SparkSession` a session of the launch, whatever master the program names."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
from pathlib import Path
from typing import Any

import grpc
import pyspark
from pyspark.sql.connect import proto
from pyspark.sql.connect.client import core
from pyspark.sql.connect.session import SparkSession

from .context import SparkContext
from .launch import Launch
from .refusals import refusal

VERSION = tuple(map(int, pyspark.__version__.split(".")[:2]))
# They choose a server, which is for the command line to do.
PLACES = ("spark.remote", "spark.api.mode")
# About half a minute. PySpark would try for ten minutes, though a session does not outlive its scheduler.
RETRIES: dict[str, Any] = {"max_retries": 15, "max_backoff": 2000}

OPEN: list[Any] = []

BaseChannelBuilder: Any = getattr(core, "DefaultChannelBuilder", core.ChannelBuilder)


class ChannelBuilder(BaseChannelBuilder):  # type: ignore[misc]
    def __init__(self, launch: Launch) -> None:
        super().__init__("sc://headrace")
        self._launch = launch

    def metadata(self) -> list[tuple[str, str]]:
        return [("authorization", f"Bearer {self._launch.token}")]

    def toChannel(self) -> Any:
        sizes = [(f"grpc.max_{way}_message_length", -1) for way in ("send", "receive")]
        options = [*sizes, ("grpc.enable_http_proxy", 0)]
        if self._launch.authority is None:
            return grpc.insecure_channel(self._launch.address, options)
        credentials = grpc.ssl_channel_credentials(Path(self._launch.authority).read_bytes())
        return grpc.secure_channel(self._launch.address, credentials, options)


def defaults(launch: Launch) -> dict[str, str]:
    """The launch's settings, over those that make functions behave as they did on this client's Spark."""
    settings = {
        "headrace.workingDir": launch.working_dir or os.getcwd(),
        "spark.sql.execution.pythonUDF.arrow.enabled": str(VERSION >= (4, 2)).lower(),
        "spark.sql.execution.pandas.convertToArrowArraySafely": str(VERSION >= (4, 1)).lower(),
        **launch.settings,
    }
    folders = [launch.program_folder or sys.path[0], settings.get("headrace.python.path")]
    if launch.is_embedded:
        # As in Spark's local mode, workers get the variables that the program has set so far.
        changed = {name: value for name, value in os.environ.items() if launch.variables.get(name) != value}
        own = {f"spark.executorEnv.{name}": value for name, value in changed.items() if "SPARK" not in name}
        settings = {"spark.pyspark.python": sys.executable, **own, **settings}
        folders += [folder for folder in sys.path if folder != launch.folder and launch.program_folder is None]
    settings["headrace.python.path"] = os.pathsep.join(os.path.abspath(folder) for folder in folders if folder)
    return settings


def configure(session: Any, launch: Launch, settings: dict[str, Any]) -> None:
    """Unlike PySpark's builder, it fails on a setting that is refused."""
    named = {**settings, "spark.master": launch.master, **({"spark.app.name": launch.name} if launch.name else {})}
    pairs = [proto.KeyValue(key=k, value=v) for k, v in named.items() if k not in PLACES and v is not None]
    session.client.config(proto.ConfigRequest.Operation(set=proto.ConfigRequest.Set(pairs=pairs)))


def interrupt_all() -> None:
    for session in list(OPEN):
        with contextlib.suppress(Exception):
            session.interruptAll()


def stop_all() -> None:
    for session in list(OPEN):
        session.stop()


def install(launch: Launch) -> None:
    Session: Any = SparkSession
    connect, set_option, stop = Session.__init__, Session.Builder.config, Session.stop

    def initialise(self: Any, context: Any = None, *_: Any, **options: Any) -> None:
        if isinstance(context, SparkContext):
            vars(self).update(vars(context.session), release_session_on_close=False, _owner=context.session)
            return
        connect(self, ChannelBuilder(launch))
        if VERSION < (4, 0):
            self.client._retry_policy.update(RETRIES)
        else:
            self.client.set_retry_policies([core.DefaultPolicy(**RETRIES)])  # type: ignore[attr-defined]
        self._headrace_settings = {**defaults(launch), **options.get("settings", {})}
        configure(self, launch, self._headrace_settings)
        if launch.files:
            self.addArtifacts(*launch.files, pyfile=True)
        self._headrace_context = SparkContext.of(self, launch)
        OPEN.append(self)

    def config(self: Any, key: Any = None, value: Any = None, conf: Any = None, *, map: Any = None) -> Any:
        return set_option(self, key, value, map=map if conf is None else dict(conf.getAll()))

    def create(self: Any) -> Any:
        session = Session(settings=self._options)
        Session._set_default_and_active_session(session)
        return session

    def get_or_create(self: Any) -> Any:
        with Session._lock:
            for session in (Session.getActiveSession(), Session._default_session):
                if session is not None and not session.is_stopped:
                    configure(session, launch, self._options)
                    return session
            Session._default_session = Session._active_session.session = None
            return create(self)

    def close(self: Any) -> None:
        session = vars(self).get("_owner", self)
        if session in OPEN:
            OPEN.remove(session)
            with contextlib.suppress(Exception):
                give_up_at_once(session.client)
                session.interruptAll()
            stop(session)

    def missing(self: Any, name: str) -> Any:
        if name == "_jsc":
            return self.sparkContext._jsc
        if name.startswith("_j"):
            raise refusal("spark", name)
        return object.__getattribute__(self, name)

    Session.__init__, Session.__getattr__, Session.stop = initialise, missing, close
    # PySpark's would close the connection that `SparkSession(sc)` shares.
    Session.__del__ = lambda self: None
    Session.newSession = lambda self: Session(settings=self._headrace_settings)
    Session.sparkContext = Session._sc = property(lambda self: self._headrace_context)
    Session.Builder.config, Session.Builder.create, Session.Builder.getOrCreate = config, create, get_or_create
    Session.Builder.enableHiveSupport = lambda self: self
    atexit.register(stop_all)


def give_up_at_once(client: Any) -> None:
    """For last words to a server that may have gone."""
    if VERSION < (4, 0):
        client._retry_policy.update(max_retries=1)
    else:
        client.set_retry_policies([])
