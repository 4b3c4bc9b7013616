//! Finds the schema of JSON records.

use std::collections::BTreeMap;

use headrace_plan::{DataType, Field, Result, StructField};

use super::decode::{malformed, too_large};
use super::options::{JsonOptions, ParseMode};
use super::tape::{Document, Kind, Position, Tape};

/// The schema of the records seen so far. Inferences over parts of the input can be merged.
pub struct Inference {
    options: JsonOptions,
    tape: Tape,
    members: Members,
}

#[derive(Debug, Clone, Default)]
struct Members {
    /// In the order in which they were met, which is most likely that of the next object too.
    shapes: Vec<(String, Shape)>,
    places: BTreeMap<String, usize>,
}

impl Members {
    /// Adds the name if it is new.
    fn place_of(&mut self, name: &str) -> usize {
        self.places.get(name).copied().unwrap_or_else(|| {
            self.places.insert(name.to_owned(), self.shapes.len());
            self.shapes.push((name.to_owned(), Shape::Unknown));
            self.shapes.len() - 1
        })
    }
}

/// A type that is widened in place.
#[derive(Debug, Clone, Default)]
enum Shape {
    #[default]
    Unknown,
    Leaf(DataType),
    Array(Box<Shape>),
    Object(Members),
}

impl Inference {
    pub fn new(options: &JsonOptions) -> Self {
        Self { options: options.clone(), tape: Tape::new(options.syntax), members: Members::default() }
    }

    /// Adds a line of a file, or a whole file.
    pub fn add(&mut self, record: &str) -> Result<()> {
        self.tape.clear();
        let is_well_formed =
            match self.tape.has_room_for(record).then(|| self.tape.push(record)).ok_or_else(too_large)? {
                Document::Blank => true,
                Document::Malformed => false,
                Document::Value(root) => {
                    Observer { tape: &self.tape, options: &self.options }.record(root, &mut self.members)
                }
            };
        match self.options.mode {
            ParseMode::Permissive
                if !is_well_formed && !self.members.places.contains_key(&self.options.corrupt_column) =>
            {
                let place = self.members.place_of(&self.options.corrupt_column);
                self.members.shapes[place].1 = Shape::Leaf(DataType::String);
            }
            ParseMode::FailFast if !is_well_formed => return Err(malformed(record)),
            _ => {}
        }
        Ok(())
    }

    pub fn merge(&mut self, other: Self) {
        merge_members(&mut self.members, other.members);
    }

    /// In order of name.
    pub fn fields(&self) -> Vec<Field> {
        let fields = fields_of(&self.members, &self.options);
        fields.into_iter().map(Field::from).collect()
    }
}

/// The type of one document, as `schema_of_json` gives it; `None` if it is malformed.
pub(super) fn infer_value(text: &str, options: &JsonOptions) -> Option<DataType> {
    let (mut tape, mut shape) = (Tape::new(options.syntax), Shape::Unknown);
    match tape.push(text) {
        Document::Malformed => return None,
        Document::Blank => {}
        Document::Value(root) => Observer { tape: &tape, options }.value(root, &mut shape),
    }
    Some(shape.data_type(options).unwrap_or_else(|| match shape {
        Shape::Object(_) => DataType::Struct(Vec::new()),
        Shape::Array(element) if matches!(*element, Shape::Object(_)) => DataType::array(DataType::Struct(Vec::new())),
        _ => DataType::String,
    }))
}

struct Observer<'a> {
    tape: &'a Tape,
    options: &'a JsonOptions,
}

