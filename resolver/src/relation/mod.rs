//! Resolves each kind of relation.

mod as_of;
mod column_chain;
mod columns;
mod cte;
mod dataframe;
mod generate;
mod grouping;
mod input_order;
mod join;
mod limit;
mod order;
mod pivot;
mod python;
mod read;
mod recursive;
mod rollup;
mod select;
mod select_list;
mod set_operation;
mod settings;
mod table_function;
mod time_window;
mod unpivot;
mod values;

use headrace_plan::{Dialect, Relation, Result};

pub use cte::{Ctes, Reusable};
pub use generate::Generator;
pub use input_order::follows_order;
pub use select_list::{Item, ItemKind};
pub use settings::under_settings;
pub use time_window::is_time_window;

use crate::build;
use crate::expr::Clause;
use crate::node::Node;
use crate::resolver::Resolver;

impl Resolver<'_> {
    pub fn relation(&self, relation: &Relation) -> Result<Node> {
        self.bounded_relation(relation, || self.relation_by_kind(relation))
    }

    fn relation_by_kind(&self, relation: &Relation) -> Result<Node> {
        match relation {
            Relation::Read(source) => self.read(source),
            Relation::OneRow => Ok(Node::new(build::one_row(), Vec::new())),
            Relation::Values(rows) => self.values(rows),
            Relation::TableFunction(call) => self.table_function(call),
            Relation::Select(_) | Relation::Sort { .. } | Relation::Repartition { .. } | Relation::Hint { .. } => {
                self.arranged(relation)
            }
            Relation::Filter { input, condition } => {
                let input = self.relation(input)?;
                let condition = self.scope(&input.columns).condition(condition, Clause::Where)?;
                Ok(Node { plan: self.filter(input.plan, condition)?, ..input })
            }
            Relation::WithColumns { input, columns } => self.with_columns(self.relation(input)?, columns),
            Relation::Rename { input, names, strict } => self.rename(self.relation(input)?, names, *strict),
            Relation::Drop { input, names } => self.drop(self.relation(input)?, names),
            Relation::Alias { input, name, columns } => self.alias(input, name, columns),
            Relation::Join(join) => self.join(join),
            Relation::SetOperation { operator, all, by_name, left, right } => {
                self.set_operation(*operator, *all, *by_name, self.relation(left)?, self.relation(right)?)
            }
            Relation::Limit { input, limit, offset } => {
                self.limit(self.relation(input)?, limit.as_ref(), offset.as_ref())
            }
            Relation::With { ctes, recursive, body } => self.with(ctes, *recursive, body),
            Relation::LateralView { input, generator, outer, alias, columns } => {
                self.lateral_view(self.relation(input)?, generator, *outer, alias.as_ref(), columns)
            }
            Relation::Frame(relation) => self.frame(relation),
            Relation::Pivot(pivot) => self.pivot(pivot),
            Relation::Unpivot(unpivot) => self.unpivot(unpivot),
            Relation::Sample { input, fraction, seed } => self.sample(self.relation(input)?, *fraction, *seed),
            Relation::PythonMap(map) => self.python_map(map),
            Relation::Stage { label, dialect, body } => self.stage(label, *dialect, body),
        }
    }

    fn stage(&self, label: &str, dialect: Dialect, body: &Relation) -> Result<Node> {
        let semantics = self.semantics.in_stage(label, dialect);
        let inside = Resolver { semantics: &semantics, ..*self };
        match inside.relation(body) {
            Ok(node) => inside.exported(node).inspect(|_| self.mark_stage(label)),
            // The stages before this one are inside it, and only the innermost is at fault.
            Err(error) if self.shared.error_has_stage.replace(true) => Err(error),
            Err(error) => Err(error.at(label)),
        }
    }
}
