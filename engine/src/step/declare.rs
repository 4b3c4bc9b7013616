//! Checks the statements that change a session.

use std::sync::Arc;

use headrace_catalog::QueryRunner;
use headrace_plan::statement::{Assigned, SessionStatement};
use headrace_plan::{DataType, Error, Expr, Literal, Relation, Result};
use headrace_resolver::{Constant, Context, SessionScope, Variable, evaluate, evaluate_row, resolve, temp_view};

use super::{Step, StepOutcome};
use crate::render::Rows;
use crate::session::Change;

const NULL: Expr = Expr::Literal(Literal::Null);

impl Step<'_> {
    pub(super) async fn declare(&self, statement: SessionStatement) -> Result<StepOutcome> {
        let scope = &self.session.scope;
        let context = self.context();
        let change = match statement {
            SessionStatement::Set { key: Some(key), value: Some(value) } => Change::Setting(key, Some(value)),
            SessionStatement::Set { key, .. } => return self.show_settings(key.as_deref()).map(StepOutcome::Rows),
            SessionStatement::Reset { key: Some(key) } => Change::Setting(key, None),
            SessionStatement::Reset { key: None } => Change::ResetSettings,
            SessionStatement::Use { database } => Change::Database(self.catalog.find_database(&database).await?),
            SessionStatement::CreateTempView { name, columns, query, replace } => {
                if !replace && scope.temp_views.contains_key(&name.to_lowercase()) {
                    return Err(taken("TEMP_TABLE_OR_VIEW_ALREADY_EXISTS", "temporary view", &name));
                }
                Change::TempView(name.to_lowercase(), Some(temp_view(&name, &columns, &query, &context).await?))
            }
            SessionStatement::Check(query) => {
                resolve(&query, &context).await?;
                return Ok(StepOutcome::Rows(Rows::none()));
            }
            SessionStatement::DeclareVariable { names, data_type, default, replace } => {
                if let Some(name) =
                    names.iter().find(|name| !replace && scope.variables.contains_key(&name.to_lowercase()))
                {
                    return Err(taken("VARIABLE_ALREADY_EXISTS", "variable", name));
                }
                let value = self.first_value(default.as_ref(), data_type.as_ref()).await?;
                let values = names.iter().map(|name| (name.to_lowercase(), Some(value.clone()))).collect();
                Change::Variables(values, Some(default.unwrap_or(NULL)))
            }
            SessionStatement::SetVariables { names, values } => {
                let assigned = self.assigned(&names, values).await?;
                Change::Variables(assigned.into_iter().map(|(_, name, value)| (name, Some(value))).collect(), None)
            }
            SessionStatement::DropVariable { name, if_exists } => {
                if !if_exists && !scope.variables.contains_key(&name.to_lowercase()) {
                    return Err(unknown("VARIABLE_NOT_FOUND", "variable", &name));
                }
                Change::Variables(vec![(name.to_lowercase(), None)], None)
            }
            SessionStatement::CreateFunction { name, function, replace, if_not_exists } => {
                let function = match scope.functions.get(&name.to_lowercase()) {
                    Some(existing) if if_not_exists => Arc::clone(existing),
                    Some(_) if !replace => return Err(taken("ROUTINE_ALREADY_EXISTS", "function", &name)),
                    _ => Arc::new(function),
                };
                Change::Function(name.to_lowercase(), Some(function))
            }
            SessionStatement::DropFunction { name, if_exists } => {
                if !if_exists && !scope.functions.contains_key(&name.to_lowercase()) {
                    return Err(unknown("ROUTINE_NOT_FOUND", "function", &name));
                }
                Change::Function(name.to_lowercase(), None)
            }
        };
        Ok(StepOutcome::Changed(change))
    }

    /// What a variable holds once it is declared.
    pub(crate) async fn first_value(&self, default: Option<&Expr>, data_type: Option<&DataType>) -> Result<Constant> {
        evaluate(&default.cloned().unwrap_or(NULL), data_type, &self.context()).await
    }

    /// Each variable's block, if it has one, its name and its new value.
    pub(crate) async fn assigned(
        &self,
        names: &[Vec<String>],
        values: Assigned,
    ) -> Result<Vec<(Option<usize>, String, Constant)>> {
        let scope = &self.session.scope;
        let mut targets: Vec<Variable> = Vec::new();
        for parts in names {
            let (name, marked) = (parts.join("."), [&[headrace_sql::ANY_VARIABLE.to_owned()][..], parts].concat());
            let found = scope.variable(&marked).filter(|found| found.parts == marked.len());
            let found = found.ok_or_else(|| {
                unknown("UNRESOLVED_VARIABLE", "variable", &name).suggesting(&name, scope.variables.keys())
            })?;
            if targets.iter().any(|other| (other.block, other.name) == (found.block, found.name)) {
                return Err(Error::analysis("DUPLICATE_ASSIGNMENTS", format!("The variable `{name}` is set twice.")));
            }
            targets.push(found);
        }
        let query = match values {
            Assigned::Row(query) => *query,
            Assigned::Values(values) => {
                let mut items = Vec::new();
                for (target, value) in targets.iter().zip(values) {
                    let value = match value {
                        Some(value) => value,
                        None => self.default_of(target).await?,
                    };
                    // As in Spark, a later value sees this one as a lateral alias.
                    items.push(value.alias(target.name));
                }
                Relation::OneRow.select(items)
            }
        };
        let types: Vec<DataType> = targets.iter().map(|target| target.value.data_type.clone()).collect();
        let values = evaluate_row(&query, &types, &self.context()).await?;
        Ok(targets.iter().zip(values).map(|(target, value)| (target.block, target.name.clone(), value)).collect())
    }

    async fn default_of(&self, variable: &Variable<'_>) -> Result<Expr> {
        let (default, nothing) = (variable.default.cloned().unwrap_or(NULL), SessionScope::default());
        if evaluate(&default, None, &Context { scope: &nothing, ..self.context() }).await.is_err() {
            let message = format!("The default of `{}` must be a constant to be used again.", variable.name);
            return Err(Error::analysis("INVALID_DEFAULT_VALUE", message));
        }
        Ok(default)
    }

    fn show_settings(&self, only: Option<&str>) -> Result<Rows> {
        let names =
            only.map_or_else(|| self.session.settings.iter().map(|(name, _)| name).collect(), |name| vec![name]);
        let shown: Vec<_> = names.into_iter().map(|name| (name, self.session.shown_setting(name))).collect();
        let rows: Vec<_> = shown.iter().map(|(name, value)| vec![*name, value.as_str()]).collect();
        Rows::of_text(&["key", "value"], &rows)
    }
}

fn taken(class: &str, kind: &str, name: &str) -> Error {
    Error::analysis(class, format!("The {kind} `{name}` already exists. Add OR REPLACE, or choose another name."))
}

fn unknown(class: &str, kind: &str, name: &str) -> Error {
    Error::analysis(class, format!("There is no {kind} named `{name}`."))
}
