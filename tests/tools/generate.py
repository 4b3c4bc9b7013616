"""Random typed expressions and queries over small inline tables, from the rules in grammar/.

A rule starts with `== name`, and its other lines hold choices that `; ` separates:

  = ...   values, which make the rule a type with literals and columns
  ! ...   values at the edge of the type or past it, which only some tables have
  ...     forms, in which `<name>` stands for anything that rule makes

In one form, every `<S>` is the same type, and so is every `<K>`, which can be ordered and grouped.
In the rule `generic`, `<T>` is the type that is wanted. Now and then a type is swapped for another, to
try Spark's coercions, except those marked `== name fixed`, whose size must stay small.
"""

import random
import re
from dataclasses import dataclass, field
from pathlib import Path

ROWS = 5
ZONES = ["UTC", "UTC", "America/Los_Angeles", "Asia/Kolkata", "Europe/Berlin"]
HOLE = re.compile(r"<([a-z_]+|[STK])>")


@dataclass
class Rule:
    fixed: bool
    values: list[str] = field(default_factory=list)
    edges: list[str] = field(default_factory=list)
    forms: list[str] = field(default_factory=list)


def read_rules():
    rules = {}
    for path in sorted(Path(__file__).with_name("grammar").glob("*.txt")):
        for line in path.read_text(encoding="utf-8").splitlines():
            if line.startswith("== "):
                rule = rules.setdefault(line.split()[1], Rule(fixed=line.endswith(" fixed")))
            elif line.startswith(("= ", "! ")):
                (rule.values if line[0] == "=" else rule.edges).extend(line[2:].split("; "))
            elif line and not line.startswith("#"):
                rule.forms += line.split("; ")
    return rules


RULES = read_rules()


@dataclass(frozen=True)
class Text:
    sql: str
    columns: frozenset[str]


class Table:
    """Settings and rows, which many expressions share. It has two columns of each type."""

    def __init__(self, seed, harsh=False):
        self.seed, self.harsh = seed, harsh
        rng = random.Random(seed)
        ansi = rng.random() < 0.5
        self.conf = {"spark.sql.ansi.enabled": str(ansi).lower(), "spark.sql.session.timeZone": rng.choice(ZONES)}
        self.edge_share = rng.choice([0, 0, 0.15] if ansi else [0, 0.2, 0.5])
        if harsh:
            self.edge_share = 0.3 if ansi else 0.7

    def value(self, rng, kind):
        rule = RULES[kind]
        return rng.choice(rule.edges if rule.edges and rng.random() < self.edge_share else rule.values)

    def column(self, table, name):
        rng = random.Random(f"{self.seed} {table} {name}")
        values = [self.value(rng, name[:-1]) for _ in range(ROWS)]
        if rng.random() < 0.6:
            values[rng.randrange(ROWS)] = "NULL"
        return values

    def sql(self, columns, name="t"):
        names = sorted(columns)
        rows = zip(map(str, range(ROWS)), *(self.column(name, column) for column in names), strict=True)
        return f"VALUES {', '.join('(' + ', '.join(row) + ')' for row in rows)} AS {name}({', '.join(['id', *names])})"

    def select(self, expressions):
        columns = frozenset().union(*(expression.columns for expression in expressions))
        return f"SELECT id, {', '.join(expression.sql for expression in expressions)} FROM {self.sql(columns)}"

    def expression(self, number):
        rng = random.Random(f"{self.seed} expression {number}")
        maker = Maker(self, rng, swap_share=rng.choice([0, 0.2] if self.harsh else [0, 0.05, 0.25]), form_share=0.6)
        return Text(
            maker.make("expression", rng.choice([1, 2, 2, 2] if self.harsh else [1, 1, 2, 2, 3]), True),
            frozenset(maker.columns),
        )

    def query(self, number):
        maker = Maker(self, random.Random(f"{self.seed} query {number}"), swap_share=0, form_share=0.3)
        text = maker.make("query", 1)
        tables = [f"{name} AS (SELECT * FROM {self.sql(maker.columns, name)})" for name in "tu"]
        return f"WITH {', '.join(tables)} {text}"


class Maker:
    def __init__(self, table, rng, swap_share, form_share):
        self.table, self.rng, self.swap_share, self.form_share = table, rng, swap_share, form_share
        self.columns = set()

    def make(self, kind, depth, is_root=False):
        rng, rule = self.rng, RULES[kind]
        if not rule.values:
            return self.fill(rng.choice(rule.forms), kind, depth, is_root)
        if not (rule.fixed or is_root) and rng.random() < self.swap_share:
            return "NULL" if rng.random() < 0.15 else self.make("any", depth)
        if not rule.fixed and depth > 0 and (is_root or rng.random() < self.form_share):
            forms = rule.forms if rule.forms and rng.random() < 0.88 else RULES["generic"].forms
            return self.fill(rng.choice(forms), kind, depth - 1)
        if rng.random() < 0.25:
            return self.table.value(rng, kind)
        self.columns.add(name := f"{kind}{rng.randint(1, 2)}")
        return name

    def fill(self, form, kind, depth, is_root=False):
        bound = {"T": kind, "S": self.type_among("any"), "K": self.type_among("key")}
        is_alias = HOLE.fullmatch(form) is not None
        return HOLE.sub(lambda hole: self.make(bound.get(hole[1], hole[1]), depth, is_root and is_alias), form)

    def type_among(self, kind):
        while not RULES[kind].values:
            kind = self.rng.choice(RULES[kind].forms)[1:-1]
        return kind
