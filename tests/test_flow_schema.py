"""The JSON Schema of Flow files agrees with the reader."""

import copy
import json
import os
import re

import jsonschema
import pytest
import yaml
from harness import ROOT, Headrace

COPY = ROOT / "docs" / "flow.schema.json"
# These cases are wrong on purpose, in what a schema can see.
WRONG = {"bad_stage_class"}


class Exports(yaml.SafeLoader):
    """Reads Python's tags as data, as Headrace does."""


def as_data(loader, tag, node):
    if isinstance(node, yaml.MappingNode):
        attributes = loader.construct_mapping(node, deep=True)
        return attributes.get("__dict__", attributes)
    if isinstance(node, yaml.SequenceNode):
        items = loader.construct_sequence(node, deep=True)
        return items[0] if tag.startswith("object/apply:seeknal") else items
    return node.value


Exports.add_multi_constructor("tag:yaml.org,2002:python/", as_data)


@pytest.fixture(scope="module")
def printed():
    return Headrace(ROOT).run("schema").stdout


@pytest.fixture(scope="module")
def validator(printed):
    schema = json.loads(printed)
    jsonschema.Draft7Validator.check_schema(schema)
    return jsonschema.Draft7Validator(schema)


def test_the_copy_is_current_and_the_example_names_it(printed):
    if os.environ.get("HEADRACE_UPDATE_DOCS"):
        COPY.write_text(printed)
    assert COPY.read_text() == printed, "run with HEADRACE_UPDATE_DOCS=1"
    example = ROOT / "examples" / "customer_spend" / "flow.yaml"
    named = re.match(r"# yaml-language-server: \$schema=(.*)", example.read_text())[1]
    assert (example.parent / named).resolve() == COPY


def test_it_accepts_every_valid_flow(validator):
    paths = [
        path for folder in ("tests/cases/flows", "examples", "benchmarks") for path in ROOT.glob(f"{folder}/**/*.yaml")
    ]
    flows = {path: yaml.load(text, Exports) for path in paths if re.search(r"^input:", text := path.read_text(), re.M)}
    assert len(flows) > 50
    errors = {path: [error.message for error in validator.iter_errors(flow)] for path, flow in flows.items()}
    assert {path.parent.name for path in errors if errors[path]} == WRONG, [each for each in errors.items() if each[1]]


FLOW = {
    "name": "all",
    "input": {"kind": "CSV", "value": "in.csv", "options": {"header": True}},
    "input_date_col": {"dateCol": "day"},
    "common": {"rules": []},
    "tasks": [
        {
            "engine": "spark",
            "stages": [
                {"filter": "n > 0", "sql": None},
                {"add_column": {"name": "m", "expr": "n"}},
                {"className": "a.b.Coalesce", "params": {"inputCols": ["m"], "outputCol": "k"}},
                {"stage_id": "s", "transformer_class": "ColumnRenamed", "params": {"old_name": "k", "new_name": "j"}},
                {
                    "className": "GroupByColumns",
                    "params": {"inputCols": ["j"], "renamedCols": [{"name": "j", "newName": "i"}]},
                    "aggregators": [{"className": "FunctionAggregator", "params": {"inputCol": "n", "outputCol": "t"}}],
                },
            ],
        },
        {
            "engine": "duckdb",
            "stages": [{"type": "transformer", "class_name": "DropCols", "params": {"inputCols": ["t"]}}],
        },
    ],
    "output": {"kind": "parquet", "value": "out", "mode": "overwrite"},
}
NAMING_KEYS = {"kind", "mode", "engine", "className", "class_name", "transformer_class"}


def misspellings(part):
    """Each copy of `part` with one key, kind or class misspelt. Spark's options may have any name."""
    for key, value in enumerate(part) if isinstance(part, list) else part.items():
        if isinstance(part, dict) and value is not None:
            yield {name + "x" * (name == key): each for name, each in part.items()}
        wrong = [value + "x"] if key in NAMING_KEYS else []
        for other in misspellings(value) if isinstance(value, dict | list) and key != "options" else wrong:
            changed = copy.copy(part)
            changed[key] = other
            yield changed


def test_it_rejects_each_misspelling_as_the_reader_does(validator, embedded):
    (embedded.cwd / "in.csv").write_text("n\n1\n")
    validator.validate(FLOW)
    embedded.submit(FLOW)
    wrong = list(misspellings(FLOW))
    assert len(wrong) > 50
    for flow in wrong:
        assert not validator.is_valid(flow), flow
        embedded.submit(flow, status=2)
