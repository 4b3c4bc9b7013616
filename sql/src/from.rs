//! `FROM`: tables, joins, samples and lateral views.

use headrace_plan::relation::{Join, JoinCriteria, JoinKind, Options, Source, TableName};
use headrace_plan::shorthand::{Steps, sort_key};
use headrace_plan::{Expr, Literal, Relation, Result};
use sqlparser::tokenizer::Token;

use crate::duckdb_tables::{file_table, table_function};
use crate::parser::Parser;

const JOINS: [(&str, JoinKind); 13] = [
    ("JOIN", JoinKind::Inner),
    ("INNER JOIN", JoinKind::Inner),
    ("CROSS JOIN", JoinKind::Cross),
    ("LEFT JOIN", JoinKind::Left),
    ("LEFT OUTER JOIN", JoinKind::Left),
    ("RIGHT JOIN", JoinKind::Right),
    ("RIGHT OUTER JOIN", JoinKind::Right),
    ("FULL JOIN", JoinKind::Full),
    ("FULL OUTER JOIN", JoinKind::Full),
    ("SEMI JOIN", JoinKind::Semi),
    ("LEFT SEMI JOIN", JoinKind::Semi),
    ("ANTI JOIN", JoinKind::Anti),
    ("LEFT ANTI JOIN", JoinKind::Anti),
];

/// Words that are never a table's alias without `AS`, beside those that start a clause.
const NOT_ALIASES: [&str; 16] = [
    "JOIN",
    "INNER",
    "CROSS",
    "LEFT",
    "RIGHT",
    "FULL",
    "SEMI",
    "ANTI",
    "NATURAL",
    "ON",
    "USING",
    "PIVOT",
    "UNPIVOT",
    "TABLESAMPLE",
    "SET",
    "WHEN",
];

