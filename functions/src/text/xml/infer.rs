//! Finds the schema of an XML document.

use std::collections::BTreeMap;

use headrace_plan::DataType::{Array, Boolean, Date, Double, Long, Null, Struct, Timestamp};
use headrace_plan::{DataType, Result, StructField};
use sxd_document::dom::Element;

use super::{XmlOptions, elements, text_of};
use crate::time::formats::TimeReader;

pub(super) fn schema(root: Element, options: &XmlOptions, times: &TimeReader) -> Result<DataType> {
    let inferred = Inference { options, times }.element(root, true)?;
    Ok(inferred.map_leaves(&|leaf| if *leaf == Null { DataType::String } else { leaf.clone() }))
}

struct Inference<'a> {
    options: &'a XmlOptions,
    times: &'a TimeReader,
}

impl Inference<'_> {
    fn element(&self, element: Element, is_root: bool) -> Result<DataType> {
        let mut fields: BTreeMap<String, DataType> =
            self.options.attributes(element).map(|(name, value)| (name, self.leaf(value.trim()))).collect();
        for child in elements(element) {
            let (name, data_type) = (child.name().local_part(), self.element(child, false)?);
            let merged = match fields.remove(name) {
                Some(earlier) => self.merge(earlier, DataType::array(data_type)),
                None => data_type,
            };
            fields.insert(name.to_owned(), merged);
        }
        match self.leaf(&text_of(element)?) {
            own if fields.is_empty() && !is_root => return Ok(own),
            Null => {}
            own => drop(fields.insert(self.options.value_tag.clone(), own)),
        }
        Ok(to_struct(fields))
    }

    fn leaf(&self, text: &str) -> DataType {
        match text {
            "" => Null,
            _ if text.parse::<i64>().is_ok() => Long,
            _ if text.parse::<f64>().is_ok_and(f64::is_finite) => Double,
            _ if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") => Boolean,
            _ if !text.contains(':') && self.times.date(text).is_some() => Date,
            _ if self.times.timestamp(text).is_some() => Timestamp,
            _ => DataType::String,
        }
    }

    fn merge(&self, left: DataType, right: DataType) -> DataType {
        match (left, right) {
            (Null, other) | (other, Null) => other,
            (Array(left), Array(right)) => DataType::array(self.merge(*left, *right)),
            (Array(item), other) | (other, Array(item)) => DataType::array(self.merge(*item, other)),
            (Struct(left), Struct(right)) => {
                let mut fields = BTreeMap::new();
                for StructField { name, data_type } in left.into_iter().chain(right) {
                    let merged = self.merge(fields.remove(&name).unwrap_or(Null), data_type);
                    fields.insert(name, merged);
                }
                to_struct(fields)
            }
            (fields @ Struct(_), leaf) | (leaf, fields @ Struct(_)) => {
                self.merge(fields, to_struct([(self.options.value_tag.clone(), leaf)].into()))
            }
            (Long, Double) | (Double, Long) => Double,
            (Date, Timestamp) | (Timestamp, Date) => Timestamp,
            (left, right) if left == right => left,
            _ => DataType::String,
        }
    }
}

fn to_struct(fields: BTreeMap<String, DataType>) -> DataType {
    Struct(fields.into_iter().map(|(name, data_type)| StructField { name, data_type }).collect())
}
