//! The expressions that only DataFrames have.

use headrace_plan::dataframe::{Argument, ExprRule, FrameExpr, FrameId, argument_name};
use headrace_plan::{Error, Expr as Syntax, Result};

use super::names::Locals;
use super::{Bound, Scope};
use crate::lineage::Use;
use crate::node::{Column, quoted};

impl Scope<'_> {
    pub(super) fn frame_expr(&self, syntax: &FrameExpr) -> Result<Bound> {
        match syntax {
            FrameExpr::Column { frame, parts } => match self.frame_column(*frame, parts)? {
                Some(bound) => Ok(bound),
                None => self.lost_column(*frame, parts),
            },
            FrameExpr::At(position) => {
                let column = self.columns.iter().filter(|column| !column.hidden).nth(*position).cloned();
                column.map(Bound::of_column).ok_or_else(|| Error::internal("A rule named a column past the last."))
            }
            FrameExpr::Derived { arguments, rule } => self.derived(arguments, rule),
        }
    }

    /// `None` if the column does not reach this place.
    pub fn frame_column(&self, frame: FrameId, parts: &[String]) -> Result<Option<Bound>> {
        let reaching = |used: &Use| {
            let Some((root, count)) = self.resolver.scope(&used.columns).column(parts)? else { return Ok(None) };
            Ok(root.column.and_then(|column| self.still_here(&column)).map(|column| (vec![column], count)))
        };
        if let Some((mut columns, count)) = self.only_use(frame, &quoted(parts), reaching)?
            && let Some(column) = columns.pop()
        {
            let root = Bound::of_column(column);
            return parts[count..].iter().try_fold(root, |base, name| self.field(base, name)).map(Some);
        }
        let Some(outer) = self.resolver.outer else { return Ok(None) };
        Ok(outer.scope().frame_column(frame, parts)?.map(|bound| outer.capture_bound(bound)))
    }

    /// `df["*"]`.
    pub(super) fn frame_star(&self, frame: FrameId) -> Result<Vec<Bound>> {
        let reaching = |used: &Use| {
            let columns = used.columns.iter().filter(|column| !column.hidden).map(|column| self.still_here(column));
            Ok(columns.collect::<Option<Vec<_>>>().map(|columns| (columns, 0)))
        };
        if let Some((columns, _)) = self.only_use(frame, "`*`", reaching)? {
            return Ok(columns.into_iter().map(Bound::of_column).collect());
        }
        let uses = self.resolver.shared.lineage.uses();
        let used = uses.iter().rfind(|used| used.frame == frame).ok_or_else(|| foreign("`*`"))?;
        let visible = used.columns.iter().filter(|column| !column.hidden);
        visible.map(|column| self.name(std::slice::from_ref(&column.name))).collect()
    }

    /// A renamed column has its old id, but is another column to the user.
    fn still_here(&self, column: &Column) -> Option<Column> {
        let is_same = |own: &&Column| own.id == column.id && self.resolver.same_name(&own.name, &column.name);
        self.columns.iter().find(is_same).map(|own| Column { hidden: false, name: column.name.clone(), ..own.clone() })
    }

    /// What `reaching` finds in the use of `frame` that is meant: the only one, or the only direct input.
    fn only_use(
        &self,
        frame: FrameId,
        name: &str,
        reaching: impl Fn(&Use) -> Result<Option<(Vec<Column>, usize)>>,
    ) -> Result<Option<(Vec<Column>, usize)>> {
        let lineage = &self.resolver.shared.lineage;
        let mut found = Vec::new();
        for used in lineage.uses().iter().filter(|used| used.frame == frame) {
            found.extend(reaching(used)?.map(|columns| (used.depth == lineage.depth.get(), columns)));
        }
        if found.iter().any(|(is_direct, _)| *is_direct) {
            found.retain(|(is_direct, _)| *is_direct);
        }
        let is_shown = |columns: &[Column]| {
            self.columns.iter().any(|own| !own.hidden && columns.first().is_some_and(|first| first.id == own.id))
        };
        if found.iter().any(|(_, (columns, _))| is_shown(columns)) {
            found.retain(|(_, (columns, _))| is_shown(columns));
        }
        let ids = |columns: &[Column]| columns.iter().map(|column| column.id.clone()).collect::<Vec<_>>();
        found.dedup_by_key(|(_, (columns, _))| ids(columns));
        if found.len() > 1 {
            let message = format!(
                "{name} is ambiguous, since its DataFrame is on both sides of a join. \
                 Give each side a name, as in df.alias(\"a\"), and write col(\"a.column\")."
            );
            return Err(Error::analysis("AMBIGUOUS_COLUMN_REFERENCE", message));
        }
        Ok(found.pop().map(|(_, columns)| columns))
    }

    /// As in Spark, a column that was replaced on its way here is looked for by its name.
    fn lost_column(&self, frame: FrameId, parts: &[String]) -> Result<Bound> {
        let lineage = &self.resolver.shared.lineage;
        let uses = lineage.uses();
        let used = uses.iter().rfind(|used| used.frame == frame).ok_or_else(|| foreign(&quoted(parts)))?;
        let own = self.resolver.scope(&used.columns);
        let lost = own.column(parts)?.and_then(|(root, _)| root.column).ok_or_else(|| own.unresolved(parts))?;
        // The name is now the other side's key, which differs in an outer join.
        if uses.iter().flat_map(|used| &used.columns).any(|column| column.hidden && column.id == lost.id) {
            lineage.misses_keys.set(true);
            let message =
                format!("{} was one side's key in a join, and is gone. Select it just after the join.", quoted(parts));
            return Err(Error::analysis("UNRESOLVED_COLUMN.WITHOUT_SUGGESTION", message));
        }
        lineage.lost_columns.update(|count| count + 1);
        self.name(parts)
    }

    fn derived(&self, arguments: &[Syntax], rule: &ExprRule) -> Result<Bound> {
        let mut bounds = Vec::with_capacity(arguments.len());
        for argument in arguments {
            match argument {
                Syntax::Star(star) => bounds.extend(self.star(star)?),
                _ => bounds.push(self.bind(argument)?),
            }
        }
        let describe = |bound: &Bound| Argument { data_type: bound.value.data_type.clone(), text: bound.text.clone() };
        let (body, text) = (rule.0)(&bounds.iter().map(describe).collect::<Vec<_>>())?;
        let names: Vec<String> = (0..bounds.len()).map(argument_name).collect();
        let values = names.iter().map(String::as_str).zip(bounds).collect();
        let locals = Locals { values, function: None, parent: self.locals };
        let bound = Scope { locals: Some(&locals), ..*self }.bind(&body)?;
        Ok(match text {
            Some(text) => Bound::new(bound.value, text),
            None => bound,
        })
    }
}

fn foreign(name: &str) -> Error {
    let message = format!(
        "{name} is taken from a DataFrame that this one does not come from. Join the two, or write col(\"name\")."
    );
    Error::analysis("CANNOT_RESOLVE_DATAFRAME_COLUMN", message)
}
