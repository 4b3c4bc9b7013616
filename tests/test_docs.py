"""The README and the manual: their examples run, and their links lead somewhere.

A page's blocks run in order, as a reader would paste them. A block whose first line is a comment with a file's name is
saved as that file. One that follows `<!-- not run: REASON -->` only has its options checked.
"""

import json
import os
import re
import shlex
from dataclasses import dataclass

import pytest
import yaml
from harness import BINARY, ROOT
from services import free_port, program
from shell import Shell

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^(<!-- not run: [^\n]+ -->\n+)?```(\w*)\n(.*?)^```$", re.M | re.S)
# These build, test or measure Headrace, which takes far longer than a test may.
DEVELOPING = re.compile(r"^(\w+=\S+ )*(python3? (-m benchmarks|tests/)|pytest |cargo |scripts/test)", re.M)
ON_A_CLUSTER = {"http-api.md", "pyspark.md"}
ORDERS = {
    "kind": "csv",
    "value": "examples/customer_spend/data/orders.csv",
    "options": {"header": True, "inferSchema": True},
}


@dataclass
class Block:
    is_run: bool
    language: str
    text: str


def blocks(page):
    return [Block(not mark, language, text) for mark, language, text in BLOCK.findall(page.read_text())]


class Reader:
    """Follows one page. Free ports stand in for the usual ones, which a real cluster may have."""

    def __init__(self, shell):
        self.shell, self.folder, self.python = shell, shell.root, ""
        self.ports = {usual: str(free_port()) for usual in ("7177", "7178", "4040", "4041", "15002", "2379", "2380")}
        binary = shlex.quote(os.path.abspath(BINARY))
        defaults = self.moved("--port 7177 --http-port 4040 --connect-port 15002")
        shell.install("headrace", f'[ "$1" = scheduler ] && set -- "$1" {defaults} "${{@:2}}"\nexec {binary} "$@"')

    def moved(self, text):
        return re.sub(rf"\b({'|'.join(self.ports)})\b", lambda found: self.ports[found[0]], text)

    def sh(self, text):
        # `scripts/headrace` is the binary after a build.
        script = self.moved(text).replace("scripts/headrace", "headrace")
        *printed, self.folder = self.shell.output(f"cd {shlex.quote(str(self.folder))}\n{script}\npwd").splitlines()
        return printed

    def save(self, name, text):
        (self.shell.root / self.folder / name).write_text(self.moved(text))

    def follow(self, block):
        if named := re.match(r"(#|--) (\w+\.(yaml|py|sql))\n", block.text):
            self.save(named[2], block.text)
        elif not block.is_run:
            self.check_options(block.text)
        elif block.language == "sh" and DEVELOPING.search(block.text):
            check_paths(block.text)
        elif block.language == "sh":
            self.sh(block.text)
        elif block.language == "console":
            for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block.text, re.M):
                assert self.sh(f"{command} || [ $? = 1 ]") == shown.splitlines()
        elif block.language == "sql":
            self.save("example.sql", block.text)
            self.sh("headrace submit example.sql")
        elif block.language == "python" and "seeknal.pipeline" in block.text:
            self.save("seeknal/pipelines/example.py", block.text)
            self.sh("headrace apply")
        elif block.language == "python":
            self.python += block.text
        elif block.language == "yaml":
            self.yaml(yaml.safe_load(block.text))
        else:
            assert block.language in ("", "text", "json"), f"no way to run {block.language}"

    def yaml(self, part):
        """A part of a Flow runs inside a whole one. A part of any other file only has to parse."""
        if isinstance(part, list):
            part = {"tasks": [{"stages": part}]}
        if "bronze" not in part:
            if not part.keys() & {"input", "tasks", "output", "common"}:
                return
            part = {"name": "example", "input": ORDERS} | part
        self.save("example.json", json.dumps(part))
        self.sh("headrace submit example.json")

    def finish(self):
        """A page's Python is one program."""
        if self.python:
            self.save("example.py", self.python)
            self.sh(f"PYTHONPATH={shlex.quote(str(ROOT / 'python'))} python example.py")

    def check_options(self, text):
        for command, rest in re.findall(r"^headrace (\S+)(.*)", text.replace("\\\n", ""), re.M):
            known = self.shell.output(f"headrace {command} --help").split()
            assert [flag for flag in re.findall(r" (--[\w-]+)", rest) if flag not in known] == []


def check_paths(text):
    for module in re.findall(r"-m (benchmarks[\w.]*)", text):
        path = ROOT / module.replace(".", "/")
        assert path.with_suffix(".py").exists() or (path / "__main__.py").exists(), module
    for path in re.findall(r"\b(?:tests|scripts)/[\w/.-]+", text):
        assert (ROOT / path).exists(), path


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    with Shell(tmp_path) as shell:
        reader = Reader(shell)
        if page.name in ON_A_CLUSTER:
            reader.follow(blocks(ROOT / "docs" / "cluster.md")[0])
        if page.name == "availability.md":
            clients, peers = "http://127.0.0.1:2379", "http://127.0.0.1:2380"
            reader.sh(
                f"{program('etcd')} --listen-client-urls {clients} --advertise-client-urls {clients} "
                f"--listen-peer-urls {peers} --initial-advertise-peer-urls {peers} --initial-cluster default={peers} &"
            )
        for block in blocks(page):
            reader.follow(block)
        reader.finish()


def test_the_binary_carries_the_pipeline_builder(tmp_path):
    with Shell(tmp_path) as shell:
        assert "|amount|" in shell.output("cd examples/medallion; headrace submit job.py")


def prose(page):
    return BLOCK.sub("", page.read_text())


def links(page):
    text = re.sub(r"``.*?``|`[^`\n]*`", "", prose(page))
    found = re.findall(r"\]\(([^)\s]+)\)", text) + re.findall(r'(?:src|srcset)="([^"]+)"', text)
    return [link for link in found if "://" not in link]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    def leads_somewhere(page, link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    pages = [*PAGES, ROOT / "CHANGELOG.md"]
    assert [(page.name, link) for page in pages for link in links(page) if not leads_somewhere(page, link)] == []


def test_the_readme_lists_every_page():
    assert {f"docs/{page.name}" for page in PAGES[1:]} - set(links(PAGES[0])) == set()


def test_files_that_the_prose_names_exist():
    named = re.compile(r"`((?:tests|scripts|benchmarks|examples|k8s)/[\w/.-]+)`")
    assert [path for page in PAGES for path in named.findall(prose(page)) if not (ROOT / path).exists()] == []
