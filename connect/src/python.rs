//! Functions that are written in Python.

use headrace_plan::{Error, Expr, Relation, Result, Statement};

use crate::translate::Translator;
use crate::wire;

fn refusal<T>() -> Result<T> {
    Err(Error::unsupported("Headrace does not support Python functions."))
}

impl Translator<'_> {
    pub(crate) fn python_call(&mut self, _: &wire::CommonInlineUserDefinedFunction) -> Result<Expr> {
        refusal()
    }

    pub(crate) fn map_partitions(&mut self, _: &wire::MapPartitions) -> Result<Relation> {
        refusal()
    }

    pub(crate) fn group_map(&mut self, _: &wire::GroupMap) -> Result<Relation> {
        refusal()
    }

    pub(crate) fn co_group_map(&mut self, _: &wire::CoGroupMap) -> Result<Relation> {
        refusal()
    }

    pub(crate) fn python_table(&mut self, _: &wire::CommonInlineUserDefinedTableFunction) -> Result<Relation> {
        refusal()
    }

    pub(crate) fn register_function(&mut self, _: &wire::CommonInlineUserDefinedFunction) -> Result<Statement> {
        refusal()
    }

    pub(crate) fn register_table_function(
        &mut self,
        _: &wire::CommonInlineUserDefinedTableFunction,
    ) -> Result<Statement> {
        refusal()
    }

    pub(crate) fn extension(&mut self, extension: &prost_types::Any) -> Result<Statement> {
        Err(Error::unsupported(format!("Headrace does not support the extension `{}`.", extension.type_url)))
    }
}
