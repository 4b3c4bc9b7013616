//! Opens the splits of one partition of a scan, and filters their rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::metrics::Count;
use futures::StreamExt;
use headrace_functions::errors::OrError;
use headrace_functions::typed::compile;
use headrace_functions::types::to_arrow_schema;
use headrace_plan::{DataType, Result};

use super::{Decoded, DecodedStream, Request, orc, parquet, text};
use crate::format::Format;
use crate::input::Input;
use crate::prune::{Condition, columns_of, is_simple};
use crate::scan::{Rows, Sieve, Split, Test};

/// What a join's filter costs, and one that does more than compare, where a comparison costs 1.
const KEY_FILTER_COST: f64 = 3.0;
const COMPUTING_COST: f64 = 4.0;

pub(crate) struct Reader {
    pub(super) request: Request,
    /// What the filters demand of bounds.
    pub(super) conditions: Vec<Condition>,
    pub(super) sieve: Sieve,
    pub(super) batch_size: usize,
    pub(crate) runtime: Arc<RuntimeEnv>,
    pub(super) dropped: Dropped,
}

/// The rows that a scan does not give.
#[derive(Default)]
pub(crate) struct Dropped {
    /// Those that bounds ruled out, and that were never read.
    pub skipped: Count,
    pub filtered: Count,
}

impl Reader {
    /// Every row that it gives passes `filters`. Each of `key_filters` reads one wanted column, and may be ignored.
    pub fn new(
        request: Request,
        filters: &[Expr],
        key_filters: &[(usize, PhysicalExprRef)],
        batch_size: usize,
        runtime: Arc<RuntimeEnv>,
        dropped: Dropped,
    ) -> Result<Self> {
        let fields = request.wanted_fields();
        let schema_of = |columns: &[usize]| to_arrow_schema(&fields).project(columns).map(Arc::new).or_error();
        let simple = filters.iter().filter(|filter| is_simple(filter, &fields));
        let mut conditions: Vec<_> = simple.map(|filter| Condition::new(filter, &fields)).collect::<Result<_>>()?;

        let mut by_columns: BTreeMap<Vec<usize>, Expr> = BTreeMap::new();
        for filter in filters {
            let columns = columns_of(filter, &fields);
            let both = by_columns.remove(&columns).into_iter().fold(filter.clone(), |new, old| old.and(new));
            by_columns.insert(columns, both);
        }
        let mut tests = Vec::new();
        for (columns, filter) in by_columns {
            let (schema, is_simple) = (schema_of(&columns)?, is_simple(&filter, &fields));
            let has_text = columns.iter().any(|&column| fields[column].data_type == DataType::String);
            let cost = columns.len() as f64 * if is_simple { 1.0 } else { COMPUTING_COST } + f64::from(has_text) / 2.0;
            let filter = compile(filter, DFSchema::try_from(Arc::clone(&schema)).or_error()?)?;
            tests.push(Test { columns, schema, filter, is_optional: false, cost });
        }
        for (column, filter) in key_filters {
            let (columns, schema) = (vec![*column], schema_of(&[*column])?);
            if let Some(range) = filter.snapshot().or_error()? {
                conditions.push(Condition::compiled(columns.clone(), Arc::clone(&schema), range));
            }
            tests.push(Test { columns, schema, filter: Arc::clone(filter), is_optional: true, cost: KEY_FILTER_COST });
        }
        Ok(Self { request, conditions, sieve: Sieve::new(tests), batch_size, runtime, dropped })
    }

    /// A batch with no rows may have no columns.
    pub async fn open(self: Arc<Self>, split: Split) -> Result<DecodedStream> {
        let input = Input::on_executor(&self.runtime, &split.location, split.size)?;
        let format = split.format.clone().unwrap_or_else(|| self.request.format.clone());
        let unfiltered = match format.kind {
            Format::Parquet => return parquet::read(self, input, split).await,
            Format::Orc => orc::read(Arc::clone(&self), input, split.range).await?,
            Format::Csv | Format::Json | Format::Text | Format::HiveText => {
                text::read(Arc::clone(&self), &format, input, split.range)?
            }
        };
        Ok(unfiltered.map(move |decoded| self.sifted(decoded?)).boxed())
    }

    fn sifted(&self, Decoded { columns, rows }: Decoded) -> Result<Decoded> {
        let passed = self.sieve.sift(Rows::Run(0..rows), |_, test, rows| {
            let values = test.columns.iter().map(|&column| rows.of(&columns[column]));
            Ok(rows.filter(&test.run(values.collect::<Result<_>>()?, rows.len())?))
        })?;
        self.dropped.filtered.add(rows - passed.len());
        let columns = columns[..self.request.shown].iter().map(|column| passed.of(column)).collect::<Result<_>>()?;
        Ok(Decoded { columns, rows: passed.len() })
    }
}
