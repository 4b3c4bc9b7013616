//! Checks the statements that change a session.

use std::sync::Arc;

use headrace_catalog::QueryRunner;
use headrace_plan::statement::SessionStatement;
use headrace_plan::{DataType, Error, Expr, Literal, Result};
use headrace_resolver::{evaluate, evaluate_row, resolve, temp_view};

use super::{Step, StepOutcome};
use crate::render::Rows;
use crate::session::Change;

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
                let value =
                    evaluate(&default.unwrap_or(Expr::Literal(Literal::Null)), data_type.as_ref(), &context).await?;
                Change::Variables(names.iter().map(|name| (name.to_lowercase(), Some(value.clone()))).collect())
            }
            SessionStatement::SetVariables { names, query } => {
                let type_of = |name: &String| match scope.variables.get(&name.to_lowercase()) {
                    Some(variable) => Ok(variable.data_type.clone()),
                    None => {
                        Err(unknown("UNRESOLVED_VARIABLE", "variable", name).suggesting(name, scope.variables.keys()))
                    }
                };
                let types: Vec<DataType> = names.iter().map(type_of).collect::<Result<_>>()?;
                let values = evaluate_row(&query, &types, &context).await?.into_iter().map(Some);
                Change::Variables(names.iter().map(|name| name.to_lowercase()).zip(values).collect())
            }
            SessionStatement::DropVariable { name, if_exists } => {
                if !if_exists && !scope.variables.contains_key(&name.to_lowercase()) {
                    return Err(unknown("VARIABLE_NOT_FOUND", "variable", &name));
                }
                Change::Variables(vec![(name.to_lowercase(), None)])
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
