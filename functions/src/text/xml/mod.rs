//! XML in strings.
//!
//! `from_xml` and `to_xml` only change the notation between XML and JSON. `from_json` and `to_json`
//! then deal with types, formats and parse modes.

mod infer;
mod read;
mod write;
pub(super) mod xpath;

use headrace_plan::relation::Options;
use headrace_plan::{DataType, Error, Result};
use serde::{Deserialize, Serialize};
use sxd_document::Package;
use sxd_document::dom::Element;

use super::STRING;
use crate::errors::mismatch;
use crate::json::functions::{parse_schema_or_type, take_options};
use crate::names::first_argument_only;
use crate::time::formats::TimeReader;
use crate::time::zone::Zone;
use crate::types::sql_name;
use crate::{Call, Family, Function, Typed};

/// The options that mean what they mean for JSON.
const SHARED_OPTIONS: [&str; 5] = ["mode", "dateFormat", "timestampFormat", "timestampNTZFormat", "timeZone"];
/// The deepest nesting of elements.
const MAX_DEPTH: usize = 500;

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::scalar("from_xml", 2, 3, from_xml).named(first_argument_only).differing(
            "The XML functions take the options `rowTag`, `attributePrefix`, `valueTag`, `excludeAttribute`, `mode`, \
             `timeZone` and the date formats. They refuse namespaces, maps, and text among elements.",
        ),
        Function::scalar("to_xml", 1, 2, to_xml).named(first_argument_only),
        Function::scalar("schema_of_xml", 1, 2, schema_of_xml).named(first_argument_only),
    ],
    kernels: &[&read::TO_JSON, &write::FROM_JSON],
};

#[derive(Serialize, Deserialize)]
struct XmlOptions {
    row_tag: String,
    attribute_prefix: String,
    value_tag: String,
    excludes_attributes: bool,
    shared: Options,
}

impl XmlOptions {
    fn take(call: &mut Call, index: usize) -> Result<Self> {
        let mut given = take_options(call, index)?;
        let excludes_attributes = given.flag("excludeAttribute")?.unwrap_or(false);
        given.take("excludeAttribute");
        let options = Self {
            row_tag: given.take("rowTag").unwrap_or_else(|| "ROW".to_owned()),
            attribute_prefix: given.take("attributePrefix").unwrap_or_else(|| "_".to_owned()),
            value_tag: given.take("valueTag").unwrap_or_else(|| "_VALUE".to_owned()),
            excludes_attributes,
            shared: SHARED_OPTIONS.iter().filter_map(|name| Some((name, given.take(name)?))).collect(),
        };
        match given.iter().next() {
            Some((name, _)) => Err(Error::unsupported(format!("Headrace does not support the XML option `{name}`."))),
            None => Ok(options),
        }
    }

    /// The shared options, as an argument of a JSON function.
    fn as_map(&self, call: &Call) -> Result<Typed> {
        let pairs = call
            .semantics
            .call("map", self.shared.iter().flat_map(|(name, value)| [name, value].map(Typed::string)).collect())?;
        call.semantics.cast(pairs, &DataType::map(STRING, STRING))
    }

    /// Each attribute's field name and value.
    fn attributes<'a>(&self, element: Element<'a>) -> impl Iterator<Item = (String, &'a str)> {
        let attributes = if self.excludes_attributes { Vec::new() } else { element.attributes() };
        attributes
            .into_iter()
            .map(|attribute| (format!("{}{}", self.attribute_prefix, attribute.name().local_part()), attribute.value()))
    }
}

/// `None` if the text is not well formed.
fn parse(xml: &str) -> Result<Option<Package>> {
    // Spark takes a prefix for part of a name, which a parser that knows namespaces cannot do.
    if xml.contains("xmlns") || xml.contains("<!ENTITY") {
        return Err(Error::unsupported("Headrace does not take XML with namespaces or an internal DTD."));
    }
    let Ok(package) = sxd_document::parser::parse(xml) else { return Ok(None) };
    let mut pending: Vec<(Element, usize)> = root(&package).map(|root| (root, 1)).into_iter().collect();
    while let Some((element, depth)) = pending.pop() {
        if depth > MAX_DEPTH {
            return Err(Error::unsupported(format!("XML may nest at most {MAX_DEPTH} elements deep.")));
        }
        pending.extend(elements(element).map(|child| (child, depth + 1)));
        // The parser makes a node of each entity, where the DOM has one node for a run of text.
        for run in
            element.children().chunk_by(|a, b| a.text().is_some() && b.text().is_some()).filter(|run| run.len() > 1)
        {
            let texts: Vec<_> = run.iter().filter_map(|child| child.text()).collect();
            texts[0].set_text(&texts.iter().map(|text| text.text()).collect::<String>());
            texts[1..].iter().for_each(|text| text.remove_from_parent());
        }
    }
    Ok(Some(package))
}

fn root(package: &Package) -> Option<Element<'_>> {
    package.as_document().root().children().iter().find_map(|child| child.element())
}

fn elements(parent: Element<'_>) -> impl Iterator<Item = Element<'_>> {
    parent.children().into_iter().filter_map(|child| child.element())
}

/// An element's own text, without the white space around it.
fn text_of(element: Element) -> Result<String> {
    let text: String = element.children().iter().filter_map(|child| Some(child.text()?.text())).collect();
    if !text.trim().is_empty() && elements(element).next().is_some() {
        return Err(Error::unsupported("Headrace does not read an XML element that has both text and elements."));
    }
    Ok(text.trim().to_owned())
}

fn from_xml(mut call: Call) -> Result<Typed> {
    let options = XmlOptions::take(&mut call, 2)?;
    let schema = call.fold_arg(1)?.clone();
    let data_type = parse_schema_or_type(&schema.constant_string().unwrap_or_default())?;
    let DataType::Struct(fields) = &data_type else {
        return Err(Error::analysis(
            "INVALID_SCHEMA",
            format!("`from_xml` makes a struct, not {}.", sql_name(&data_type)),
        ));
    };
    read::check(&data_type)?;
    call.args.truncate(1);
    crate::text::expect_strings(&mut call)?;
    let (semantics, shared) = (call.semantics, options.as_map(&call)?);
    semantics.call("from_json", vec![call.run_with(&read::TO_JSON, &(options, fields), STRING)?, schema, shared])
}

fn to_xml(mut call: Call) -> Result<Typed> {
    let options = XmlOptions::take(&mut call, 1)?;
    if !matches!(call.type_of(0), DataType::Struct(_)) {
        return Err(call.wrong_type(0, "a struct"));
    }
    call.args[0] = call.semantics.call("to_json", vec![call.take(0), options.as_map(&call)?])?;
    call.run_with(&write::FROM_JSON, &options, STRING)
}

fn schema_of_xml(mut call: Call) -> Result<Typed> {
    let options = XmlOptions::take(&mut call, 1)?;
    let xml = call
        .fold_arg(0)?
        .constant_string()
        .ok_or_else(|| mismatch("UNEXPECTED_NULL", "`schema_of_xml` takes a string that is not NULL."))?;
    let package = parse(&xml)?;
    let root = package
        .as_ref()
        .and_then(root)
        .ok_or_else(|| Error::failed(format!("`schema_of_xml` was given `{xml}`, which is not XML.")))?;
    let times = TimeReader::new(&options.shared, Zone::parse(&call.semantics.time_zone)?)?;
    Ok(Typed::string(sql_name(&infer::schema(root, &options, &times)?)))
}
