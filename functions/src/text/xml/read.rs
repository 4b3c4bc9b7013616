//! Rewrites XML as the JSON that a schema expects.

use headrace_plan::{DataType, Error, Result, StructField};
use sxd_document::dom::Element;

use super::{XmlOptions, elements, parse, root, text_of};
use crate::Kernel;
use crate::cast::format::{write_double, write_integer};
use crate::cast::parse::parse_decimal;
use crate::json::ParseMode;
use crate::json::tape::{write_number, write_string};
use crate::kernel::body;
use crate::time::formats::TimeReader;
use crate::time::zone::Zone;
use crate::types::contains;

pub(super) fn check(schema: &DataType) -> Result<()> {
    let is_refused = |inner: &DataType| match inner {
        DataType::Array(element) => matches!(**element, DataType::Array(_)),
        DataType::Struct(fields) => fields.iter().any(|field| field.name == "_corrupt_record"),
        other => matches!(other, DataType::Map(..) | DataType::Binary),
    };
    if contains(schema, &is_refused) {
        return Err(Error::unsupported(
            "Headrace's `from_xml` does not read maps, binary values, arrays of arrays or `_corrupt_record`.",
        ));
    }
    Ok(())
}

pub(super) static TO_JSON: Kernel = Kernel::prepared("xml_to_json", |setup| {
    let (options, fields): (XmlOptions, Vec<StructField>) = setup.parameters()?;
    let times = TimeReader::new(&options.shared, Zone::parse(&setup.time_zone)?)?;
    let reader = Reader { options, times };
    body(move |args| {
        let documents = args.column::<&str>(0)?;
        args.write_strings(|row, out| reader.document(documents.value(row), &fields, out).map(|()| true))
    })
})
.strict();

/// Its methods tell whether all that they wrote fits its type.
struct Reader {
    options: XmlOptions,
    times: TimeReader,
}

impl Reader {
    /// Spark keeps the elements before the first that does not fit.
    fn document(&self, xml: &str, fields: &[StructField], out: &mut String) -> Result<()> {
        let package = parse(xml)?;
        let root = package.as_ref().and_then(root);
        if root.map(|root| self.record(root, fields, out)).transpose()? == Some(true) {
            return Ok(());
        }
        if ParseMode::of(&self.options.shared) == ParseMode::FailFast {
            let message = format!("The XML `{xml}` is malformed or does not fit the schema, and the mode is FAILFAST.");
            return Err(Error::runtime("MALFORMED_RECORD_IN_PARSING", message));
        }
        out.clear();
        let Some(root) = root else {
            out.push_str("{}");
            return Ok(());
        };
        let mut is_dropping = false;
        for child in elements(root) {
            if let Some(field) = fields.iter().find(|field| !is_dropping && field.name == child.name().local_part()) {
                let item = if let DataType::Array(item) = &field.data_type { item } else { &field.data_type };
                is_dropping = !self.element(child, item, &mut String::new())?;
                if is_dropping && item.is_nested() {
                    return Err(Error::unsupported(format!(
                        "A value inside `{}` does not fit the schema in `{xml}`.",
                        field.name
                    )));
                }
            }
            if is_dropping {
                child.remove_from_parent();
            }
        }
        self.record(root, fields, out).map(drop)
    }

    fn element(&self, element: Element, data_type: &DataType, out: &mut String) -> Result<bool> {
        match data_type {
            DataType::Struct(fields) => self.record(element, fields, out),
            _ if elements(element).next().is_some() => Err(Error::unsupported(format!(
                "The XML element `{}` has elements, so read it as a struct.",
                element.name().local_part()
            ))),
            _ => Ok(self.leaf(&text_of(element)?, data_type, out)),
        }
    }

    fn record(&self, element: Element, fields: &[StructField], out: &mut String) -> Result<bool> {
        let (own_text, mut fits) = (text_of(element)?, true);
        out.push('{');
        for (index, StructField { name, data_type }) in fields.iter().enumerate() {
            out.extend((index > 0).then_some(','));
            write_string(name, out);
            out.push(':');
            let matching: Vec<Element> = elements(element).filter(|child| child.name().local_part() == name).collect();
            let attribute = self.options.attributes(element).find(|(known, _)| known == name).map(|(_, value)| value);
            let text = attribute
                .or(Some(own_text.as_str()).filter(|text| *name == self.options.value_tag && !text.is_empty()));
            match (data_type, matching.last(), text) {
                (DataType::Array(item), Some(_), _) => {
                    for (index, child) in matching.iter().enumerate() {
                        out.push(if index == 0 { '[' } else { ',' });
                        fits &= self.element(*child, item, out)?;
                    }
                    out.push(']');
                }
                (_, Some(child), _) => fits &= self.element(*child, data_type, out)?,
                (_, None, Some(text)) => fits &= self.leaf(text.trim(), data_type, out),
                (_, None, None) => out.push_str("null"),
            }
        }
        out.push('}');
        Ok(fits)
    }

    fn leaf(&self, text: &str, data_type: &DataType, out: &mut String) -> bool {
        match data_type {
            _ if text.is_empty() && *data_type != DataType::String => out.push_str("null"),
            DataType::Boolean if text == "1" || text.eq_ignore_ascii_case("true") => out.push_str("true"),
            DataType::Boolean if text == "0" || text.eq_ignore_ascii_case("false") => out.push_str("false"),
            DataType::Byte if let Ok(value) = text.parse::<i8>() => write_integer(out, value),
            DataType::Short if let Ok(value) = text.parse::<i16>() => write_integer(out, value),
            DataType::Int if let Ok(value) = text.parse::<i32>() => write_integer(out, value),
            DataType::Long if let Ok(value) = text.parse::<i64>() => write_integer(out, value),
            DataType::Float | DataType::Double if let Ok(value) = text.parse::<f64>() => {
                write_number(value, write_double, out)
            }
            _ => {
                write_string(text, out);
                return match data_type {
                    DataType::Decimal(precision, scale) => parse_decimal(text, *precision, *scale).is_some(),
                    DataType::Date => self.times.date(text).is_some(),
                    DataType::Timestamp => self.times.timestamp(text).is_some(),
                    DataType::TimestampNtz => self.times.timestamp_ntz(text).is_some(),
                    other => *other == DataType::String,
                };
            }
        }
        true
    }
}
