//! Statements that change a table's rows or files.

use headrace_plan::command::{Assignment, Insert, Merge, MergeAction, MergeClause, SaveMode, Write, WriteTarget};
use headrace_plan::relation::{Options, TableName};
use headrace_plan::{Command, Relation, Result};
use sqlparser::tokenizer::Token;

use crate::parser::Parser;

impl Parser<'_> {
    /// `with` puts the query under the CTEs that came before `INSERT`.
    pub fn insert(&mut self, with: impl FnOnce(Relation) -> Relation) -> Result<Command> {
        self.refuse_any(&["OVERWRITE LOCAL DIRECTORY", "OR REPLACE", "OR IGNORE", "WITH SCHEMA EVOLUTION"])?;
        if (self.is_string(2) || self.is_word(2, "USING")) && self.eat("OVERWRITE DIRECTORY") {
            return self.overwrite_directory(with);
        }
        let Some(mode) = self.eat_any(&["INTO", "OVERWRITE"]) else { return self.expected("INTO or OVERWRITE") };
        self.eat("TABLE");
        let table = self.table_name()?;
        let partition = self.optional_partition()?;
        self.refuse_any(&["IF NOT EXISTS", "WITH (", "REPLACE USING", "REPLACE ON"])?;
        let by_name = self.eat_any(&["BY NAME", "BY POSITION"]) == Some("BY NAME");
        let columns = if by_name || self.at_subquery() { Vec::new() } else { self.optional_names()? };
        let replace_where = self.after("REPLACE WHERE", Self::expr)?;
        let query = with(self.query()?);
        self.refuse_any(&["ON CONFLICT", "RETURNING"])?;
        Ok(Command::Insert(Insert {
            table,
            query,
            overwrite: mode == "OVERWRITE",
            partition,
            columns,
            by_name,
            replace_where,
        }))
    }

    fn overwrite_directory(&mut self, with: impl FnOnce(Relation) -> Relation) -> Result<Command> {
        let path = self.is_string(0).then(|| self.string()).transpose()?;
        if !self.eat("USING") {
            return self.refuse("`INSERT OVERWRITE DIRECTORY` in Hive's formats; name one with `USING`");
        }
        let format = Some(self.format_name()?);
        let mut options = Options::from_iter(self.after("OPTIONS", Self::properties)?.unwrap_or_default());
        let Some(path) = path.xor(options.take("path")) else {
            return self
                .invalid("INVALID_SQL_SYNTAX", "Give the directory either after DIRECTORY or as the option `path`.");
        };
        let (query, target) = (with(self.query()?), WriteTarget::Path(path));
        Ok(Command::Write(Write {
            query,
            target,
            format,
            mode: SaveMode::Overwrite,
            partition_by: Vec::new(),
            options,
        }))
    }

    pub fn delete(&mut self) -> Result<Command> {
        self.expect("FROM")?;
        Ok(Command::Delete {
            table: self.table_name()?,
            alias: self.table_alias()?,
            condition: self.after("WHERE", Self::expr)?,
        })
    }

    pub fn update(&mut self) -> Result<Command> {
        Ok(Command::Update {
            table: self.table_name()?,
            alias: self.table_alias()?,
            assignments: self.assignments()?,
            condition: self.after("WHERE", Self::expr)?,
        })
    }

    fn assignments(&mut self) -> Result<Vec<Assignment>> {
        self.expect("SET")?;
        self.list(|parser| {
            let column = parser.dotted_name()?;
            parser.expect_token(&Token::Eq)?;
            Ok(Assignment { column, value: parser.expr()? })
        })
    }

    pub fn merge(&mut self) -> Result<Command> {
        self.refuse_any(&["WITH SCHEMA EVOLUTION"])?;
        self.expect("INTO")?;
        let (table, alias) = (self.table_name()?, self.table_alias()?);
        self.expect("USING")?;
        let source = self.table_reference()?;
        self.expect("ON")?;
        let condition = self.expr()?;
        let (matched, not_matched, not_matched_by_source) = Default::default();
        let mut merge = Merge { table, alias, source, condition, matched, not_matched, not_matched_by_source };
        self.expect("WHEN")?;
        loop {
            let has_source = !self.at("NOT MATCHED BY SOURCE");
            let (clauses, inserts, class) = if self.eat("MATCHED") {
                (&mut merge.matched, false, "NON_LAST_MATCHED_CLAUSE_OMIT_CONDITION")
            } else if self.eat("NOT MATCHED BY SOURCE") {
                (&mut merge.not_matched_by_source, false, "NON_LAST_NOT_MATCHED_BY_SOURCE_CLAUSE_OMIT_CONDITION")
            } else {
                self.expect("NOT MATCHED")?;
                self.eat("BY TARGET");
                (&mut merge.not_matched, true, "NON_LAST_NOT_MATCHED_BY_TARGET_CLAUSE_OMIT_CONDITION")
            };
            if clauses.last().is_some_and(|clause| clause.condition.is_none()) {
                return self.invalid(class, "Only the last WHEN clause of each kind may have no condition.");
            }
            let condition = self.after("AND", Self::expr)?;
            self.expect("THEN")?;
            clauses.push(MergeClause {
                condition,
                action: if inserts { self.merge_insert()? } else { self.merge_change(has_source)? },
            });
            if !self.eat("WHEN") {
                return Ok(Command::Merge(Box::new(merge)));
            }
        }
    }

    fn merge_change(&mut self, has_source: bool) -> Result<MergeAction> {
        if self.eat("DELETE") {
            return Ok(MergeAction::Delete);
        }
        self.expect("UPDATE")?;
        if has_source && self.at("SET") && *self.peek(1) == Token::Mul {
            self.skip(2);
            return Ok(MergeAction::SetAll);
        }
        self.assignments().map(MergeAction::Set)
    }

    fn merge_insert(&mut self) -> Result<MergeAction> {
        self.expect("INSERT")?;
        if self.eat_token(&Token::Mul) {
            return Ok(MergeAction::SetAll);
        }
        let columns = self.parenthesized_list(Self::dotted_name)?;
        self.expect("VALUES")?;
        let values = self.parenthesized_list(Self::expr)?;
        if columns.len() != values.len() {
            let message = format!("The INSERT names {} columns and gives {} values.", columns.len(), values.len());
            return self.invalid("MERGE_INSERT_VALUE_COUNT_MISMATCH", message);
        }
        Ok(MergeAction::Set(
            columns.into_iter().zip(values).map(|(column, value)| Assignment { column, value }).collect(),
        ))
    }

    /// A table's name, or the quoted path of a Delta table.
    pub fn delta_table(&mut self) -> Result<TableName> {
        if self.is_string(0) { Ok(TableName(vec!["delta".to_owned(), self.string()?])) } else { self.table_name() }
    }

    pub fn optimize(&mut self) -> Result<Command> {
        let command = Command::Optimize { table: self.delta_table()?, condition: self.after("WHERE", Self::expr)? };
        self.refuse_any(&["ZORDER BY", "FULL"]).map(|()| command)
    }

    pub fn vacuum(&mut self) -> Result<Command> {
        let table = self.delta_table()?;
        self.refuse_any(&["LITE", "USING INVENTORY"])?;
        self.eat("FULL");
        let retain_hours = self.after("RETAIN", |parser| {
            let hours = parser.number("a number of hours")?;
            parser.expect("HOURS").map(|()| hours)
        })?;
        Ok(Command::Vacuum { table, retain_hours, dry_run: self.eat("DRY RUN") })
    }
}
