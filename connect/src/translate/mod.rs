//! The protocol's relations and expressions to the unresolved plan.
//!
//! Nothing here reads a table. A method that depends on its input's columns becomes a rule, which the resolver
//! applies to them.

mod combine;
mod expr;
mod functions;
mod grouping;
mod literal;
mod missing;
mod nested;
mod parse;
mod partitions;
mod relation;
mod reshape;
mod sample;
mod sources;
mod sql;
mod stat;

use std::collections::HashMap;
use std::sync::Arc;

use headrace_plan::dataframe::{Analysis, Argument, FrameExpr, FrameId, FrameRelation, Opaque};
use headrace_plan::quoting::name_parts;
use headrace_plan::shorthand::Steps;
use headrace_plan::{Error, Expr, Field, Relation, Result};
use prost::Message;

pub use self::literal::to_literal;
pub use self::partitions::row_by_row_input;
pub use self::sql::Sql;
use crate::cache::Cache;
use crate::session::{Kept, State};
use crate::uses::{Query, Uses};
use crate::wire;
use crate::wire::relation::RelType;

pub struct Translator<'a> {
    pub session_id: &'a str,
    pub state: &'a mut State,
    uses: Uses,
    /// The DataFrames that subqueries name.
    references: HashMap<FrameId, Relation>,
    /// Whose columns are plain names for now.
    unframed: Unframed,
    /// Counts the calls of aggregates outside windows.
    pub aggregates: usize,
    partition: Option<partitions::Partition>,
}

pub enum Unframed {
    Some(Vec<FrameId>),
    All,
}

impl<'a> Translator<'a> {
    pub fn new(session_id: &'a str, state: &'a mut State) -> Self {
        Self {
            session_id,
            state,
            uses: Uses::default(),
            references: HashMap::new(),
            unframed: Unframed::Some(Vec::new()),
            aggregates: 0,
            partition: None,
        }
    }

    /// What `translate` makes, and what that alone uses.
    pub fn apart<T>(&mut self, translate: impl FnOnce(&mut Self) -> Result<T>) -> Result<(T, Uses)> {
        let outer = std::mem::take(&mut self.uses);
        let made = translate(self);
        let own = std::mem::replace(&mut self.uses, outer);
        Ok((made?, own))
    }

    pub fn unframed<T>(&mut self, unframed: Unframed, translate: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let before = std::mem::replace(&mut self.unframed, unframed);
        let made = translate(self);
        self.unframed = before;
        made
    }

    pub fn relation(&mut self, relation: &wire::Relation) -> Result<Relation> {
        if let Some(kept) = self.kept(relation) {
            let query = kept.query.clone();
            return Ok(self.using(query));
        }
        let id = frame_id(relation);
        let kind = relation.rel_type.as_ref().ok_or_else(|| unsupported("a kind of DataFrame that the client sent"))?;
        match (id, kind) {
            (Some(id), RelType::Read(read)) => {
                let (input, uses) = self.apart(|translator| translator.read(read))?;
                let query = Query { relation: identified(Some(id), input), uses };
                self.state.keep(id, Kept { size: relation.encoded_len(), query: query.clone(), cache: None });
                Ok(self.using(query))
            }
            _ => Ok(identified(id, self.unidentified(kind, id)?)),
        }
    }

    pub fn input(&mut self, input: &Option<Box<wire::Relation>>) -> Result<Relation> {
        self.relation(required(input.as_deref())?)
    }

    pub fn kept(&self, relation: &wire::Relation) -> Option<&Kept> {
        self.state.frames.get(&frame_id(relation)?).filter(|kept| kept.size == relation.encoded_len())
    }

    /// The slot for a DataFrame's rows, which all its later uses look into.
    pub fn cache(&mut self, relation: &wire::Relation) -> Result<Arc<Cache>> {
        if let Some(cache) = self.kept(relation).and_then(|kept| kept.cache.clone()) {
            return Ok(cache);
        }
        let (own, uses) = self.apart(|translator| translator.relation(relation))?;
        let cache = Cache::new(Query { relation: own, uses });
        if let Some(id) = frame_id(relation) {
            self.state
                .keep(id, Kept { size: relation.encoded_len(), query: cache.query(), cache: Some(Arc::clone(&cache)) });
        }
        Ok(cache)
    }

    fn using(&mut self, Query { relation, uses }: Query) -> Relation {
        self.uses.add(&uses);
        relation
    }
}

fn frame_id(relation: &wire::Relation) -> Option<FrameId> {
    relation.common.as_ref()?.plan_id
}

fn identified(id: Option<FrameId>, input: Relation) -> Relation {
    match id {
        Some(id) => FrameRelation::Identified { id, input }.into(),
        None => input,
    }
}

pub fn required<T>(part: Option<T>) -> Result<T> {
    part.ok_or_else(|| Error::invalid("The client sent a plan that lacks a part."))
}

pub fn unsupported(what: &str) -> Error {
    Error::unsupported(format!("Headrace does not support {what}."))
}

pub fn derived(
    inputs: impl IntoIterator<Item = Relation>,
    rule: impl Fn(&dyn Analysis) -> Result<Relation> + Send + Sync + 'static,
) -> Relation {
    FrameRelation::Derived { inputs: inputs.into_iter().collect(), rule: Opaque(Arc::new(rule)), keeps_columns: false }
        .into()
}

/// What `rule` makes of `input(0)`, given its columns.
pub fn by_columns(
    of: Relation,
    rule: impl Fn(&[Field], &dyn Analysis) -> Result<Relation> + Send + Sync + 'static,
) -> Relation {
    derived([of], move |analysis| rule(&analysis.columns(&input(0))?, analysis))
}

pub fn by_types(
    arguments: Vec<Expr>,
    rule: impl Fn(&[Argument]) -> Result<(Expr, Option<String>)> + Send + Sync + 'static,
) -> Expr {
    FrameExpr::Derived { arguments, rule: Opaque(Arc::new(rule)) }.into()
}

pub fn input(index: usize) -> Relation {
    FrameRelation::Input(index).into()
}

pub fn at(position: usize) -> Expr {
    FrameExpr::At(position).into()
}

/// Cheap to clone.
pub fn shared(relation: Relation) -> Relation {
    FrameRelation::Shared(Arc::new(relation)).into()
}

pub fn limited(input: Relation, rows: usize) -> Relation {
    input.limit(i32::try_from(rows).unwrap_or(i32::MAX))
}

fn named(name: &str) -> Result<Expr> {
    Ok(Expr::Column { parts: name_parts(name)?, position: None })
}
