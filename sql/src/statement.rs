//! Tells statements apart, and reads those that change only the session or show the catalog.

use headrace_plan::statement::{Assigned, FunctionBody, FunctionParameter, SessionStatement, SqlFunction};
use headrace_plan::{Command, Expr, Literal, Result, Statement};
use sqlparser::tokenizer::Token;

use crate::parser::Parser;

const FIRST_WORDS: [&str; 23] = [
    "SELECT", "WITH", "VALUES", "FROM", "TABLE", "INSERT", "CREATE", "DROP", "ALTER", "SHOW", "DESCRIBE", "SET",
    "RESET", "USE", "DECLARE", "EXPLAIN", "TRUNCATE", "MSCK", "DELETE", "UPDATE", "MERGE", "OPTIMIZE", "VACUUM",
];

const REFUSED: [&str; 23] = [
    "ADD",
    "ANALYZE",
    "ATTACH",
    "BEGIN",
    "CALL",
    "COMMENT ON",
    "COMMIT",
    "CONVERT TO DELTA",
    "COPY",
    "EXECUTE",
    "EXPORT",
    "GRANT",
    "IMPORT",
    "INSTALL",
    "LIST",
    "LOAD",
    "PRAGMA",
    "REPLACE TABLE",
    "RESTORE",
    "REVOKE",
    "ROLLBACK",
    "START",
    "SUMMARIZE",
];

pub(crate) fn command(command: Command) -> Statement {
    Statement::Command(Box::new(command))
}