impl Observer<'_> {
    /// False, with nothing added, unless the record is made of objects.
    fn record(&self, root: Position, members: &mut Members) -> bool {
        let is_row = |at| matches!(self.tape.kind(at), Kind::Object | Kind::Null);
        if self.tape.kind(root) == Kind::Array && self.tape.children(root).all(is_row) {
            self.tape.children(root).for_each(|row| self.object(row, members));
            return true;
        }
        is_row(root).then(|| self.object(root, members)).is_some()
    }

    fn object(&self, object: Position, members: &mut Members) {
        let mut place = 0;
        for (name, value) in self.tape.members(object) {
            if members.shapes.get(place).is_none_or(|(expected, _)| expected != name) {
                place = members.place_of(name);
            }
            self.value(value, &mut members.shapes[place].1);
            place += 1;
        }
    }

    fn value(&self, at: Position, shape: &mut Shape) {
        let kind = self.tape.kind(at);
        match (kind, &*shape) {
            (Kind::Null, _) | (_, Shape::Leaf(DataType::String)) => return,
            (Kind::Integer | Kind::Float, Shape::Leaf(DataType::Double)) if !self.options.primitives_as_string => {
                return;
            }
            (Kind::Integer, Shape::Leaf(DataType::Long)) if self.tape.text(at).len() < 19 => return,
            (Kind::String, _) if self.tape.text(at).is_empty() => return,
            (Kind::Object, Shape::Unknown) => *shape = Shape::Object(Members::default()),
            (Kind::Array, Shape::Unknown) => *shape = Shape::Array(Box::default()),
            _ => {}
        }
        match (kind, shape) {
            (Kind::Object, Shape::Object(members)) => self.object(at, members),
            (Kind::Array, Shape::Array(element)) => self.tape.children(at).for_each(|item| self.value(item, element)),
            (_, shape) => shape.merge(Shape::Leaf(self.leaf_type(kind, self.tape.text(at)))),
        }
    }

    fn leaf_type(&self, kind: Kind, text: &str) -> DataType {
        let options = self.options;
        let decimal = || options.prefers_decimal.then(|| decimal_type(text)).flatten();
        match kind {
            Kind::String => decimal().unwrap_or_else(|| {
                let is_timestamp = options.infers_timestamp && options.times.timestamp(text).is_some();
                if is_timestamp { DataType::Timestamp } else { DataType::String }
            }),
            _ if options.primitives_as_string => DataType::String,
            Kind::Boolean => DataType::Boolean,
            Kind::Integer if text.len() < 19 || text.parse::<i64>().is_ok() => DataType::Long,
            Kind::Integer => decimal_type(text).unwrap_or(DataType::Double),
            Kind::Float => decimal().unwrap_or(DataType::Double),
            Kind::Null | Kind::Array | Kind::Object => DataType::String,
        }
    }
}

/// The narrowest decimal that holds a number as it is written.
pub(super) fn decimal_type(text: &str) -> Option<DataType> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = || whole.bytes().filter(|byte| *byte != b',').chain(fraction.bytes());
    if digits().next().is_none() || !digits().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let scale = fraction.len() as i64 - i64::from(exponent.parse::<i32>().ok()?);
    let precision = (digits().skip_while(|digit| *digit == b'0').count() as i64).max(1).max(scale) - scale.min(0);
    (precision <= DataType::MAX_PRECISION.into()).then_some(DataType::Decimal(precision as u8, scale.max(0) as u8))
}

impl Shape {
    fn merge(&mut self, other: Self) {
        match (self, other) {
            (_, Self::Unknown) => {}
            (this @ Self::Unknown, other) => *this = other,
            (Self::Leaf(this), Self::Leaf(other)) if *this == other => {}
            (Self::Leaf(this), Self::Leaf(other)) => *this = wider(this, &other),
            (Self::Array(this), Self::Array(other)) => this.merge(*other),
            (Self::Object(this), Self::Object(other)) => merge_members(this, other),
            (this, _) => *this = Self::Leaf(DataType::String),
        }
    }

    /// `None` for a value that makes no column, such as an empty object.
    fn data_type(&self, options: &JsonOptions) -> Option<DataType> {
        match self {
            Self::Unknown => (!options.drops_null_columns).then_some(DataType::String),
            Self::Leaf(data_type) => Some(data_type.clone()),
            Self::Array(element) => element.data_type(options).map(DataType::array),
            Self::Object(members) => {
                Some(fields_of(members, options)).filter(|fields| !fields.is_empty()).map(DataType::Struct)
            }
        }
    }
}

fn merge_members(members: &mut Members, others: Members) {
    for (name, shape) in others.shapes {
        let place = members.place_of(&name);
        members.shapes[place].1.merge(shape);
    }
}

fn fields_of(members: &Members, options: &JsonOptions) -> Vec<StructField> {
    let field = |(name, place): (&String, &usize)| {
        Some(StructField { name: name.clone(), data_type: members.shapes[*place].1.data_type(options)? })
    };
    members.places.iter().filter(|(name, _)| !name.is_empty()).filter_map(field).collect()
}

/// The type that holds two different types.
pub(super) fn wider(left: &DataType, right: &DataType) -> DataType {
    if !left.is_numeric() || !right.is_numeric() {
        return DataType::String;
    }
    let whole_and_scale = |number: &DataType| match number {
        DataType::Decimal(precision, scale) => Some((precision - scale, *scale)),
        DataType::Long => Some((20, 0)),
        _ => None,
    };
    match whole_and_scale(left).zip(whole_and_scale(right)).map(|(l, r)| (l.0.max(r.0), l.1.max(r.1))) {
        Some((whole, scale)) if whole + scale <= DataType::MAX_PRECISION => DataType::Decimal(whole + scale, scale),
        _ => DataType::Double,
    }
}
