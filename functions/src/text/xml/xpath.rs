//! XPath 1.0 over XML text.

use std::sync::Arc;

use arrow::array::{ArrayRef, ListBuilder, StringViewBuilder};
use headrace_plan::DataType::{Boolean, Double, Float, Int, Long, Short};
use headrace_plan::{DataType, Error, Result};
use sxd_xpath::nodeset::Node;
use sxd_xpath::{Context, Factory, Value};

use super::{STRING, parse};
use crate::kernel::Output;
use crate::{Args, Call, Family, Function, Kernel, Typed};

pub(in crate::text) static FAMILY: Family = Family {
    functions: &[
        Function::scalar("xpath", 2, 2, |call| xpath(call, DataType::array(STRING)))
            .differing("In all the `xpath` functions, a document with a namespace or an internal DTD is refused."),
        Function::scalar("xpath_string", 2, 2, |call| xpath(call, STRING)),
        Function::scalar("xpath_boolean", 2, 2, |call| xpath(call, Boolean)),
        Function::scalar("xpath_short", 2, 2, |call| xpath(call, Short)),
        Function::scalar("xpath_int", 2, 2, |call| xpath(call, Int)),
        Function::scalar("xpath_long", 2, 2, |call| xpath(call, Long)),
        Function::scalar("xpath_float", 2, 2, |call| xpath(call, Float)),
        Function::scalar("xpath_double xpath_number", 2, 2, |call| xpath(call, Double)),
    ],
    kernels: &[&XPATH],
};

fn xpath(mut call: Call, result: DataType) -> Result<Typed> {
    crate::text::expect_strings(&mut call)?;
    call.fold_arg(1)?;
    call.run(&XPATH, result)
}

static XPATH: Kernel = Kernel::new("xpath", |args| match args.setup.result {
    STRING => scalars(args, |value| value.string()),
    Boolean => scalars(args, |value| value.boolean()),
    Short => scalars(args, |value| value.number() as i32 as i16),
    Int => scalars(args, |value| value.number() as i32),
    Long => scalars(args, |value| value.number() as i64),
    Float => scalars(args, |value| value.number() as f32),
    Double => scalars(args, |value| value.number()),
    _ => node_values(args),
})
.raising();

fn scalars<O: Output>(args: &Args, convert: impl Fn(Value) -> O) -> Result<ArrayRef> {
    let mut builder = O::builder(args.rows());
    evaluate(args, |value| {
        O::append(&mut builder, value.map(&convert));
        Ok(())
    })?;
    O::finish(builder, args.result_type())
}

/// As in the DOM, an element has no value of its own.
fn node_values(args: &Args) -> Result<ArrayRef> {
    let own_value = |node: Node| (!matches!(node, Node::Element(_) | Node::Root(_))).then(|| node.string_value());
    let mut lists = ListBuilder::new(StringViewBuilder::new());
    evaluate(args, |value| {
        match value {
            None => lists.append_null(),
            Some(Value::Nodeset(nodes)) => lists.append_value(nodes.document_order().into_iter().map(own_value)),
            Some(_) => return Err(Error::failed("The path of `xpath` must select nodes.")),
        }
        Ok(())
    })?;
    Ok(Arc::new(lists.finish()))
}

/// Gives `push` each row's value, or `None` where an argument is NULL or empty.
fn evaluate(args: &Args, mut push: impl FnMut(Option<Value>) -> Result<()>) -> Result<()> {
    let (documents, path) = (args.column::<&str>(0)?, args.column::<&str>(1)?.get(0).unwrap_or_default());
    let invalid = |cause: &dyn std::fmt::Display| Error::failed(format!("The XPath `{path}` is invalid: {cause}."));
    let outside_literals = path.split(['\'', '"']).step_by(2);
    if outside_literals.into_iter().any(|part| part.replace("::", "").contains(':')) {
        return Err(Error::unsupported("Headrace does not take an XPath with namespaces."));
    }
    let compiled = Factory::new().build(path).map_err(|cause| invalid(&cause))?;
    for row in 0..args.rows() {
        let Some((xml, compiled)) = documents.get(row).filter(|xml| !xml.is_empty()).zip(compiled.as_ref()) else {
            push(None)?;
            continue;
        };
        let package = parse(xml)?.ok_or_else(|| Error::failed(format!("`{xml}` is not well-formed XML.")))?;
        let value =
            compiled.evaluate(&Context::new(), package.as_document().root()).map_err(|cause| invalid(&cause))?;
        push(Some(value))?;
    }
    Ok(())
}
