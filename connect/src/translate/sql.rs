//! `spark.sql`.

use std::collections::BTreeMap;
use std::sync::Arc;

use headrace_engine::substitute;
use headrace_plan::dataframe::{FrameRelation, Pinned};
use headrace_plan::quoting::{quoted_name, string_literal};
use headrace_plan::{Dialect, Error, Expr, Literal, Relation, Result, Statement};
use headrace_sql::{Constants, StatementText};
use itertools::Itertools;

use super::literal::literal;
use super::{Translator, required, shared};
use crate::types::ddl;
use crate::wire;
use crate::wire::expression::ExprType;
use crate::wire::relation::RelType;

/// A statement with its arguments in place.
#[derive(Default)]
pub struct Sql {
    pub text: String,
    pub constants: Constants,
    /// The DataFrames that it names, as in `spark.sql("... {df}", df=df)`.
    pub frames: BTreeMap<String, Relation>,
}

impl Sql {
    pub fn parse(&self) -> Result<Statement> {
        match <[StatementText; 1]>::try_from(headrace_sql::split_statements(&self.text, Dialect::Spark)?) {
            Ok([only]) => headrace_sql::parse_in_session(only.text, only.start, Dialect::Spark, self.constants.clone()),
            Err(all) if all.is_empty() => {
                Err(Error::analysis("PARSE_EMPTY_STATEMENT", "There is no statement to run."))
            }
            Err(_) => Err(Error::analysis("PARSE_SYNTAX_ERROR", "`spark.sql` takes one statement at a time.")),
        }
    }
}

impl Translator<'_> {
    /// As in Spark, an argument goes in as a literal, and so may stand wherever one can.
    #[allow(deprecated, reason = "PySpark 3.5 sends literals")]
    pub fn sql(&mut self, sql: &wire::Sql, references: &[wire::Relation]) -> Result<Sql> {
        let mut named = BTreeMap::new();
        for (name, value) in &sql.args {
            named.insert(name.as_str(), written(&literal(value)?)?);
        }
        for (name, value) in &sql.named_arguments {
            named.insert(name.as_str(), self.argument(value)?);
        }
        let mut placed: Vec<String> = sql.pos_args.iter().map(|value| written(&literal(value)?)).try_collect()?;
        for value in &sql.pos_arguments {
            placed.push(self.argument(value)?);
        }
        let text = substitute(&sql.query, &self.state.engine.settings, &BTreeMap::new(), Dialect::Spark)?;
        let text = headrace_sql::with_arguments(&text, &named, &placed)?;
        self.state.secrets.add_text(&text);
        self.note_sql(&text);
        let mut frames = BTreeMap::new();
        for reference in references {
            let Some(RelType::SubqueryAlias(alias)) = &reference.rel_type else { return required(None) };
            frames.insert(alias.alias.to_lowercase(), shared(self.input(&alias.input)?));
        }
        Ok(Sql { text, frames, constants: self.state.engine.scope.constants() })
    }

    fn argument(&mut self, value: &wire::Expression) -> Result<String> {
        match &value.expr_type {
            Some(ExprType::ExpressionString(own)) => Ok(own.expression.clone()),
            _ => written(&self.expr(value)?),
        }
    }

    pub(super) fn sql_query(&mut self, sql: &wire::Sql, references: &[wire::Relation]) -> Result<Relation> {
        let sql = self.sql(sql, references)?;
        match sql.parse()? {
            Statement::Query(query) => Ok(self.pinned_sql(query, sql)),
            _ => Err(Error::invalid("Only a query can be a DataFrame's input.")),
        }
    }

    pub fn pinned_sql(&mut self, query: Relation, Sql { text, frames, .. }: Sql) -> Relation {
        self.pinned(query, possible_names(&text).map(str::to_owned), frames)
    }

    /// As in classic Spark, a DataFrame keeps the views and the database that its names meant when it was made.
    pub(super) fn pinned(
        &mut self,
        relation: Relation,
        names: impl IntoIterator<Item = String>,
        mut views: BTreeMap<String, Relation>,
    ) -> Relation {
        for name in names.into_iter().unique() {
            for key in self.note_name(&name) {
                let view = &self.state.engine.scope.temp_views[&key].view;
                let input = Box::new(FrameRelation::Shared(Arc::clone(&view.query)).into());
                views.insert(key.clone(), Relation::Alias { input, name: key, columns: view.columns.clone() });
            }
        }
        let pinned = Pinned { relation, database: self.state.engine.database.clone(), views };
        FrameRelation::Pinned(Arc::new(pinned)).into()
    }

    pub fn note_sql(&mut self, text: &str) {
        possible_names(text).unique().for_each(|name| drop(self.note_name(name)));
    }

    /// Notes a name that may be a table's or a view's, and gives the temporary views that have it.
    fn note_name(&mut self, name: &str) -> Vec<String> {
        let lower = name.to_lowercase();
        self.uses.names.insert(lower.clone());
        let mut keys = vec![format!("global_temp.{lower}"), lower];
        keys.retain(|key| self.state.engine.scope.temp_views.contains_key(key));
        for view in keys.iter().filter_map(|key| self.state.views.get(key)) {
            self.uses.add(&view.cache.query().uses);
        }
        keys
    }
}

