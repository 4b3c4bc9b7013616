//! Reads of CTEs, views, tables and files.

use std::rc::Rc;

use headrace_functions::Semantics;
use headrace_functions::types::value_type;
use headrace_plan::error::near_miss;
use headrace_plan::relation::{Source, TableName};
use headrace_plan::{Error, Field, Result};

use super::Reusable;
use crate::build;
use crate::context::{Table, TempView, View};
use crate::node::{Column, Node};
use crate::resolver::Resolver;

impl Resolver<'_> {
    pub(super) fn read(&self, source: &Source) -> Result<Node> {
        let Source::Table { name: TableName(parts), options } = source else { return self.stored(source) };
        if let Some(view) = options.iter().next().is_none().then(|| self.pinned_view(parts)).flatten() {
            return view;
        }
        if let [session, name] = parts.as_slice()
            && session.eq_ignore_ascii_case("session")
            && let Some(view) = self.shared.session.temp_views.get(&name.to_lowercase())
            && options.iter().next().is_none()
        {
            return Ok(self.temp_view(&name.to_lowercase(), view)?.qualified(parts));
        }
        if let [database, name] = parts.as_slice()
            && let key = format!("{database}.{name}").to_lowercase()
            && let Some(view) = self.shared.session.temp_views.get(&key)
            // A project's results are such views, as in `source.orders`.
            && (self.is_duckdb() || key.starts_with("global_temp."))
            && options.iter().next().is_none()
        {
            return Ok(self.temp_view(&key, view)?.qualified(parts));
        }
        let [name] = parts.as_slice() else { return self.stored(source) };
        if let Some(database) = self.database
            && self.cte(name).is_none()
        {
            let name = TableName(vec![database.to_owned(), name.clone()]);
            return self.stored(&Source::Table { name, options: options.clone() });
        }
        let key = name.to_lowercase();
        let node = match (self.cte(name), self.shared.session.temp_views.get(&key)) {
            (Some(cte), _) => cte.take(self)?,
            (None, Some(view)) => self.temp_view(&key, view)?,
            (None, None) => return self.stored(source).map_err(|error| self.suggest_session_table(error, name)),
        };
        if let Some((option, _)) = options.iter().next() {
            let message =
                format!("`{name}` is not a stored table, so it has no versions or options such as `{option}`.");
            return Err(Error::analysis("UNSUPPORTED_FEATURE.TIME_TRAVEL", message));
        }
        Ok(node.qualified(parts))
    }

    fn suggest_session_table(&self, error: Error, name: &str) -> Error {
        let known = self.cte_names().chain(self.shared.session.temp_views.keys());
        match near_miss(name, known) {
            Some(near) if error.class.as_deref() == Some("TABLE_OR_VIEW_NOT_FOUND") => error.suggesting(name, [near]),
            _ => error,
        }
    }

    fn stored(&self, source: &Source) -> Result<Node> {
        match self.open(source)? {
            Table::Data { provider, fields, qualifier } => {
                let column = |field: Field| {
                    Column::new(self.new_id(&field.name), Field { data_type: value_type(&field.data_type), ..field })
                };
                let columns: Vec<Column> = fields.into_iter().map(column).collect();
                let name = qualifier.last().map_or("files", String::as_str);
                let plan = build::scan(name, provider, columns.iter().map(|column| column.id.clone()))?;
                Ok(Node::new(plan, columns).qualified(&qualifier))
            }
            Table::View { view, qualifier, database } => {
                let inside = Resolver { database: database.as_deref(), ..*self };
                Ok(inside.view(&qualifier.join("."), &view, self.semantics)?.qualified(&qualifier))
            }
        }
    }

    /// Every read of a source in one query sees the same snapshot.
    fn open(&self, source: &Source) -> Result<Table> {
        if let Some((_, table)) = self.shared.tables.borrow().iter().find(|(known, _)| known == source) {
            return Ok(table.clone());
        }
        let table = self.shared.host.open(source)?;
        self.shared.tables.borrow_mut().push((source.clone(), table.clone()));
        Ok(table)
    }

    fn temp_view(&self, name: &str, TempView { view, semantics, columns }: &TempView) -> Result<Node> {
        let node = Resolver { database: None, ..*self }.view(name, view, semantics)?;
        let find = |wanted: &String| {
            node.columns.iter().find(|column| self.same_name(&column.name, wanted)).cloned().ok_or_else(|| {
                let message = format!("The view `{name}` no longer has its column `{wanted}`. Create it again.");
                Error::analysis("INCOMPATIBLE_VIEW_SCHEMA_CHANGE", message)
            })
        };
        Ok(Node { columns: columns.iter().map(find).collect::<Result<_>>()?, ..node })
    }

    pub fn view(&self, name: &str, View { query, columns, dialect }: &View, made_under: &Semantics) -> Result<Node> {
        let known = self.shared.views.borrow().get(name).cloned();
        if let Some(known) = known {
            return known.take(self);
        }
        let expanding = [self.expanding, &[name.to_owned()]].concat();
        if self.expanding.iter().any(|outer| outer == name) {
            let message = format!("The view `{name}` reads itself: {}.", expanding.join(" -> "));
            return Err(Error::analysis("RECURSIVE_VIEW", message));
        }
        let semantics = self.semantics_under(&made_under.settings, *dialect);
        let inside = Resolver { semantics: &semantics, ctes: None, outer: None, expanding: &expanding, ..*self };
        let (node, is_random) = self.noting_randomness(|| inside.relation(query))?;
        let node = inside.renamed(node, name, columns, "CREATE_VIEW_COLUMN_ARITY_MISMATCH")?;
        if let Some(repeated) = inside.first_repeated(node.columns.iter().map(|column| &column.name)) {
            let message = format!("The view `{name}` has two columns named `{repeated}`. Rename one.");
            return Err(Error::analysis("COLUMN_ALREADY_EXISTS", message));
        }
        let view = Rc::new(Reusable::new(if self.is_duckdb() { node } else { inside.exported(node)? }, is_random));
        // Each reader of a random view gets seeds of its own.
        if !is_random {
            self.shared.views.borrow_mut().insert(name.to_owned(), Rc::clone(&view));
        }
        view.take(self)
    }
}
