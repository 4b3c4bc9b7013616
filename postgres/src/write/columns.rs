//! How a result's columns go into a table's.

use headrace_plan::{Error, Field, Result};
use itertools::Itertools;
use postgres_protocol::escape::escape_identifier;
use tokio_postgres::types::{Kind, Type};

use super::encode::Wire;
use crate::declared_digits;
use crate::name::position;
use crate::session::{Session, fault};

/// The table's column for each of the result's. In SQL, the table is `old`, and the staged rows are `new`.
pub struct Columns(Vec<Column>);

pub struct Column {
    name: String,
    /// The table's name for it, in quotes.
    pub quoted: String,
    /// Its type, without any length, since a cast would cut text short where an assignment fails.
    pub type_name: String,
    /// The staged value, in that type.
    pub staged: String,
    /// What follows `staged` to round it as the table does, such as `(10,2)`.
    pub precision: String,
    /// The condition that the table would round the staged value, if its type can.
    pub is_rounded: Option<String>,
    /// The server reads what we send as a value of that type.
    is_direct: bool,
}

fn reads(own: &Type, wire: &Wire) -> bool {
    match own.kind() {
        Kind::Array(item) => wire.is_array && *item == wire.leaf,
        _ if wire.is_array => false,
        Kind::Enum(_) => wire.leaf == Type::TEXT,
        _ => *own == wire.leaf || wire.leaf == Type::TEXT && matches!(*own, Type::VARCHAR | Type::BPCHAR | Type::JSON),
    }
}

fn precision(own: &Type, modifier: i32) -> Option<String> {
    match *own {
        Type::NUMERIC => declared_digits(modifier).map(|(precision, scale)| format!("({precision},{scale})")),
        Type::TIME | Type::TIMESTAMP | Type::TIMESTAMPTZ if modifier >= 0 => Some(format!("({modifier})")),
        _ => None,
    }
}

/// The type that holds the values of `own` and those between them.
fn finest(own: &Type) -> Option<&'static str> {
    match *own {
        Type::DATE | Type::TIMESTAMP | Type::TIMESTAMPTZ => Some("timestamptz"),
        Type::INT2 | Type::INT4 | Type::INT8 | Type::NUMERIC => Some("numeric"),
        Type::FLOAT4 => Some("float8"),
        _ => None,
    }
}

impl Columns {
    pub async fn of(session: &Session, table: &str, fields: &[Field], wires: &[Wire]) -> Result<Self> {
        let statement = session.client.prepare(&format!("SELECT * FROM {table}")).await.map_err(fault)?;
        let names = statement.columns().iter().map(tokio_postgres::Column::name);
        let column = |(number, (field, wire)): (usize, (&Field, &Wire))| {
            let Some(own) = position(names.clone(), &field.name).map(|place| &statement.columns()[place]) else {
                let message = format!("The table {table} has no column `{}`.", field.name);
                return Err(
                    Error::analysis("COLUMN_NOT_DEFINED_IN_TABLE", message).suggesting(&field.name, names.clone())
                );
            };
            let type_name = [own.type_().schema(), own.type_().name()].map(escape_identifier).join(".");
            let staged = format!("new.c{number}::{type_name}");
            let precision = precision(own.type_(), own.type_modifier()).unwrap_or_default();
            Ok(Column {
                name: field.name.clone(),
                quoted: escape_identifier(own.name()),
                is_rounded: finest(own.type_()).map(|finest| format!("{staged}{precision} <> new.c{number}::{finest}")),
                staged,
                type_name,
                precision,
                is_direct: reads(own.type_(), wire),
            })
        };
        fields.iter().zip(wires).enumerate().map(column).try_collect().map(Self)
    }

    pub fn are_direct(&self) -> bool {
        self.0.iter().all(|column| column.is_direct)
    }

    pub fn list(&self, text: impl Fn(&Column) -> Option<String>) -> String {
        self.0.iter().filter_map(text).join(", ")
    }

    pub fn names(&self) -> String {
        self.list(|column| Some(column.quoted.clone()))
    }

    /// By the result's name for it.
    pub fn find(&self, name: &str) -> Result<&Column> {
        let names = self.0.iter().map(|column| column.name.as_str());
        position(names.clone(), name).map(|place| &self.0[place]).ok_or_else(|| {
            Error::analysis("UNRESOLVED_COLUMN", format!("The result has no column `{name}`.")).suggesting(name, names)
        })
    }
}