/// More than the tables that `text` reads: all its words, and all that it has in backticks.
fn possible_names(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| !c.is_alphanumeric() && c != '_');
    let words = words.filter(|word| !word.bytes().all(|byte| byte.is_ascii_digit()));
    words.chain(text.split('`').skip(1).step_by(2))
}

/// A constant as SQL.
fn written(value: &Expr) -> Result<String> {
    let refusal = || {
        Error::analysis(
            "INVALID_SQL_ARG",
            "An argument of `spark.sql` must be a literal, or an array, map or struct of them.",
        )
    };
    Ok(match value {
        Expr::Literal(value) => match value {
            Literal::Null => "NULL".to_owned(),
            Literal::Boolean(value) => value.to_string(),
            Literal::Byte(value) => format!("{value}Y"),
            Literal::Short(value) => format!("{value}S"),
            Literal::Int(value) => value.to_string(),
            Literal::Long(value) => format!("{value}L"),
            Literal::Float(value) => format!("CAST('{value:e}' AS FLOAT)"),
            Literal::Double(value) if value.is_finite() => format!("{value:e}D"),
            Literal::Double(value) => format!("CAST('{value}' AS DOUBLE)"),
            Literal::Decimal { unscaled, scale, .. } => format!("{unscaled}E-{scale}BD"),
            Literal::String(text) => string_literal(text),
            Literal::Binary(bytes) => format!("X'{:02X}'", bytes.iter().format("")),
            Literal::Typed { text, data_type: headrace_plan::DataType::Time } => {
                format!("TIME {}", string_literal(text))
            }
            Literal::Typed { text, data_type } => format!("{data_type} {}", string_literal(text)),
            Literal::YearMonthInterval { months, .. } => format!("make_ym_interval(0, {months})"),
            Literal::DayTimeInterval { micros, .. } => format!("CAST({micros}E-6BD AS INTERVAL DAY TO SECOND)"),
            Literal::CalendarInterval { months, days, micros } => {
                format!("make_interval(0, {months}, 0, {days}, 0, 0, {micros}E-6BD)")
            }
        },
        Expr::Cast { expr, to, is_try: false } => format!("CAST({} AS {})", written(expr)?, ddl(to)),
        Expr::Alias { expr, names } => format!("{} AS {}", written(expr)?, quoted_name(&names.join("."))),
        Expr::Call(call)
            if ["array", "map", "map_from_arrays", "map_from_entries", "struct", "named_struct", "negative"]
                .contains(&call.name.as_str()) =>
        {
            format!("{}({})", call.name, call.args.iter().map(written).collect::<Result<Vec<_>>>()?.join(", "))
        }
        _ => return Err(refusal()),
    })
}