impl Parser<'_> {
    /// What follows `FROM`.
    pub fn relations(&mut self) -> Result<Relation> {
        let mut left = self.table_reference()?;
        left = self.joins(left)?;
        while self.eat_token(&Token::Comma)
            && !(self.is_duckdb() && (self.ends_item(0) || self.is_clause(0) && !self.at("LATERAL")))
        {
            let (right, lateral) = self.joined_table()?;
            // In Spark, `a, b JOIN c` is `(a, b) JOIN c`; in DuckDB that matters only if `b` is lateral.
            let right = if self.is_spark() || lateral { right } else { self.joins(right)? };
            left = Relation::Join(Box::new(Join {
                left,
                right,
                kind: JoinKind::Inner,
                criteria: JoinCriteria::None,
                lateral,
            }));
            self.chain()?;
            left = self.joins(left)?;
        }
        Ok(left)
    }

    /// The joins, pivots and lateral views that follow `left`.
    fn joins(&mut self, mut left: Relation) -> Result<Relation> {
        loop {
            left = if self.at_join() {
                self.join(left)?
            } else if self.at_pivot() {
                self.pivot_clause(left)?
            } else if self.at("LATERAL VIEW") {
                self.lateral_views(left)?
            } else {
                return Ok(left);
            };
            self.chain()?;
        }
    }

    pub fn at_join(&self) -> bool {
        self.is_any(0, &NOT_ALIASES[..9]) || self.is_duckdb() && self.is_any(0, &["ASOF", "POSITIONAL"])
    }

    pub fn join(&mut self, left: Relation) -> Result<Relation> {
        self.refuse_any(&["POSITIONAL JOIN"])?;
        let natural = self.eat("NATURAL");
        let as_of = self.eat("ASOF");
        let Some(&(_, kind)) = JOINS.iter().find(|(phrase, _)| self.eat(phrase)) else {
            return self.expected("a kind of join, such as LEFT JOIN");
        };
        let (right, lateral) = self.joined_table()?;
        let mut criteria = if natural {
            JoinCriteria::Natural
        } else if self.eat("ON") {
            JoinCriteria::On(self.expr()?)
        } else if self.at("USING (") {
            self.skip(1);
            JoinCriteria::Using(self.optional_names()?)
        } else if self.is_duckdb() && kind != JoinKind::Cross {
            return self.expected("ON or USING");
        } else {
            JoinCriteria::None
        };
        if natural && kind == JoinKind::Cross {
            return self.invalid("INCOMPATIBLE_JOIN_TYPES", "A join cannot be both NATURAL and CROSS.");
        }
        if as_of {
            criteria = JoinCriteria::AsOf(Box::new(criteria));
        }
        Ok(Relation::Join(Box::new(Join { left, right, kind, criteria, lateral })))
    }

    /// The right side of a join, and whether it is lateral. DuckDB's generators are so without the word.
    fn joined_table(&mut self) -> Result<(Relation, bool)> {
        let is_generator = self.is_any(0, &["UNNEST", "RANGE", "GENERATE_SERIES"]) && self.is_open(1);
        let uses_names = is_generator && (2..self.past(1)).any(|ahead| self.is_name(ahead));
        let lateral = self.eat("LATERAL") || self.is_duckdb() && uses_names;
        Ok((self.table_reference()?, lateral))
    }

    /// One table, subquery or parenthesized join, with its sample and alias.
    pub fn table_reference(&mut self) -> Result<Relation> {
        self.nested(|parser| {
            if parser.is_duckdb() && parser.is_name(0) && *parser.peek(1) == Token::Colon {
                let name = parser.name()?;
                parser.skip(1);
                return Ok(parser.table_primary()?.alias(name));
            }
            let is_subquery = parser.at_subquery();
            let relation = parser.table_primary()?;
            let mut relation = parser.sampled(relation)?;
            if is_subquery && !parser.at_table_alias() {
                // The tables inside it keep their names to themselves.
                relation = relation.alias(if parser.is_spark() {
                    "__auto_generated_subquery_name"
                } else {
                    "unnamed_subquery"
                });
            }
            let relation = parser.aliased(relation)?;
            parser.sampled(relation)
        })
    }

    fn table_primary(&mut self) -> Result<Relation> {
        if self.at_subquery() {
            return self.parenthesized(Self::query);
        }
        if self.is_open(0) {
            return self.parenthesized(Self::relations);
        }
        if self.at("VALUES") && self.is_query(0) && !self.is_clause(1) {
            return self.values();
        }
        let position = self.position();
        if self.is_duckdb() && self.is_string(0) {
            return file_table(&self.string()?).map_err(|error| error.at(position));
        }
        if self.is_spark() && self.is_name(1) && self.at("STREAM") {
            return self.refuse("streaming reads");
        }
        if self.is_string(0) || (self.is_spark() && *self.peek(1) == Token::Period && self.is_string(2)) {
            return self.expected("a table. Name a file with backticks, as in csv.`orders.csv`");
        }
        if !self.is_name(0) {
            return self.expected("a table");
        }
        let name = self.table_name()?;
        if !self.is_open(0) {
            return self.table(name);
        }
        let call = self.plain_call(&name.0.join("."), position, None)?;
        self.refuse_any(&["WITH ORDINALITY"])?;
        if self.is_spark() {
            Ok(Relation::TableFunction(Box::new(call)))
        } else {
            table_function(call).map_err(|error| error.at(position))
        }
    }

    /// What may follow a table's name: a version, then options.
    fn table(&mut self, name: TableName) -> Result<Relation> {
        if let ([path], true) = (name.0.as_slice(), self.is_duckdb())
            && let Ok(files) = file_table(path)
        {
            return Ok(files);
        }
        let mut options = Options::default();
        if self
            .eat_any(&["VERSION AS OF", "FOR VERSION AS OF", "SYSTEM_VERSION AS OF", "FOR SYSTEM_VERSION AS OF"])
            .is_some()
        {
            options.set(
                "versionAsOf",
                if self.is_string(0) { self.string()? } else { self.number::<u64>("a version")?.to_string() },
            );
        } else if self
            .eat_any(&["TIMESTAMP AS OF", "FOR TIMESTAMP AS OF", "SYSTEM_TIME AS OF", "FOR SYSTEM_TIME AS OF"])
            .is_some()
        {
            let mut moment = self.value_expr()?;
            if let Expr::Cast { expr, to, is_try: false } = &moment
                && to.is_timestamp()
            {
                moment = (**expr).clone();
            }
            let Expr::Literal(Literal::String(text) | Literal::Typed { text, .. }) = moment else {
                return self.refuse("`TIMESTAMP AS OF` with anything but a literal");
            };
            options.set("timestampAsOf", text);
        }
        if self.is_spark() && self.at("WITH (") {
            self.skip(1);
            self.properties()?.into_iter().for_each(|(name, value)| options.set(&name, value));
        }
        Ok(Relation::Read(Source::Table { name, options }))
    }

    fn at_table_alias(&self) -> bool {
        self.at("AS") || self.at_bare_alias() && !self.is_any(0, &NOT_ALIASES) && !self.at_join()
    }

    pub fn table_alias(&mut self) -> Result<Option<String>> {
        if !self.at_table_alias() {
            return Ok(None);
        }
        self.eat("AS");
        if self.is_duckdb() { self.name_or_string() } else { self.name() }.map(Some)
    }

    pub fn aliased(&mut self, input: Relation) -> Result<Relation> {
        let Some(name) = self.table_alias()? else { return Ok(input) };
        let columns = if self.at_subquery() { Vec::new() } else { self.optional_names()? };
        Ok(Relation::Alias { input: Box::new(input), name, columns })
    }

    fn sampled(&mut self, input: Relation) -> Result<Relation> {
        if self.eat("TABLESAMPLE") { self.sample(input) } else { Ok(input) }
    }

    /// What follows `TABLESAMPLE` or DuckDB's `USING SAMPLE`.
    pub fn sample(&mut self, input: Relation) -> Result<Relation> {
        const METHODS: [&str; 3] = ["BERNOULLI", "SYSTEM", "RESERVOIR"];
        let input = Box::new(input);
        self.eat_any(&METHODS);
        let parenthesized = self.eat_token(&Token::LParen);
        let (amount, is_rows) = if self.eat("BUCKET") {
            let bucket: f64 = self.number("a bucket's number")?;
            self.expect("OUT OF")?;
            let buckets: f64 = self.number("a number of buckets")?;
            self.refuse_any(&["ON"])?;
            (bucket / buckets, false)
        } else {
            let amount: f64 = self.number("a percentage or a number of rows")?;
            match self.eat("PERCENT") || self.eat_token(&Token::Mod) {
                true => (amount / 100.0, false),
                false if self.eat("ROWS") || self.is_duckdb() => (amount, true),
                false => return self.expected("PERCENT or ROWS"),
            }
        };
        if parenthesized {
            self.close()?;
        }
        let mut seed = self.after("REPEATABLE", |parser| parser.parenthesized(|parser| parser.number("a seed")))?;
        if self.is_duckdb() && self.eat_token(&Token::LParen) {
            self.eat_any(&METHODS);
            seed = self.eat_token(&Token::Comma).then(|| self.number("a seed")).transpose()?;
            self.close()?;
        }
        if !is_rows {
            if !(0.0..=1.0).contains(&amount) {
                return self.invalid("INVALID_SQL_SYNTAX", "A sample must be between 0 and 100 percent of its table.");
            }
            return Ok(Relation::Sample { input, fraction: amount, seed });
        }
        if amount.fract() != 0.0 || amount > f64::from(i32::MAX) {
            let message = format!("A sample's number of rows must be a whole number up to {}.", i32::MAX);
            return self.invalid("INVALID_LIMIT_LIKE_EXPRESSION.DATA_TYPE", message);
        }
        // Spark takes any rows; DuckDB takes random ones.
        let input = if self.is_spark() {
            input
        } else if seed.is_some() {
            return self.refuse("a seed for a sample of a number of rows");
        } else {
            Box::new(input.select(vec![Expr::star()]).sort(vec![sort_key(Expr::call("random", []), true)]))
        };
        Ok(Relation::Limit { input, limit: Some(Expr::int(amount as i32)), offset: None })
    }

    pub fn lateral_views(&mut self, mut input: Relation) -> Result<Relation> {
        while self.eat("LATERAL VIEW") {
            let outer = !self.is_open(1) && self.eat("OUTER");
            let (position, name) = (self.position(), self.name()?);
            let generator = Box::new(self.plain_call(&name, position, None)?);
            let alias = if self.at("AS") { None } else { Some(self.name()?) };
            let has_columns = self.eat("AS") || self.at_bare_alias() && !self.is_any(0, &NOT_ALIASES);
            let columns = if has_columns { self.list(Self::name)? } else { Vec::new() };
            input = Relation::LateralView { input: Box::new(input), generator, outer, alias, columns };
            self.chain()?;
        }
        Ok(input)
    }
}
