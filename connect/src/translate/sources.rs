//! Where rows come from: files, tables, the client, and earlier requests.

use std::sync::Arc;

use bytes::Bytes;
use headrace_functions::types::from_arrow_schema;
use headrace_plan::relation::{Options, Source};
use headrace_plan::{Error, Relation, Result};
use prost::Message;

use super::{Translator, required, unsupported};
use crate::batches::{decode, table};
use crate::types::parse_fields;
use crate::uses::Listing;
use crate::wire;
use crate::wire::catalog::CatType;
use crate::wire::read::ReadType;

impl Translator<'_> {
    pub(super) fn read(&mut self, read: &wire::Read) -> Result<Relation> {
        if read.is_streaming {
            return Err(unsupported("Structured Streaming"));
        }
        let files = match required(read.read_type.as_ref())? {
            ReadType::NamedTable(table) => {
                self.state.secrets.add_pairs(&table.options);
                return self.table(&table.unparsed_identifier, table.options.iter().collect());
            }
            ReadType::DataSource(files) => files,
        };
        self.state.secrets.add_pairs(&files.options);
        let mut options: Options = files.options.iter().collect();
        if !files.paths.is_empty() && options.get("path").is_some() {
            return Err(Error::invalid("`load` has a path, and the option `path` is set too. Give only one."));
        }
        let paths: Vec<String> = files.paths.iter().cloned().chain(options.take("path")).collect();
        let format = files.format.clone().filter(|format| !format.is_empty()).unwrap_or_else(|| "parquet".to_owned());
        if !files.predicates.is_empty() {
            options.set(headrace_postgres::jdbc::PREDICATES, serde_json::json!(files.predicates).to_string());
        }
        let schema = files.schema.as_deref().filter(|schema| !schema.is_empty()).map(parse_fields).transpose()?;
        // As in Spark, each query sees a Delta or an Iceberg table's latest version.
        let has_versions = ["delta", "iceberg"].iter().any(|name| format.eq_ignore_ascii_case(name));
        let source = Source::Files { format, paths, schema, options };
        self.uses.digests.push(crc32fast::hash(format!("{source:?}").as_bytes()));
        if has_versions {
            return Ok(Relation::Read(source));
        }
        let listing = Arc::new(Listing { source, table: Default::default() });
        self.uses.listings.push(Arc::clone(&listing));
        Ok(listing.relation())
    }

    pub fn table(&mut self, name: &str, options: Options) -> Result<Relation> {
        let name = headrace_sql::parse_table_name(name)?;
        let last = name.0.last().cloned().unwrap_or_default();
        Ok(self.pinned(Relation::Read(Source::Table { name, options }), [last], Default::default()))
    }

    /// The DataFrame that `createTable` returns.
    pub(super) fn created_table(&mut self, call: &wire::Catalog) -> Result<Relation> {
        match &call.cat_type {
            Some(CatType::CreateTable(create)) => self.table(&create.table_name, Options::default()),
            Some(CatType::CreateExternalTable(create)) => self.table(&create.table_name, Options::default()),
            _ => Err(unsupported("a call of the catalog as a DataFrame")),
        }
    }

    pub(super) fn local(&mut self, rows: &wire::LocalRelation) -> Result<Relation> {
        self.rows(rows.data.as_slice(), rows.schema.as_deref())
    }

    pub(super) fn cached_local(&mut self, rows: &wire::CachedLocalRelation) -> Result<Relation> {
        self.local(&wire::LocalRelation::decode(self.uploaded(&rows.hash)?).map_err(Error::invalid)?)
    }

    pub(super) fn chunked_local(&mut self, rows: &wire::ChunkedCachedLocalRelation) -> Result<Relation> {
        let schema = rows.schema_hash.as_deref().map(|hash| self.uploaded(hash)).transpose()?;
        let chunks = rows.data_hashes.iter().map(|hash| self.uploaded(hash)).collect::<Result<Vec<_>>>()?;
        self.rows(&chunks, schema.as_deref().map(str::from_utf8).transpose().map_err(Error::invalid)?)
    }

    fn uploaded(&self, hash: &str) -> Result<Bytes> {
        self.state.artifacts.get(&format!("cache/{hash}")).cloned().ok_or_else(of_another_session)
    }

    fn rows(&mut self, streams: &[Bytes], schema: Option<&str>) -> Result<Relation> {
        let mut fields = schema.map(parse_fields).transpose()?;
        let mut batches = Vec::new();
        for stream in streams {
            let (schema, own) = decode(stream)?;
            fields = Some(fields.map_or_else(|| from_arrow_schema(&schema), Ok)?);
            batches.extend(own);
            self.uses.digests.push(crc32fast::hash(stream));
        }
        table(required(fields)?, &batches)
    }

    pub(super) fn remote(&mut self, remote: &wire::CachedRemoteRelation) -> Result<Relation> {
        let query = self.state.remote.get(&remote.relation_id).cloned().ok_or_else(of_another_session)?;
        Ok(self.using(query))
    }
}

fn of_another_session() -> Error {
    Error::invalid("This DataFrame belongs to another session.")
}
