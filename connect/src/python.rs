//! Functions that are written in Python, and the commands that Headrace's own Python code sends.

mod delta;
mod extension;
mod flow;
mod partitions;

use std::sync::Arc;

use bytes::Bytes;
use headrace_functions::types::value_type;
use headrace_plan::expr::Call;
use headrace_plan::python::{PythonFunction, PythonMap, Shape, Values, Workspace};
use headrace_plan::statement::SessionStatement;
use headrace_plan::{DataType, Error, Expr, Relation, Result, Statement};
use headrace_storage::confinement::check_code_allowed;

use crate::translate::{Translator, required, unsupported};
use crate::types::from_wire;
use crate::wire::common_inline_user_defined_function::Function;
use crate::wire::common_inline_user_defined_table_function::Function as TableFunction;
use crate::wire::{self, CommonInlineUserDefinedFunction as Udf, CommonInlineUserDefinedTableFunction as Udtf};

/// Of a function and the session's modules together, since they go with every task.
const MOST_BYTES: usize = 128 << 20;

/// What one of PySpark's `PythonEvalType`s means, and whether the function iterates.
fn kind(eval_type: i32) -> Result<(Shape, Values, bool)> {
    use Shape::{Aggregate, GroupMap, Map, Scalar, Table};
    use Values::{Arrow, Objects, Pandas, Pickled};
    Ok(match eval_type {
        100 => (Scalar, Pickled, false),
        101 => (Scalar, Objects, false),
        200 | 204 => (Scalar, Pandas, eval_type == 204),
        250 | 251 => (Scalar, Arrow, eval_type == 251),
        202 | 217 => (Aggregate, Pandas, eval_type == 217),
        252 | 254 => (Aggregate, Arrow, eval_type == 254),
        201 | 206 | 216 => (GroupMap, Pandas, eval_type == 216),
        209 | 210 | 215 => (GroupMap, Arrow, eval_type == 215),
        205 => (Map, Pandas, true),
        207 => (Map, Arrow, true),
        300 => (Table, Pickled, true),
        301 => (Table, Objects, true),
        302 => return Err(unsupported("`arrow_udtf`. Use `mapInArrow`")),
        208 | 211..=214 => return Err(unsupported("Structured Streaming")),
        other => return Err(unsupported(&format!("Python functions of PySpark's kind {other}"))),
    })
}

/// What the messages of the two kinds of function have in common.
struct Definition<'a> {
    name: &'a str,
    deterministic: bool,
    eval_type: i32,
    returns: &'a wire::DataType,
    pickle: &'a Bytes,
    python_version: &'a str,
}

