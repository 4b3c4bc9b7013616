//! The SQL that compares the views `diff_a` and `diff_b`.
//!
//! Rows that match exactly cancel out first. The rest are paired by their key, or without one by their columns that
//! hold no floating-point value, and among equals in sorted order. So a key need not be unique.

use headrace_plan::DataType;
use headrace_plan::quoting::{quoted_name, script_literal};
use headrace_plan::types::contains;

pub struct Column {
    pub name: String,
    /// Its place in each view.
    pub places: [usize; 2],
    pub data_type: DataType,
    /// The two views hold it in different types.
    pub is_cast: bool,
    pub is_key: bool,
}

pub struct Comparison {
    pub columns: Vec<Column>,
    /// How many columns each view has.
    pub widths: [usize; 2],
    pub relative: f64,
    pub absolute: f64,
}

fn joined(items: impl Iterator<Item = String>, separator: &str) -> String {
    items.collect::<Vec<_>>().join(separator)
}

/// The value with each map as its sorted entries, since maps cannot be compared. `depth` keeps lambdas' names apart.
fn comparable(value: &str, data_type: &DataType, depth: usize) -> String {
    let item = format!("x{depth}");
    let inner = |value: &str, data_type: &DataType| comparable(value, data_type, depth + 1);
    match data_type {
        _ if !contains(data_type, &|inner| matches!(inner, DataType::Map(..))) => value.to_owned(),
        DataType::Array(element) => format!("transform({value}, {item} -> {})", inner(&item, element)),
        DataType::Map(key, entry) => {
            let (key, entry) = (inner(&format!("{item}.key"), key), inner(&format!("{item}.value"), entry));
            format!(
                "sort_array(transform(map_entries({value}), {item} -> named_struct('key', {key}, 'value', {entry})))"
            )
        }
        DataType::Struct(fields) => {
            let fields = fields.iter().map(|field| {
                format!(
                    "{}, {}",
                    script_literal(&field.name),
                    inner(&format!("{value}.{}", quoted_name(&field.name)), &field.data_type)
                )
            });
            format!("if({value} IS NULL, NULL, named_struct({}))", joined(fields, ", "))
        }
        _ => value.to_owned(),
    }
}

impl Comparison {
    pub fn sizes() -> String {
        "SELECT 'a' kind, count(*) `rows` FROM diff_a UNION ALL SELECT 'b', count(*) FROM diff_b".to_owned()
    }

    /// A row for each kind of difference that there is.
    pub fn counts(&self) -> String {
        let changes = self.each(|place, _| format!("sum(d{place})"));
        format!(
            "{} SELECT kind, count(*) `rows`, array({changes}) changes FROM differences GROUP BY kind",
            self.differences()
        )
    }

    /// The first rows of each kind, by their keys.
    pub fn samples(&self, count: u16) -> String {
        let texts = |side: char| {
            self.each(|place, column| match column.data_type {
                DataType::Binary => format!("hex({side}{place})"),
                _ => format!("flow_text({side}{place})"),
            })
        };
        let mut order: Vec<_> = self.columns.iter().enumerate().collect();
        order.sort_by_key(|(_, column)| !column.is_key);
        let order = joined(order.iter().map(|(place, _)| format!("a{place}, b{place}")), ", ");
        format!(
            "{} SELECT kind, array({}) changes, array({}) a, array({}) b
             FROM (SELECT *, row_number() OVER (PARTITION BY kind ORDER BY {order}) place FROM differences)
             WHERE place <= {count} ORDER BY place",
            self.differences(),
            self.each(|place, _| format!("d{place}")),
            texts('a'),
            texts('b'),
        )
    }

    fn each(&self, text: impl Fn(usize, &Column) -> String) -> String {
        joined(self.columns.iter().enumerate().map(|(place, column)| text(place, column)), ", ")
    }

