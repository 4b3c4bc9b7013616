"""Runs a YAML pipeline whose transforms are `python: module:function`."""

import importlib
import json
import shutil
import sys
from pathlib import Path

from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from .errors import PipelineError
from .logging import PipelineLogger
from .pipeline import Pipeline


def main(program: str) -> None:
    """`program` is in a folder of its own, beside the request."""
    request = json.loads(Path(program).with_name("request.json").read_text(encoding="utf-8"))
    shutil.rmtree(Path(program).parent)
    sys.path.insert(0, request["folder"])
    definition, transforms = request["pipeline"], {}
    spark = SparkSession.builder.appName(definition["name"]).getOrCreate()
    try:
        for step in definition["steps"]:
            if "python" in step["rows"]:
                module, function = step["rows"]["python"].split(":", 1)
                transforms[step["name"]] = getattr(importlib.import_module(module), function)
        only = next(
            (step["name"] for step in definition["steps"] if step["name"].lower() == (request["step"] or "").lower()),
            None,
        )
        Pipeline(spark, definition, transforms, {}, PipelineLogger()).run(request["mode"], None, only)
    except (PipelineError, PySparkException, ImportError, AttributeError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1 if isinstance(error, PipelineError) else 2)