impl Translator<'_> {
    pub(crate) fn python_call(&mut self, udf: &Udf) -> Result<Expr> {
        let function = self.udf(udf)?;
        self.aggregates += usize::from(function.shape == Shape::Aggregate);
        Ok(Expr::Call(Box::new(Call { distinct: udf.is_distinct, ..function.call(self.exprs(&udf.arguments)?) })))
    }

    pub(crate) fn map_partitions(&mut self, map: &wire::MapPartitions) -> Result<Relation> {
        // A barrier only has tasks start together, for the sake of `BarrierTaskContext`, which workers lack.
        let inputs = vec![(self.input(&map.input)?, self.partition_keys(map.input.as_deref())?)];
        Ok(Relation::PythonMap(Box::new(PythonMap { function: self.udf(required(map.func.as_ref())?)?, inputs })))
    }

    pub(crate) fn group_map(&mut self, map: &wire::GroupMap) -> Result<Relation> {
        self.grouped_map(map.func.as_ref(), &[(&map.input, &map.grouping_expressions)])
    }

    pub(crate) fn co_group_map(&mut self, map: &wire::CoGroupMap) -> Result<Relation> {
        let sides = [(&map.input, &*map.input_grouping_expressions), (&map.other, &*map.other_grouping_expressions)];
        self.grouped_map(map.func.as_ref(), &sides)
    }

    pub(crate) fn python_table(&mut self, udtf: &Udtf) -> Result<Relation> {
        Ok(Relation::TableFunction(Box::new(self.udtf(udtf)?.call(self.exprs(&udtf.arguments)?))))
    }

    pub(crate) fn register_function(&mut self, udf: &Udf) -> Result<Statement> {
        self.udf(udf).map(registration)
    }

    pub(crate) fn register_table_function(&mut self, udtf: &Udtf) -> Result<Statement> {
        self.udtf(udtf).map(registration)
    }

    fn grouped_map(
        &mut self,
        udf: Option<&Udf>,
        inputs: &[(&Option<Box<wire::Relation>>, &[wire::Expression])],
    ) -> Result<Relation> {
        let function = self.udf(required(udf)?)?;
        let inputs = inputs.iter().map(|(input, keys)| Ok((self.input(input)?, self.exprs(keys)?)));
        Ok(Relation::PythonMap(Box::new(PythonMap { function, inputs: inputs.collect::<Result<_>>()? })))
    }

    fn udf(&self, udf: &Udf) -> Result<Arc<PythonFunction>> {
        let Function::PythonUdf(python) = required(udf.function.as_ref())? else {
            return Err(Error::unsupported(
                "Headrace has no JVM, so it cannot run a Java or Scala function. Write it in Python.",
            ));
        };
        self.define(&Definition {
            name: &udf.function_name,
            deterministic: udf.deterministic,
            eval_type: python.eval_type,
            returns: required(python.output_type.as_ref())?,
            pickle: &python.command,
            python_version: &python.python_ver,
        })
    }

    fn udtf(&self, udtf: &Udtf) -> Result<Arc<PythonFunction>> {
        let TableFunction::PythonUdtf(python) = required(udtf.function.as_ref())?;
        self.define(&Definition {
            name: &udtf.function_name,
            deterministic: udtf.deterministic,
            eval_type: python.eval_type,
            returns: python
                .return_type
                .as_ref()
                .ok_or_else(|| unsupported("a UDTF with `analyze`. Give it a `returnType`"))?,
            pickle: &python.command,
            python_version: &python.python_ver,
        })
    }

    fn define(&self, definition: &Definition) -> Result<Arc<PythonFunction>> {
        check_code_allowed()?;
        let Definition { name, deterministic, eval_type, returns, pickle, python_version } = *definition;
        let ((shape, values, iterates), returns) = (kind(eval_type)?, value_type(&from_wire(returns)?));
        if !matches!((shape, &returns), (Shape::Scalar | Shape::Aggregate, _) | (_, DataType::Struct(_))) {
            return Err(Error::invalid(format!(
                "`{name}` makes rows, so it needs a schema, and not the type {returns}."
            )));
        }
        let files =
            self.state.artifacts.iter().filter_map(|(path, bytes)| Some((path.strip_prefix("pyfiles/")?, bytes)));
        if pickle.len() + files.clone().map(|(_, bytes)| bytes.len()).sum::<usize>() > MOST_BYTES {
            return Err(Error::unsupported(format!(
                "`{name}`, the values that it uses and --py-files are together over the limit of {} MiB. \
                 Have the function load large values from a file.",
                MOST_BYTES >> 20
            )));
        }
        let workspace = Workspace {
            session: self.session_id.to_owned(),
            working_dir: self.state.working_dir.clone(),
            files: files.map(|(name, bytes)| (name.to_owned(), Arc::new(bytes.to_vec().into()))).collect(),
        };
        Ok(Arc::new(PythonFunction {
            name: name.to_owned(),
            shape,
            values,
            iterates,
            deterministic,
            returns,
            pickle: pickle.to_vec(),
            python_version: python_version.to_owned(),
            workspace: Arc::new(workspace),
        }))
    }
}

fn registration(function: Arc<PythonFunction>) -> Statement {
    let name = function.name.clone();
    Statement::Session(SessionStatement::CreateFunction {
        name,
        function: function.registered(),
        replace: true,
        if_not_exists: false,
    })
}
