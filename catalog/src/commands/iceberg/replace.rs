//! Which of a table's files a write removes.
//!
//! Where partitions do not decide that, a first query finds the files that have a row to replace, and a second copies
//! their other rows. Both read the new rows from the files just written, so the write's own query runs once.

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use headrace_iceberg::{Removed, Transaction};
use headrace_plan::relation::{JoinCriteria, JoinKind, Select};
use headrace_plan::shorthand::{Steps, all, binary, boolean, unary};
use headrace_plan::{Expr, Relation, Result};
use headrace_resolver::resolve;
use headrace_storage::FILE_ID_COLUMN;
use headrace_storage::write::WrittenFile;

use super::Replaced;
use crate::commands::Run;

/// Tells the old rows that go from those that stay.
enum Test {
    Condition(Expr),
    /// Whether any of these rows meets the condition.
    Match(Box<Relation>, Expr),
}

impl Test {
    /// The `rows` that go, or else the others.
    fn rows(&self, rows: Relation, that_go: bool) -> Relation {
        match self {
            Self::Condition(condition) if that_go => rows.filter(condition.clone()),
            Self::Condition(condition) => rows.filter(unary("not", binary(condition.clone(), "<=>", boolean(true)))),
            Self::Match(new, condition) => {
                let kind = if that_go { JoinKind::Semi } else { JoinKind::Anti };
                rows.join(Relation::clone(new), kind, JoinCriteria::On(condition.clone()))
            }
        }
    }
}

impl Run<'_> {
    /// The files that go, and new ones with those of their rows that stay.
    pub(super) async fn replace_rows(
        &self,
        transaction: &Transaction,
        replaced: &Replaced,
        new: &[WrittenFile],
    ) -> Result<(Removed, Vec<WrittenFile>)> {
        let table = &transaction.table;
        let (partitions, test) = match replaced {
            Replaced::Rows | Replaced::RowsAndColumns | Replaced::Table => {
                return Ok((Removed::Everything, Vec::new()));
            }
            Replaced::Where(condition) => (None, Test::Condition(condition.clone())),
            Replaced::Keys(names) if !new.is_empty() => {
                (None, self.has_keys_of(transaction, new, names.iter().map(Expr::column).collect(), false)?)
            }
            Replaced::Partitions(names) if !new.is_empty() => {
                let keys = table.partition_keys(names)?;
                if keys.is_empty() {
                    return Ok((Removed::Everything, Vec::new()));
                }
                let values = keys.iter().map(|key| table.partition_value(*key)).collect::<Result<_>>()?;
                (Some(keys), self.has_keys_of(transaction, new, values, true)?)
            }
            Replaced::Nothing | Replaced::Keys(_) | Replaced::Partitions(_) => {
                return Ok((Removed::nothing(), Vec::new()));
            }
        };
        let live = table.live_files().await?;
        let (whole, undecided) = match partitions {
            Some(keys) => transaction.in_partitions(&live, &keys, new)?,
            None => (Vec::new(), live.all()),
        };
        let rows_of =
            |files: &[usize]| live.scan(files, &self.spark).map(|scan| self.read(scan, table.at.name.0.clone()));

        let (mut touched, mut copied) = (Vec::new(), Vec::new());
        if !undecided.is_empty() {
            let files = test.rows(rows_of(&undecided)?, true).aggregate(vec![Expr::column(FILE_ID_COLUMN)], Vec::new());
            let plan = self.runner.physical_plan(resolve(&files, &self.spark_context()).await?.plan).await?;
            for batch in self.runner.collect(plan).await? {
                touched.extend(batch.column(0).as_primitive::<Int64Type>().values().iter().map(|file| *file as usize));
            }
        }
        if !touched.is_empty() {
            let columns = table.fields.iter().map(|field| Expr::column(&field.name)).collect();
            let kept = resolve(&test.rows(rows_of(&touched)?, false).select(columns), &self.spark_context()).await?;
            copied = self.run_write(&self.plan_iceberg(&kept, table).await?, transaction.destination()).await?;
        }
        Ok((live.removal(whole.into_iter().chain(touched)), copied))
    }

    /// Whether a row's `keys` are those of a row in `new`, where they may repeat if `are_shared`.
    fn has_keys_of(
        &self,
        transaction: &Transaction,
        new: &[WrittenFile],
        keys: Vec<Expr>,
        are_shared: bool,
    ) -> Result<Test> {
        let named = || keys.iter().cloned().enumerate().map(|(number, key)| (key, format!("__headrace_key{number}")));
        let rows = self.read(transaction.scan(new, &self.spark)?, Vec::new());
        let select =
            Select { distinct: are_shared, ..Select::new(rows, named().map(|(key, name)| key.alias(name)).collect()) };
        let condition = all(named().map(|(key, name)| binary(key, "<=>", Expr::column(name))));
        Ok(Test::Match(Box::new(Relation::Select(Box::new(select))), condition))
    }
}