impl Parser<'_> {
    /// Whether the next word can only begin another statement.
    pub fn at_statement(&self) -> bool {
        self.is_any(0, &FIRST_WORDS) && !self.is_any(0, &["FROM", "TABLE", "VALUES", "WITH"])
    }

    pub fn statement(&mut self) -> Result<Statement> {
        if self.at_end() {
            return self.invalid("PARSE_EMPTY_STATEMENT", "The statement is empty.");
        }
        if self.is_query(0) || self.is_open(0) || self.at("INSERT") {
            let with = self.with_clause()?;
            return if self.eat("INSERT") {
                self.insert(with).map(command)
            } else {
                Ok(Statement::Query(with(self.query_body()?)))
            };
        }
        if self.is_spark() && self.eat("EXECUTE IMMEDIATE") {
            return self.execute_immediate();
        }
        if self.is_spark()
            && let Some(statement) = self.cache_statement()?
        {
            return Ok(Statement::Session(statement));
        }
        if self.at("CALL HEADRACE") && self.is_word(3, "PIPELINE") {
            self.skip(4);
            return self.parenthesized(Self::expr).map(|task| command(Command::Pipeline(task)));
        }
        self.refuse_any(&REFUSED)?;
        let word = self.word(0).unwrap_or_default().to_uppercase();
        self.skip(1);
        Ok(match word.as_str() {
            "EXPLAIN" if self.eat("ANALYZE") => match self.nested(Self::statement)? {
                Statement::Query(query) => Statement::ExplainAnalyze(query),
                _ => {
                    return Err(headrace_plan::Error::unsupported(
                        "EXPLAIN ANALYZE takes a query. Use EXPLAIN for a command.",
                    ));
                }
            },
            "EXPLAIN" => {
                self.eat_any(&["EXTENDED", "FORMATTED", "LOGICAL", "COST", "CODEGEN"]);
                Statement::Explain(Box::new(self.nested(Self::statement)?))
            }
            "SET" => Statement::Session(self.set()?),
            "RESET" => Statement::Session(SessionStatement::Reset { key: setting_name(self.rest()) }),
            "USE" => {
                if self.is_name(1) {
                    self.refuse_any(&["CATALOG"])?;
                    self.eat_any(&["DATABASE", "SCHEMA", "NAMESPACE"]);
                }
                Statement::Session(SessionStatement::Use { database: self.database_name()? })
            }
            "DECLARE" => Statement::Session(self.declare()?),
            "CREATE" => self.create()?,
            "DROP" => self.drop_object()?,
            "ALTER" => self.alter().map(command)?,
            "SHOW" => self.show().map(command)?,
            "DESCRIBE" | "DESC" => self.describe().map(command)?,
            "MSCK" | "REPAIR" => {
                self.eat("REPAIR");
                self.expect("TABLE")?;
                let name = self.table_name()?;
                self.eat("ADD PARTITIONS");
                self.refuse_any(&["DROP PARTITIONS", "SYNC PARTITIONS"])?;
                command(Command::RepairTable { name })
            }
            "REFRESH" => {
                if self.is_string(0) || self.at("FUNCTION") && self.is_name(1) {
                    return self.refuse("`REFRESH` of a path or a function");
                }
                if self.is_name(1) {
                    self.eat("TABLE");
                }
                command(Command::RefreshTable { name: self.table_name()? })
            }
            "TRUNCATE" => {
                self.eat("TABLE");
                command(Command::Truncate { name: self.table_name()?, partition: self.optional_partition()? })
            }
            "DELETE" => self.delete().map(command)?,
            "UPDATE" => self.update().map(command)?,
            "MERGE" => self.merge().map(command)?,
            "OPTIMIZE" => self.optimize().map(command)?,
            "VACUUM" => self.vacuum().map(command)?,
            _ => {
                self.seek(self.index() - 1);
                return self.expected("a statement").map_err(|error| error.suggesting(&word, FIRST_WORDS));
            }
        })
    }

    /// In a block, `SET` sets variables, and `DECLARE` makes one of the block's own.
    pub fn statement_in_block(&mut self) -> Result<Statement> {
        if self.eat("SET") {
            return self.set_variables().map(Statement::Session);
        }
        if self.at("RESET") {
            return self.expected("a statement that a block can have");
        }
        let declares = self.at("DECLARE");
        if declares && (self.at("DECLARE OR REPLACE") || *self.peek(2) == Token::Period) {
            return self
                .invalid("INVALID_VARIABLE_DECLARATION", "A block's variable takes no OR REPLACE and no qualifier.");
        }
        let refused = match self.statement()? {
            Statement::Session(SessionStatement::DropVariable { .. }) => "dropping a variable",
            Statement::Session(SessionStatement::DeclareVariable { .. }) if !declares => {
                "declaring a session's variable"
            }
            Statement::Session(SessionStatement::Set { .. } | SessionStatement::Reset { .. }) => "settings",
            other => return Ok(other),
        };
        self.refuse(format!("{refused} in a block")).map_err(|error| error.with_class("UNSUPPORTED_FEATURE"))
    }

    /// `db` or `spark_catalog.db`.
    pub fn database_name(&mut self) -> Result<String> {
        match self.table_name()?.0.as_slice() {
            [name] => Ok(name.clone()),
            [catalog, name] if catalog.eq_ignore_ascii_case("spark_catalog") => Ok(name.clone()),
            _ => self.refuse("catalogs other than `spark_catalog`"),
        }
    }

    fn set(&mut self) -> Result<SessionStatement> {
        if self.is_name(1) || self.is_open(1) {
            if self.eat_any(&["VARIABLE", "VAR"]).is_some() {
                return self.set_variables();
            }
            self.refuse_any(&["CATALOG", "ROLE"])?;
        }
        let set = |key: &str, value| SessionStatement::Set { key: Some(key.to_owned()), value: Some(value) };
        if self.eat("TIME ZONE") {
            if self.eat("LOCAL") {
                return Ok(SessionStatement::Reset { key: Some(TIME_ZONE.to_owned()) });
            }
            return Ok(set(TIME_ZONE, if self.at("INTERVAL") { self.zone_offset()? } else { self.string()? }));
        }
        if self.is_duckdb() {
            if !self.eat("TIMEZONE") {
                return self.refuse("DuckDB's settings other than `TimeZone`");
            }
            if !self.eat("TO") {
                self.expect_token(&Token::Eq)?;
            }
            return Ok(set(TIME_ZONE, self.name_or_string()?));
        }
        let text = self.rest();
        let (key, value) = text.split_once('=').map_or((text, None), |(key, value)| (key, Some(value.trim())));
        let value =
            value.map(|value| value.strip_prefix('`').and_then(|v| v.strip_suffix('`')).unwrap_or(value).to_owned());
        Ok(SessionStatement::Set { key: setting_name(key).filter(|key| key != "-v"), value })
    }

    fn zone_offset(&mut self) -> Result<String> {
        const MICROS: i64 = 1_000_000;
        match self.interval()? {
            Expr::Literal(Literal::DayTimeInterval { micros, .. }) if micros % MICROS == 0 => {
                let (sign, seconds) = (if micros < 0 { '-' } else { '+' }, (micros / MICROS).abs());
                Ok(format!("{sign}{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60))
            }
            _ => self.invalid("INVALID_INTERVAL_FORMAT", "A zone's offset is a whole number of seconds."),
        }
    }

    /// `a = 1, b = 2` or `(a, b) = (query)`.
    fn set_variables(&mut self) -> Result<SessionStatement> {
        if self.is_open(0) {
            let names = self.parenthesized_list(Self::dotted_name)?;
            self.expect_token(&Token::Eq)?;
            let values = Assigned::Row(Box::new(self.parenthesized(Self::query)?));
            return Ok(SessionStatement::SetVariables { names, values });
        }
        let assignments = self.list(|parser| {
            let name = parser.dotted_name()?;
            parser.expect_token(&Token::Eq)?;
            let value = if parser.eat("DEFAULT") { None } else { Some(parser.expr()?) };
            if value.is_none() && !parser.ends_item(0) {
                return parser.invalid("DEFAULT_PLACEMENT_INVALID", "DEFAULT cannot be part of an expression.");
            }
            Ok((name, value))
        })?;
        let (names, values) = assignments.into_iter().unzip();
        Ok(SessionStatement::SetVariables { names, values: Assigned::Values(values) })
    }

    /// `x`, `session.x` or `system.session.x`.
    pub fn variable_name(&mut self) -> Result<String> {
        let mut parts = self.dotted_name()?;
        let name = parts.pop().unwrap_or_default();
        match parts.join(".").to_lowercase().as_str() {
            "" | "session" | "system.session" => Ok(name),
            _ => self.invalid(
                "INVALID_SQL_SYNTAX",
                format!("`{name}` lasts for the session, so it cannot be in a database."),
            ),
        }
    }

    fn declare(&mut self) -> Result<SessionStatement> {
        let replace = self.eat("OR REPLACE");
        if self.is_name(1) {
            self.eat_any(&["VARIABLE", "VAR"]);
        }
        let mut names = Vec::new();
        while *self.peek(1) == Token::Comma {
            names.push(self.name()?);
            self.skip(1);
        }
        let FunctionParameter { name, data_type, default } = self.typed_name()?;
        if data_type.is_none() && default.is_none() {
            return self.invalid("INVALID_SQL_SYNTAX", format!("The variable `{name}` needs a type or a default."));
        }
        names.push(name);
        Ok(SessionStatement::DeclareVariable { names, data_type, default, replace })
    }

    /// `name [type] [DEFAULT value]`.
    fn typed_name(&mut self) -> Result<FunctionParameter> {
        let name = self.variable_name()?;
        let data_type = (self.is_name(0) && !self.at("DEFAULT")).then(|| self.data_type()).transpose()?;
        let has_default = self.eat("DEFAULT") || self.eat_token(&Token::Eq) || self.eat_token(&Token::Assignment);
        let default = has_default.then(|| self.expr()).transpose()?;
        self.after("COMMENT", Self::string)?;
        Ok(FunctionParameter { name, data_type, default })
    }

    /// What follows Spark's `CREATE TEMPORARY FUNCTION` or DuckDB's `CREATE MACRO`.
    pub fn create_function(&mut self, replace: bool) -> Result<SessionStatement> {
        let if_not_exists = self.eat("IF NOT EXISTS");
        let name = self.variable_name()?;
        if !self.eat_token(&Token::LParen) {
            return self.refuse("functions that are Java classes");
        }
        let parameters = self.list_until(&Token::RParen, Self::typed_name)?;
        let columns = self.after("RETURNS TABLE", |parser| {
            parser.is_open(0).then(|| parser.parenthesized_list(Self::column_definition)).transpose()
        })?;
        let returns = self.after("RETURNS", Self::data_type)?;
        const TRAITS: [&str; 6] = [
            "LANGUAGE SQL",
            "DETERMINISTIC",
            "NOT DETERMINISTIC",
            "CONTAINS SQL",
            "READS SQL DATA",
            "CALLED ON NULL INPUT",
        ];
        while self.eat_any(&TRAITS).is_some() || self.after("COMMENT", Self::string)?.is_some() {}
        self.expect(if self.is_spark() { "RETURN" } else { "AS" })?;
        let body = match columns {
            Some(columns) => FunctionBody::Table { columns, query: self.query()? },
            None if self.is_duckdb() && self.eat("TABLE") => {
                FunctionBody::Table { columns: None, query: self.query()? }
            }
            None if self.is_query(0) => {
                FunctionBody::Scalar { returns, value: Expr::ScalarSubquery(Box::new(self.query()?)) }
            }
            None => FunctionBody::Scalar { returns, value: self.expr()? },
        };
        Ok(SessionStatement::CreateFunction {
            name,
            function: SqlFunction { parameters, body },
            replace,
            if_not_exists,
        })
    }

    fn show(&mut self) -> Result<Command> {
        let what = self.eat_any(&[
            "DATABASES",
            "SCHEMAS",
            "NAMESPACES",
            "TABLES",
            "VIEWS",
            "COLUMNS",
            "PARTITIONS",
            "TBLPROPERTIES",
        ]);
        Ok(match what {
            Some("TABLES") => Command::ShowTables { database: self.in_database()?, pattern: self.like_pattern()? },
            Some("VIEWS") => Command::ShowViews { database: self.in_database()?, pattern: self.like_pattern()? },
            Some("COLUMNS") => {
                if self.eat_any(&["IN", "FROM"]).is_none() {
                    return self.expected("IN");
                }
                let mut name = self.table_name()?;
                if let Some(database) = self.in_database()? {
                    name.0.splice(..name.0.len() - 1, [database]);
                }
                Command::ShowColumns { name }
            }
            Some("PARTITIONS") => {
                Command::ShowPartitions { name: self.table_name()?, partition: self.optional_partition()? }
            }
            Some("TBLPROPERTIES") => Command::ShowProperties {
                name: self.table_name()?,
                key: self.is_open(0).then(|| self.parenthesized(Self::property_name)).transpose()?,
            },
            Some(_) => Command::ShowDatabases { pattern: self.like_pattern()? },
            None => return self.refuse_kind("SHOW"),
        })
    }

    /// Refuses a statement by its first word and the one at the cursor.
    pub fn refuse_kind<T>(&self, statement: &str) -> Result<T> {
        match self.word(0) {
            Some(kind) => self.refuse(format!("`{statement} {}`", kind.to_uppercase())),
            None => self.expected("a kind of object, such as TABLE"),
        }
    }

    fn in_database(&mut self) -> Result<Option<String>> {
        self.eat_any(&["IN", "FROM"]).map(|_| self.database_name()).transpose()
    }

    fn like_pattern(&mut self) -> Result<Option<String>> {
        (self.eat("LIKE") || self.is_string(0)).then(|| self.string()).transpose()
    }

    fn describe(&mut self) -> Result<Command> {
        if self.is_name(1) || self.is_string(1) {
            self.refuse_any(&["FUNCTION", "DETAIL", "CATALOG"])?;
            if self.eat("HISTORY") {
                let table = self.delta_table()?;
                return Ok(Command::DescribeHistory {
                    table,
                    limit: self.after("LIMIT", |parser| parser.number("a count"))?,
                });
            }
            if self.eat_any(&["DATABASE", "SCHEMA", "NAMESPACE"]).is_some() {
                self.eat("EXTENDED");
                return Ok(Command::DescribeDatabase { name: self.database_name()? });
            }
            self.eat_any(&["TABLE", "QUERY"]);
        }
        if self.is_query(0) || self.is_open(0) {
            return Ok(Command::DescribeQuery(self.query()?));
        }
        let extended = self.is_name(1) && self.eat_any(&["EXTENDED", "FORMATTED"]).is_some();
        let name = self.table_name()?;
        if self.is_name(0) {
            return self.refuse("`DESCRIBE` of one partition or column, or as JSON");
        }
        Ok(Command::DescribeTable { name, extended })
    }
}

const TIME_ZONE: &str = "spark.sql.session.timeZone";

fn setting_name(text: &str) -> Option<String> {
    Some(text.trim().trim_matches('`').to_owned()).filter(|name| !name.is_empty())
}