    /// Defines `differences`: the `kind`, and for column N its values `aN` and `bN`, and `dN`, which is 1 if they differ.
    fn differences(&self) -> String {
        let has_key = self.columns.iter().any(|column| column.is_key);
        let pairs = |column: &Column| {
            if has_key { column.is_key } else { !contains(&column.data_type, &DataType::is_floating) }
        };
        let (paired, others): (Vec<_>, Vec<_>) = self.columns.iter().enumerate().partition(|(_, column)| pairs(column));
        let keys: Vec<String> = paired.iter().map(|(place, _)| format!("c{place}")).collect();
        let partition = if keys.is_empty() { String::new() } else { format!("PARTITION BY {}", keys.join(", ")) };
        // Noise in one value must not decide the order before the next value has been looked at.
        let coarse = others.iter().map(|(place, column)| match column.data_type {
            DataType::Double => format!("CAST(c{place} AS FLOAT)"),
            _ => format!("c{place}"),
        });
        let order = joined(coarse.chain([self.each(|place, _| format!("c{place}"))]), ", ");
        let unmatched = |own: char, other: char| {
            format!(
                "SELECT *, row_number() OVER ({partition} ORDER BY {order}) n
                 FROM (SELECT * FROM rows_{own} EXCEPT ALL SELECT * FROM rows_{other})"
            )
        };
        let on = joined(keys.iter().map(|key| format!("a.{key} <=> b.{key}")).chain(["a.n = b.n".to_owned()]), " AND ");
        let values = self.each(|place, column| {
            let close = self.close(&format!("a.c{place}"), &format!("b.c{place}"), &column.data_type, 0);
            format!("a.c{place} a{place}, b.c{place} b{place}, if({close}, 0, 1) d{place}")
        });
        let changed = if has_key { "array('changed')" } else { "array('a', 'b')" };
        format!(
            "WITH rows_a AS ({}), rows_b AS ({}),
             pairs AS (SELECT a.n in_a, b.n in_b, {values} FROM ({}) a FULL JOIN ({}) b ON {on}),
             differences AS (
                 SELECT *, explode(CASE WHEN in_b IS NULL THEN array('a') WHEN in_a IS NULL THEN array('b') ELSE {changed} END) kind
                 FROM pairs WHERE in_a IS NULL OR in_b IS NULL OR array_max(array({})) = 1
             )",
            self.rows(0, 'a'),
            self.rows(1, 'b'),
            unmatched('a', 'b'),
            unmatched('b', 'a'),
            self.each(|place, _| format!("d{place}")),
        )
    }

    /// Columns are named by their places, so no user's name is in the SQL.
    fn rows(&self, side: usize, name: char) -> String {
        let values = self.each(|place, Column { places, data_type, is_cast, .. }| match is_cast {
            true => format!("CAST(v{} AS {data_type}) c{place}", places[side]),
            false => format!("{} c{place}", comparable(&format!("v{}", places[side]), data_type, 0)),
        });
        let names = joined((0..self.widths[side]).map(|place| format!("v{place}")), ", ");
        format!("SELECT {values} FROM diff_{name} AS t({names})")
    }

    /// Whether two values are equal, within the tolerance for those in them that are floating-point.
    fn close(&self, a: &str, b: &str, data_type: &DataType, depth: usize) -> String {
        let (x, y) = (format!("x{depth}"), format!("y{depth}"));
        let inner = |a: &str, b: &str, data_type: &DataType| self.close(a, b, data_type, depth + 1);
        let field = |a: &str, b: &str, name: &str, data_type: &DataType| {
            inner(&format!("{a}.{}", quoted_name(name)), &format!("{b}.{}", quoted_name(name)), data_type)
        };
        let elements =
            |test| format!("size({a}) = size({b}) AND forall(zip_with({a}, {b}, ({x}, {y}) -> {test}), t -> t)");
        let nearly = match data_type {
            _ if !contains(data_type, &DataType::is_floating) => return format!("({a} <=> {b})"),
            DataType::Array(element) => elements(inner(&x, &y, element)),
            DataType::Map(key, value) => {
                elements(format!("{} AND {}", field(&x, &y, "key", key), field(&x, &y, "value", value)))
            }
            DataType::Struct(fields) => {
                let fields = fields.iter().map(|each| field(a, b, &each.name, &each.data_type));
                format!("{a} IS NOT NULL AND {b} IS NOT NULL AND {}", joined(fields, " AND "))
            }
            // NaN counts as greater than infinity.
            _ => format!(
                "abs({a} - {b}) < double('inf') AND abs({a} - {b}) <= greatest({:e}D * greatest(abs({a}), abs({b})), {:e}D)",
                self.relative, self.absolute
            ),
        };
        format!("({a} <=> {b} OR coalesce({nearly}, false))")
    }
}
