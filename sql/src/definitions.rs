//! `CREATE`, `DROP` and `ALTER`.

use headrace_plan::command::{CreateTable, IfExists, PartitionSpec, Properties, TableChange, TableFormat};
use headrace_plan::relation::{Options, Source};
use headrace_plan::statement::SessionStatement;
use headrace_plan::{Command, Relation, Result, Statement};
use sqlparser::tokenizer::Token;

use crate::parser::Parser;
use crate::statement::command;

const GLOBAL_VIEWS: &str = "global_temp";
const DATABASE: [&str; 3] = ["DATABASE", "SCHEMA", "NAMESPACE"];

/// The clauses of `ROW FORMAT DELIMITED`, with Hive's name for each.
const DELIMITERS: [(&str, &str); 6] = [
    ("FIELDS TERMINATED BY", "field.delim"),
    ("ESCAPED BY", "escape.delim"),
    ("COLLECTION ITEMS TERMINATED BY", "colelction.delim"),
    ("MAP KEYS TERMINATED BY", "mapkey.delim"),
    ("LINES TERMINATED BY", "line.delim"),
    ("NULL DEFINED AS", "serialization.null.format"),
];

impl Parser<'_> {
    pub fn create(&mut self) -> Result<Statement> {
        let replace = self.eat("OR REPLACE");
        if self.is_spark() && self.eat_any(&["GLOBAL TEMPORARY VIEW", "GLOBAL TEMP VIEW"]).is_some() {
            return self.create_temp_view(replace, true).map(Statement::Session);
        }
        let temporary = self.eat_any(&["TEMPORARY", "TEMP"]).is_some();
        if self.eat("VIEW") {
            return if temporary {
                self.create_temp_view(replace, false).map(Statement::Session)
            } else {
                self.create_view(replace).map(command)
            };
        }
        if (temporary || self.is_duckdb()) && self.eat_any(&["FUNCTION", "MACRO"]).is_some() {
            return self.create_function(replace).map(Statement::Session);
        }
        if temporary {
            return self.refuse_kind("CREATE TEMPORARY");
        }
        if !replace && self.eat_any(&DATABASE).is_some() {
            return self.create_database().map(command);
        }
        match self.eat_any(&["TABLE", "EXTERNAL TABLE"]) {
            Some(kind) => self.create_table(replace, kind != "TABLE").map(command),
            None => self.refuse_kind("CREATE"),
        }
    }

    fn if_exists_rule(&mut self, replace: bool) -> Result<IfExists> {
        match (replace, self.eat("IF NOT EXISTS")) {
            (true, true) => self.invalid("INVALID_SQL_SYNTAX", "Write either OR REPLACE or IF NOT EXISTS, not both."),
            (true, false) => Ok(IfExists::Replace),
            (false, true) => Ok(IfExists::Skip),
            (false, false) => Ok(IfExists::Fail),
        }
    }

    fn create_database(&mut self) -> Result<Command> {
        let if_not_exists = self.eat("IF NOT EXISTS");
        let name = self.database_name()?;
        let mut comment = self.after("COMMENT", Self::string)?;
        let location = self.after("LOCATION", Self::string)?;
        if comment.is_none() {
            comment = self.after("COMMENT", Self::string)?;
        }
        self.refuse_any(&["WITH DBPROPERTIES", "WITH PROPERTIES"])?;
        Ok(Command::CreateDatabase { name, if_not_exists, location, comment })
    }

    /// A view's column names, then its comment, which changes no result.
    fn view_columns(&mut self) -> Result<Vec<String>> {
        let column = |parser: &mut Self| {
            let name = parser.name()?;
            parser.after("COMMENT", Self::string).map(|_| name)
        };
        let columns = if self.is_open(0) { self.parenthesized_list(column)? } else { Vec::new() };
        self.after("COMMENT", Self::string)?;
        self.refuse_any(&["TBLPROPERTIES", "WITH SCHEMA", "PARTITIONED ON"])?;
        self.expect("AS")?;
        Ok(columns)
    }

    /// The name that the session knows the view by.
    pub fn temp_view_name(&mut self, is_global: bool) -> Result<String> {
        let mut parts = self.table_name()?.0;
        let (Some(name), true) = (parts.pop(), parts.is_empty()) else {
            return self.invalid(
                "TEMP_VIEW_NAME_TOO_MANY_NAME_PARTS",
                "A temporary view is in no database. Give it a plain name.",
            );
        };
        Ok(if is_global { format!("{GLOBAL_VIEWS}.{name}") } else { name })
    }

    fn create_temp_view(&mut self, replace: bool, is_global: bool) -> Result<SessionStatement> {
        self.refuse_any(&["IF NOT EXISTS"])?;
        let name = self.temp_view_name(is_global)?;
        if !self.is_word(if self.is_open(0) { self.past(0) } else { 0 }, "USING") {
            return Ok(SessionStatement::CreateTempView {
                name,
                columns: self.view_columns()?,
                query: self.query()?,
                replace,
            });
        }
        let schema = self.is_open(0).then(|| self.parenthesized_list(Self::column_definition)).transpose()?;
        self.skip(1);
        let format = self.format_name()?;
        let mut options = Options::from_iter(self.after("OPTIONS", Self::properties)?.unwrap_or_default());
        let paths = options.take("path").into_iter().collect();
        let query = Relation::Read(Source::Files { format, paths, schema, options });
        Ok(SessionStatement::CreateTempView { name, columns: Vec::new(), query, replace })
    }

    fn create_view(&mut self, replace: bool) -> Result<Command> {
        if self.is_duckdb() {
            return self.refuse("stored views in DuckDB's dialect; write `CREATE TEMP VIEW`");
        }
        let existing = self.if_exists_rule(replace)?;
        let name = self.table_name()?;
        let columns = self.view_columns()?;
        let start = self.index();
        let query = self.query()?;
        Ok(Command::CreateView { name, columns, query, text: self.text_since(start).to_owned(), existing })
    }

    pub fn format_name(&mut self) -> Result<String> {
        Ok(self.dotted_name()?.join(".").to_lowercase())
    }

    fn create_table(&mut self, replace: bool, external: bool) -> Result<Command> {
        let existing = self.if_exists_rule(replace)?;
        let name = self.table_name()?;
        self.refuse_any(&["LIKE", "SHALLOW CLONE", "DEEP CLONE", "CLONE"])?;
        let has_columns = self.is_open(0) && !self.at_subquery();
        let mut table = CreateTable {
            name,
            columns: if has_columns { self.parenthesized_list(Self::column_definition)? } else { Vec::new() },
            partition_by: Vec::new(),
            format: TableFormat::Default,
            options: Options::default(),
            location: None,
            comment: None,
            properties: Vec::new(),
            query: None,
            existing,
        };
        const CLAUSES: [&str; 8] = [
            "USING",
            "STORED AS",
            "ROW FORMAT DELIMITED",
            "OPTIONS",
            "PARTITIONED BY",
            "LOCATION",
            "COMMENT",
            "TBLPROPERTIES",
        ];
        let mut seen = Vec::new();
        while let Some(clause) = self.eat_any(&CLAUSES) {
            if seen.contains(&clause) {
                return self.invalid("DUPLICATE_CLAUSES", format!("The table has two `{clause}` clauses."));
            }
            seen.push(clause);
            self.table_clause(clause, &mut table)?;
        }
        self.refuse_any(&[
            "CLUSTERED BY",
            "CLUSTER BY",
            "SKEWED BY",
            "ROW FORMAT SERDE",
            "STORED BY",
            "DEFAULT COLLATION",
        ])?;
        if seen.contains(&"USING") && (seen.contains(&"STORED AS") || seen.contains(&"ROW FORMAT DELIMITED")) {
            return self.invalid("INVALID_SQL_SYNTAX", "A table has either USING, or Hive's ROW FORMAT and STORED AS.");
        }
        if self.eat("AS") || self.is_query(0) || self.is_open(0) {
            table.query = Some(self.query()?);
        }
        if external && table.location.is_none() && table.options.get("path").is_none() {
            return self.invalid("INVALID_SQL_SYNTAX", "An EXTERNAL table needs a LOCATION.");
        }
        Ok(Command::CreateTable(table))
    }

    fn table_clause(&mut self, clause: &str, table: &mut CreateTable) -> Result<()> {
        match clause {
            "USING" => table.format = TableFormat::Using(self.format_name()?),
            "STORED AS" => {
                self.refuse_any(&["INPUTFORMAT"])?;
                table.format = TableFormat::StoredAs(self.format_name()?);
            }
            "ROW FORMAT DELIMITED" => {
                if table.format == TableFormat::Default {
                    table.format = TableFormat::StoredAs("textfile".to_owned());
                }
                for (phrase, option) in DELIMITERS {
                    self.after(phrase, Self::string)?.into_iter().for_each(|value| table.options.set(option, value));
                }
            }
            "OPTIONS" => self.properties()?.into_iter().for_each(|(name, value)| table.options.set(&name, value)),
            "PARTITIONED BY" => {
                table.partition_by = self.parenthesized_list(|parser| {
                    if parser.is_open(1) {
                        return parser.refuse("partitioning by a function of a column");
                    }
                    if parser.ends_item(1) {
                        return parser.name();
                    }
                    let column = parser.column_definition()?;
                    table.columns.push(column.clone());
                    Ok(column.name)
                })?;
            }
            "LOCATION" => table.location = Some(self.string()?),
            "COMMENT" => table.comment = Some(self.string()?),
            _ => table.properties = self.properties()?,
        }
        Ok(())
    }

    pub fn property_name(&mut self) -> Result<String> {
        if self.is_string(0) { self.single_string() } else { Ok(self.dotted_name()?.join(".")) }
    }

    /// One string, for `'name' 'value'`.
    fn single_string(&mut self) -> Result<String> {
        let Token::SingleQuotedString(value) = self.peek(0).clone() else { return self.expected("a quoted string") };
        self.skip(1);
        Ok(value)
    }

    /// `(name [=] value, ...)`.
    pub fn properties(&mut self) -> Result<Properties> {
        let mut names = std::collections::HashSet::new();
        self.parenthesized_list(|parser| {
            let name = parser.property_name()?;
            if !names.insert(name.clone()) {
                return parser.invalid("DUPLICATE_KEY", format!("`{name}` is given twice."));
            }
            parser.eat_token(&Token::Eq);
            Ok((name, parser.constant_text()?))
        })
    }

    fn constant_text(&mut self) -> Result<String> {
        if let Some(truth) = self.eat_any(&["true", "false"]) {
            return Ok(truth.to_owned());
        }
        if self.is_string(0) { self.string() } else { self.number("a string, a number, TRUE or FALSE") }
    }

    pub fn optional_partition(&mut self) -> Result<PartitionSpec> {
        if self.at("PARTITION") { self.partition() } else { Ok(Vec::new()) }
    }

    fn partition(&mut self) -> Result<PartitionSpec> {
        self.expect("PARTITION")?;
        self.parenthesized_list(|parser| {
            let name = parser.name()?;
            Ok((name, parser.eat_token(&Token::Eq).then(|| parser.partition_value()).transpose()?))
        })
    }

    fn partition_value(&mut self) -> Result<String> {
        if self.eat("NULL") {
            return Ok("__HIVE_DEFAULT_PARTITION__".to_owned());
        }
        self.eat_any(&["DATE", "TIMESTAMP", "TIMESTAMP_NTZ"]);
        let is_text = self.is_string(0) || self.is_name(0);
        let value = self.constant_text()?;
        Ok(if is_text { value } else { value.trim_end_matches(char::is_alphabetic).to_owned() })
    }

    pub fn drop_object(&mut self) -> Result<Statement> {
        let kinds = ["TABLE", "VIEW", "VARIABLE", "VAR", "FUNCTION", "MACRO"];
        // With the word skipped, `DROP TEMPORARY TABLE` would drop a stored one.
        if self.eat_any(&["TEMPORARY", "TEMP"]).is_some() && !self.is_any(0, &kinds[2..]) {
            return self.refuse_kind("DROP TEMPORARY");
        }
        let Some(kind) = self.eat_any(&kinds).or_else(|| self.eat_any(&DATABASE)) else {
            return self.refuse_kind("DROP");
        };
        let if_exists = self.eat("IF EXISTS");
        Ok(match kind {
            "TABLE" => {
                let name = self.table_name()?;
                // No table goes to a trash folder, so every drop purges.
                self.eat("PURGE");
                command(Command::DropTable { name, if_exists })
            }
            "VIEW" => {
                let mut name = self.table_name()?;
                if matches!(name.0.as_slice(), [database, _] if database.eq_ignore_ascii_case(GLOBAL_VIEWS)) {
                    name.0 = vec![name.0.join(".")];
                }
                command(Command::DropView { name, if_exists })
            }
            "VARIABLE" | "VAR" => {
                Statement::Session(SessionStatement::DropVariable { name: self.variable_name()?, if_exists })
            }
            "FUNCTION" | "MACRO" => {
                Statement::Session(SessionStatement::DropFunction { name: self.variable_name()?, if_exists })
            }
            _ => {
                let name = self.database_name()?;
                command(Command::DropDatabase {
                    name,
                    if_exists,
                    cascade: self.eat_any(&["CASCADE", "RESTRICT"]) == Some("CASCADE"),
                })
            }
        })
    }

    pub fn alter(&mut self) -> Result<Command> {
        if !self.eat("TABLE") {
            return self.refuse_kind("ALTER");
        }
        let name = self.table_name()?;
        if self.eat("RECOVER PARTITIONS") {
            return Ok(Command::RepairTable { name });
        }
        Ok(Command::AlterTable { name, change: self.table_change()? })
    }

    fn table_change(&mut self) -> Result<TableChange> {
        Ok(if self.eat_any(&["ADD COLUMNS", "ADD COLUMN"]).is_some() {
            let column = |parser: &mut Self| {
                let column = parser.column_definition()?;
                parser.refuse_any(&["FIRST", "AFTER"]).map(|()| column)
            };
            TableChange::AddColumns(if self.is_open(0) { self.parenthesized_list(column)? } else { self.list(column)? })
        } else if self.eat("ADD CONSTRAINT") {
            let name = self.name()?;
            self.expect("CHECK (")?;
            let start = self.index();
            self.expr()?;
            let condition = self.text_since(start).to_owned();
            self.close()?;
            TableChange::AddConstraint { name, condition }
        } else if self.eat("DROP CONSTRAINT") {
            TableChange::DropConstraint { if_exists: self.eat("IF EXISTS"), name: self.name()? }
        } else if self.eat("ADD") {
            let if_not_exists = self.eat("IF NOT EXISTS");
            let mut partitions = Vec::new();
            while partitions.is_empty() || self.at("PARTITION") {
                partitions.push((self.partition()?, self.after("LOCATION", Self::string)?));
            }
            TableChange::AddPartitions { partitions, if_not_exists }
        } else if self.at("DROP PARTITION") || self.at("DROP IF EXISTS PARTITION") {
            self.skip(1);
            let change = TableChange::DropPartitions {
                if_exists: self.eat("IF EXISTS"),
                partitions: self.list(Self::partition)?,
            };
            self.eat("PURGE");
            change
        } else if self.eat("SET TBLPROPERTIES") {
            TableChange::SetProperties(self.properties()?)
        } else if self.eat("UNSET TBLPROPERTIES") {
            self.eat("IF EXISTS");
            TableChange::UnsetProperties(self.parenthesized_list(Self::property_name)?)
        } else if self.eat("RENAME TO") {
            TableChange::Rename(self.table_name()?)
        } else {
            let Some(verb) = self.word(0) else { return self.expected("a change to the table") };
            let change = format!("{verb} {}", self.word(1).unwrap_or_default()).to_uppercase();
            return self.refuse(format!("`ALTER TABLE ... {}`", change.trim_end()));
        })
    }
}
