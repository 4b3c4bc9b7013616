//! Inferring a schema from CSV or JSON. As in Spark, every record is read, on all of the driver's cores.

use std::cmp::Reverse;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use headrace_functions::Semantics;
use headrace_functions::csv::{CsvInference, CsvOptions, column_names};
use headrace_functions::json;
use headrace_plan::{DataType, Error, Field, Result};

use super::records::{Layout, Records};
use super::{Syntax, parse_options};
use crate::format::FileFormat;
use crate::formats::ReadSettings;
use crate::index::DataFile;
use crate::input::Input;
use crate::scan::{Split, balance};
use crate::stores::Stores;

pub(in crate::formats) async fn infer_schema(
    stores: &Stores,
    semantics: &Semantics,
    format: &FileFormat,
    files: &[DataFile],
) -> Result<Option<Vec<Field>>> {
    let (syntax, layout) = parse_options(format, &ReadSettings::new(semantics))?;
    let text = Text { stores, format, files, layout };
    match syntax {
        Syntax::Csv(options) => text.csv_schema(*options, semantics.case_sensitive).await,
        Syntax::Json(options) => {
            let parts = text.fold(|_| Ok(json::Inference::new(&options)), json::Inference::add).await?;
            let merged = parts.into_iter().reduce(|mut all, part| {
                all.merge(part);
                all
            });
            Ok(merged.map(|inference| inference.fields()).filter(|fields| !fields.is_empty()))
        }
        Syntax::Plain => Ok(Some(vec![Field::nullable("value", DataType::String)])),
        Syntax::Hive(_) => Err(Error::invalid("A Hive text table needs a declared schema.")),
    }
}

struct Text<'a> {
    stores: &'a Stores,
    format: &'a FileFormat,
    files: &'a [DataFile],
    layout: Layout,
}

impl Text<'_> {
    async fn csv_schema(&self, options: CsvOptions, case_sensitive: bool) -> Result<Option<Vec<Field>>> {
        let options = Arc::new(options);
        let Some(first) = self.first_record(&options).await? else { return Ok(None) };
        let names = column_names(&first, &options, case_sensitive)?;
        let mut inference = CsvInference::new(names.len(), &options)?;
        if options.infer_schema {
            let start = |split: &Split| {
                Ok((CsvInference::new(names.len(), &options)?, options.header && split.range.start == 0))
            };
            let options = Arc::clone(&options);
            let add = move |(inference, awaits_header): &mut (CsvInference, bool), record: &str| {
                let is_skipped =
                    options.skips(record) || std::mem::take(awaits_header) || options.header && record == first;
                if is_skipped { Ok(()) } else { inference.add(record) }
            };
            self.fold(start, add).await?.into_iter().for_each(|(part, _)| inference.merge(part));
        }
        Ok(Some(
            names
                .into_iter()
                .zip(inference.types())
                .map(|(name, data_type)| Field::nullable(name, data_type))
                .collect(),
        ))
    }

    /// Spark reads the largest file first, so that one names the columns.
    async fn first_record(&self, options: &Arc<CsvOptions>) -> Result<Option<String>> {
        let mut files: Vec<&DataFile> = self.files.iter().filter(|file| file.size > 0).collect();
        files.sort_by_key(|file| Reverse(file.size));
        for file in files {
            let (layout, options) = (self.layout.clone(), Arc::clone(options));
            let find = move |input: &Input| {
                let (mut records, mut first) = (Records::new(input.clone(), 0..input.size, layout)?, None);
                let mut has_more = true;
                while first.is_none() && has_more {
                    has_more = records.advance(&mut |record, _| {
                        if first.is_none() && !options.skips(record) {
                            first = Some(record.to_owned());
                        }
                        Ok(())
                    })?;
                }
                Ok(first)
            };
            if let Some(first) = Input::on_driver(self.stores, &file.location, file.size)?.run(find).await? {
                return Ok(Some(first));
            }
        }
        Ok(None)
    }

    /// A state for each split, which has seen all of its records.
    async fn fold<S: Send + 'static>(
        &self,
        start: impl Fn(&Split) -> Result<S> + Sync,
        add: impl Fn(&mut S, &str) -> Result<()> + Clone + Send + Sync + 'static,
    ) -> Result<Vec<S>> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let splits = balance(self.files, self.format, cores).into_iter().flatten();
        let (start, add) = (&start, &add);
        let runs = splits.map(|(_, split)| async move {
            let (mut state, add, layout) = (start(&split)?, add.clone(), self.layout.clone());
            let input = Input::on_driver(self.stores, &split.location, split.size)?;
            let run = move |input: &Input| {
                let mut records = Records::new(input.clone(), split.range, layout)?;
                while records.advance(&mut |record, _| add(&mut state, record))? {}
                Ok(state)
            };
            input.run(run).await
        });
        let runs: Vec<_> = runs.collect();
        futures::stream::iter(runs).buffer_unordered(cores).try_collect().await
    }
}
