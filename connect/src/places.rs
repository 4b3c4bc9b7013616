//! The tables and paths that a query reads, so that a write empties only the caches that it outdates.

use async_trait::async_trait;
use headrace_plan::Result;
use headrace_plan::relation::Source;
use headrace_resolver::{Catalog, Table};
use parking_lot::Mutex;

#[derive(PartialEq)]
pub enum Place {
    /// `database.table`, in lower case.
    Table(String),
    Path(String),
}

impl Place {
    pub fn of(name: &[String], current_database: &str) -> Self {
        match name {
            [format, path] if path.contains('/') || format.eq_ignore_ascii_case("delta") => Self::Path(path.clone()),
            [.., database, table] => Self::Table(format!("{database}.{table}").to_lowercase()),
            _ => Self::Table(format!("{current_database}.{}", name.concat()).to_lowercase()),
        }
    }
}

/// Notes what is opened through it.
pub struct Watched<'a> {
    pub catalog: &'a dyn Catalog,
    pub current_database: &'a str,
    pub places: Mutex<Vec<Place>>,
}

#[async_trait]
impl Catalog for Watched<'_> {
    async fn open(&self, source: &Source) -> Result<Table> {
        match source {
            Source::Table { name, .. } => self.places.lock().push(Place::of(&name.0, self.current_database)),
            Source::Files { paths, .. } => self.places.lock().extend(paths.iter().cloned().map(Place::Path)),
            Source::FeatureGroup { .. } => {}
        }
        self.catalog.open(source).await
    }
}
