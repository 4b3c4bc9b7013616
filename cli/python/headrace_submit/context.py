"""The part of `SparkContext` that DataFrame programs use."""

from __future__ import annotations

import getpass
import time
import types
from typing import Any

from pyspark import SparkConf
from pyspark.sql.connect.session import SparkSession

from .launch import Launch
from .refusals import refusal


class NoJvm:
    """PySpark's own code asks the class, and must hear that there is none. A program asks an instance."""

    def __get__(self, instance: object, owner: type) -> None:
        if instance is not None:
            raise refusal("sparkContext", "_jvm")


class SparkContext:
    _active_spark_context = None
    _jvm = _gateway = NoJvm()

    session: Any
    _launch: Launch
    _properties: dict[str, str | None]
    startTime: int

    def __init__(self, master: str | None = None, appName: str | None = None, *_: Any, **options: Any) -> None:
        builder: Any = SparkSession.builder
        builder.config(conf=options.get("conf") or SparkConf())
        vars(self).update(vars((builder.appName(appName) if appName else builder).getOrCreate().sparkContext))
        for file in options.get("pyFiles") or []:
            self.addPyFile(file)

    @classmethod
    def of(cls, session: Any, launch: Launch) -> SparkContext:
        context = cls.__new__(cls)
        context.session, context._launch, context._properties = session, launch, {}
        context.startTime = int(time.time() * 1000)
        return context

    @classmethod
    def getOrCreate(cls, conf: SparkConf | None = None) -> SparkContext:
        return cls(conf=conf)

    @property
    def appName(self) -> str:
        return str(self.session.conf.get("spark.app.name"))

    @property
    def applicationId(self) -> str:
        return str(self.session._session_id)

    @property
    def master(self) -> str:
        return self._launch.master

    @property
    def version(self) -> str:
        return str(self.session.version)

    @property
    def defaultParallelism(self) -> int:
        return self._launch.cores

    @property
    def defaultMinPartitions(self) -> int:
        return min(self._launch.cores, 2)

    @property
    def uiWebUrl(self) -> None:
        return None

    @property
    def _conf(self) -> SparkConf:
        return self.getConf()

    @property
    def _jsc(self) -> JavaContext:
        return JavaContext(self.session)

    def getConf(self) -> SparkConf:
        rows = self.session.sql("SET").collect()
        return SparkConf().setAll([(row[0], row[1]) for row in rows]).setMaster(self.master).setAppName(self.appName)

    def sparkUser(self) -> str:
        return getpass.getuser()

    def broadcast(self, value: Any) -> Broadcast:
        return Broadcast(value=value)

    def addPyFile(self, path: str) -> None:
        self.session.addArtifacts(path, pyfile=True)
        self._launch.make_importable(path)

    def setLocalProperty(self, key: str, value: str | None) -> None:
        self._properties[key] = value

    def getLocalProperty(self, key: str) -> str | None:
        return self._properties.get(key)

    def setJobGroup(self, groupId: str, description: str, interruptOnCancel: bool = False) -> None:
        self.clearJobGroup()
        self.setLocalProperty("spark.jobGroup.id", groupId)
        self.session.addTag(group_tag(groupId))

    def clearJobGroup(self) -> None:
        for tag in [tag for tag in self.session.getTags() if tag.startswith(group_tag(""))]:
            self.session.removeTag(tag)

    def cancelJobGroup(self, groupId: str) -> None:
        self.session.interruptTag(group_tag(groupId))

    def cancelAllJobs(self) -> None:
        self.session.interruptAll()

    def setLogLevel(self, logLevel: str) -> None:
        """Headrace logs nothing to a program's output."""

    def setJobDescription(self, value: str | None) -> None:
        self.setLocalProperty("spark.job.description", value)

    def setCheckpointDir(self, dirName: str) -> None:
        """Headrace keeps checkpoints itself."""
        self.setLocalProperty("spark.checkpoint.dir", dirName)

    def getCheckpointDir(self) -> str | None:
        return self.getLocalProperty("spark.checkpoint.dir")

    def stop(self) -> None:
        self.session.stop()

    def __enter__(self) -> SparkContext:
        return self

    def __exit__(self, *_: Any) -> None:
        self.stop()

    def __reduce__(self) -> Any:
        raise TypeError("A function that runs on the workers cannot use the SparkContext or the SparkSession.")

    def __getattr__(self, name: str) -> Any:
        raise refusal("sparkContext", name)


def group_tag(group: str) -> str:
    """A tag cannot hold a comma."""
    return "group-" + group.encode().hex()


class Broadcast(types.SimpleNamespace):
    """Its value travels inside each function that uses it."""

    def __reduce__(self) -> Any:
        return types.SimpleNamespace, (), vars(self)

    def unpersist(self, blocking: bool = False) -> None:
        """No copy outlives a query."""

    destroy = unpersist


class JavaContext:
    """`sc._jsc`, for its one common use: `hadoopConfiguration().set(...)`."""

    def __init__(self, session: Any) -> None:
        self._session = session

    def hadoopConfiguration(self) -> Any:
        conf = self._session.conf
        return types.SimpleNamespace(
            set=lambda key, value: conf.set(f"spark.hadoop.{key}", value),
            get=lambda key, default=None: conf.get(f"spark.hadoop.{key}", default),
        )

    def __getattr__(self, name: str) -> Any:
        raise refusal("sparkContext", name if name.startswith("__") else f"_jsc.{name}")


class SQLContext:
    """Also `HiveContext`. Nearly all of its methods are the session's."""

    def __init__(self, sparkContext: SparkContext, sparkSession: Any = None) -> None:
        self.sparkSession = sparkSession or sparkContext.session
        self.setConf, self.getConf = self.sparkSession.conf.set, self.sparkSession.conf.get

    @classmethod
    def getOrCreate(cls, sc: SparkContext) -> SQLContext:
        return cls(sc)

    def registerDataFrameAsTable(self, df: Any, tableName: str) -> None:
        df.createOrReplaceTempView(tableName)

    def dropTempTable(self, tableName: str) -> None:
        self.sparkSession.catalog.dropTempView(tableName)

    def tableNames(self, dbName: str | None = None) -> list[str]:
        return [table.name for table in self.sparkSession.catalog.listTables(dbName)]

    def __getattr__(self, name: str) -> Any:
        is_catalogs = name in ("cacheTable", "uncacheTable", "clearCache", "refreshTable", "registerFunction")
        return getattr(self.sparkSession.catalog if is_catalogs else self.sparkSession, name)
