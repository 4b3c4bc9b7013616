//! One step: its rows, their verdicts, its threshold and its write.

use async_trait::async_trait;
use futures::FutureExt;
use futures::future::BoxFuture;
use headrace_flow::Inspector;
use headrace_flow::has_word;
use headrace_plan::command::{SaveMode, WriteTarget};
use headrace_plan::relation::{Cte, JoinCriteria, JoinKind, TableName};
use headrace_plan::shorthand::{NULL, Steps, all, binary, boolean, case, qualified, same_name, unary};
use headrace_plan::{Command, Dialect, Error, ErrorKind, Expr, Field, Relation, Result};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::Mode;
use super::definition::{Layer, Pipeline, Rows, Step};
use super::findings::Findings;
use super::watermark::Watermark;
use crate::driver::{Driver, differences, except_all, field, names, rows_written, write_of};
use crate::screen::Gate;

#[derive(Debug, Serialize, Deserialize)]
pub struct StepRun {
    pub(super) pipeline: Pipeline,
    pub(super) step: String,
    pub(super) mode: Mode,
    /// The steps before it are not part of this run.
    pub(super) is_alone: bool,
    /// How many rows a Python silver's table had before its inputs were made, which read the watermark too.
    pub(super) earlier_rows: Option<u64>,
}

/// A step's rows, with what its rules make of them.
struct Checked {
    rows: Relation,
    fields: Vec<Field>,
    conditions: Vec<Expr>,
    /// The columns that it passes on.
    kept: Vec<Field>,
}

impl Checked {
    fn is_valid(&self) -> Expr {
        all(self.conditions.iter().cloned())
    }

    fn columns(&self) -> Vec<Expr> {
        self.kept.iter().map(|field| Expr::column(&field.name)).collect()
    }

    fn valid(&self) -> Relation {
        self.rows.clone().filter(self.is_valid())
    }
}

fn table(name: &[String]) -> Relation {
    Relation::table(TableName(name.to_vec()))
}

fn overtaken() -> Error {
    Error::failed("Another run changed the table after this one read its watermark. Run it again.")
}

impl Driver<'_> {
    /// Zero if the table does not exist.
    pub async fn table_rows(&self, name: &[String]) -> Result<u64> {
        if self.existing(&table(name)).await?.is_none() {
            return Ok(0);
        }
        Ok(self.count(table(name), Vec::new()).await?[0])
    }

    /// `pipeline`, with each optional table that does not exist marked so.
    pub async fn prepare(&self, pipeline: &Pipeline) -> Result<Pipeline> {
        let mut prepared = pipeline.clone();
        for step in &mut prepared.steps {
            let place = format!("the step `{}`", step.name);
            for name in step.table.iter().chain(&step.quarantine) {
                if let Some(schema) =
                    name.iter().nth_back(1).filter(|schema| !schema.eq_ignore_ascii_case(&pipeline.schema))
                {
                    self.catalog.find_database(schema).await.map_err(|error| error.at(&place))?;
                }
            }
            if let (Rows::Table(name), Layer::Silver | Layer::Gold) = (&step.rows, step.layer) {
                match step.is_optional {
                    true if self.existing(&table(name)).await?.is_none() => step.rows = Rows::Missing,
                    _ => drop(self.columns(&table(name)).await.map_err(|error| error.at(&place))?),
                }
            }
        }
        Ok(prepared)
    }

    /// A failure of the step is in its findings, beside what was counted.
    pub async fn step(&self, run: &StepRun) -> Result<Findings> {
        let mut findings = Findings::default();
        match self.run_step(run, run.pipeline.step(&run.step)?, &mut findings).await {
            Err(error) if error.kind == ErrorKind::Cancelled => Err(error),
            outcome => Ok(Findings { error: outcome.err(), ..findings }),
        }
    }

    pub async fn step_input(&self, run: &StepRun, input: &str) -> Result<Relation> {
        let step = run.pipeline.step(&run.step)?;
        self.input(run, step, input, self.appending(run, step).await?.map(|(mark, _)| mark).as_ref()).await
    }

    async fn run_step(&self, run: &StepRun, step: &Step, findings: &mut Findings) -> Result<()> {
        if step.is_optional && matches!(step.rows, Rows::Missing) {
            return Ok(());
        }
        let (mark, bronze) = self.appending(run, step).await?.unzip();
        let checked = self.checked(run, step, mark.as_ref()).await?;
        let Some(name) = step.table.as_ref().filter(|_| run.mode != Mode::ValidationOnly) else {
            let conditions = std::iter::once(checked.is_valid()).chain(checked.conditions).collect();
            *findings = Findings::of(step, &self.count(checked.rows, conditions).await?);
            return findings.judge(&run.pipeline, step);
        };
        let earlier_rows = mark.as_ref().map_or(0, |mark| mark.rows);
        if run.earlier_rows.is_some_and(|rows| rows != earlier_rows) {
            return Err(overtaken());
        }
        if let Some(mark) = &mark {
            let found = differences(&mark.fields, &checked.kept);
            if !found.is_empty() {
                let message = format!(
                    "The rows do not fit the table {}: {}. The mode `full_refresh` changes its columns.",
                    name.join("."),
                    found.join("; ")
                );
                return Err(Error::invalid(message));
            }
        }
        if let (Some(mark), Some(bronze), Rows::View(_)) = (&mark, &bronze, &step.rows) {
            self.check_rows_are_new(step, mark, bronze, &checked).await?;
        }
        self.create_database(&run.pipeline.schema).await?;
        let appends = run.mode == Mode::Incremental && step.layer == Layer::Silver;
        let format = self.existing(&table(name)).await?.is_none().then_some(step.format.as_str());
        let mode = if appends { SaveMode::Append } else { SaveMode::Overwrite };
        let write = write_of(checked.rows.clone(), WriteTarget::Table(TableName(name.clone())), format, mode);
        let bronze_fields = bronze.as_ref().map(|bronze| bronze.kept.as_slice());
        let gate = Commit {
            driver: self,
            pipeline: &run.pipeline,
            step,
            checked: &checked,
            mode,
            earlier_rows,
            bronze_fields,
        };
        let (outcome, counts) = self.screened_write(write, checked.columns(), checked.conditions.clone(), &gate).await;
        *findings = counts.map(|counts| Findings::of(step, &counts)).unwrap_or_default();
        findings.write_mode = Some(if appends { "append" } else { "overwrite" }.to_owned());
        findings.rows_written = rows_written(&outcome?);
        findings.table_rows = Some(earlier_rows + findings.rows_written);
        if let (Some(Watermark { cutoff: Some((cutoff, is_past)), incremental_column, .. }), Some(bronze)) =
            (mark, bronze)
        {
            let counts = self.count(bronze.valid(), vec![is_past, unary("isnull", incremental_column)]).await?;
            (findings.cutoff, findings.skipped_rows, findings.skipped_null_rows) =
                (Some(cutoff), counts[0] - counts[1], counts[2]);
        }
        Ok(())
    }

    /// A Python transform may make its rows of anything, so only they tell whether the watermark held any back.
    async fn check_rows_are_new(&self, step: &Step, mark: &Watermark, bronze: &Checked, own: &Checked) -> Result<()> {
        let (Some((cutoff, is_past)), Some(is_new)) = (&mark.cutoff, &mark.is_new) else { return Ok(()) };
        let counts = self.count(own.valid(), vec![unary("not", is_new.clone()), is_new.clone()]).await?;
        let cause = if counts[1] > 0 {
            format!("gives rows whose `watermark_col` is not past {cutoff}")
        } else if counts[2] > 0 && self.count(bronze.valid(), vec![is_past.clone()]).await?[1] == 0 {
            "gives rows although its bronze step has no new ones".to_owned()
        } else {
            return Ok(());
        };
        Err(Error::invalid(format!(
            "An incremental run would append rows again, since `{}` {cause}. Make its rows of the bronze rows that \
             it is given, make it a gold step, or use the mode `full_refresh`.",
            step.name
        )))
    }

    /// The watermark and the bronze of a silver that adds to its table.
    async fn appending(&self, run: &StepRun, step: &Step) -> Result<Option<(Watermark, Checked)>> {
        if run.mode != Mode::Incremental || step.layer != Layer::Silver || step.table.is_none() {
            return Ok(None);
        }
        let bronze = run.pipeline.step(&step.inputs[0])?;
        let checked = self.checked(run, bronze, None).await?;
        let Some(mark) = self.watermark(step, bronze, &checked.fields).await? else { return Ok(None) };
        // The watermark holds back only the bronze's rows.
        if matches!(&step.rows, Rows::Sql(sql) if !has_word(sql, &bronze.name)) {
            return Err(Error::invalid(format!(
                "An incremental run would append all rows again, since `{}` does not read its bronze step, `{}`. \
                 Make it a gold step, or use the mode `full_refresh`.",
                step.name, bronze.name
            )));
        }
        Ok(Some((mark, checked)))
    }

    /// What the transform of `step` sees of the step called `input`.
    async fn input(&self, run: &StepRun, step: &Step, input: &str, mark: Option<&Watermark>) -> Result<Relation> {
        let source = run.pipeline.step(input)?;
        if let Some(name) = source.table.as_ref().filter(|_| run.mode != Mode::ValidationOnly || run.is_alone) {
            return Ok(table(name));
        }
        let checked = self.checked(run, source, None).await?;
        let cutoff = mark.and_then(|mark| mark.cutoff.as_ref()).filter(|_| step.inputs.first() == Some(&source.name));
        Ok(cutoff
            .into_iter()
            .fold(checked.valid(), |rows, (_, is_past)| rows.filter(is_past.clone()))
            .select(checked.columns()))
    }

    fn checked<'f>(
        &'f self,
        run: &'f StepRun,
        step: &'f Step,
        mark: Option<&'f Watermark>,
    ) -> BoxFuture<'f, Result<Checked>> {
        async move {
            let rows = match &step.rows {
                Rows::Files(read) => self.landed_rows(read).await?,
                Rows::Table(name) => table(name),
                Rows::View(name) => table(std::slice::from_ref(name)),
                Rows::Sql(sql) => {
                    let mut ctes = Vec::new();
                    for name in &step.inputs {
                        if has_word(sql, name) {
                            ctes.push(Cte {
                                name: name.clone(),
                                columns: Vec::new(),
                                query: self.input(run, step, name, mark).await?,
                            });
                        }
                    }
                    // Inside the CTEs, an input's name would hide a source table that is called the same.
                    let apart = |number: usize| format!("__input_{number}");
                    let named = ctes.iter().enumerate().map(|(number, cte)| Cte {
                        name: cte.name.clone(),
                        columns: Vec::new(),
                        query: table(&[apart(number)]),
                    });
                    let named: Vec<Cte> = named.collect();
                    let ctes = ctes
                        .into_iter()
                        .enumerate()
                        .map(|(number, cte)| Cte { name: apart(number), ..cte })
                        .chain(named)
                        .collect();
                    Relation::With {
                        ctes,
                        recursive: false,
                        body: Box::new(headrace_sql::parse_query(sql, Dialect::Spark)?),
                    }
                }
                Rows::Python(_) | Rows::Missing => {
                    return Err(Error::invalid(format!("The step `{}` has no source in this run.", step.name)));
                }
            };
            let fields = self.columns(&rows).await?;
            let is_data = |own: &&Field| step.rules.iter().all(|rule| rule.verdict_column() != Some(own.name.as_str()));
            let data: Vec<Field> = fields.iter().filter(is_data).cloned().collect();
            let conditions: Vec<Expr> = step.rules.iter().map(|rule| rule.condition(&data)).try_collect()?;
            for (rule, condition) in step.rules.iter().zip(&conditions) {
                if let Err(mut error) = self.columns(&rows.clone().filter(condition.clone())).await {
                    error.message += &format!(" The columns are {}.", names(&data).join(", "));
                    return Err(error.at(format!("the rule `{}`", rule.label)));
                }
            }
            let kept = match step.keeps_only_rule_columns {
                true => step.rules.iter().filter_map(|rule| field(&data, &rule.key)).unique().cloned().collect(),
                false => data,
            };
            if kept.is_empty() {
                return Err(Error::invalid("`filter_columns_by_rules` leaves no column, since no rule's key is one."));
            }
            Ok(Checked { rows, fields, conditions, kept })
        }
        .boxed()
    }
}

/// What stands between a step's files and its commit.
struct Commit<'a> {
    driver: &'a Driver<'a>,
    pipeline: &'a Pipeline,
    step: &'a Step,
    checked: &'a Checked,
    mode: SaveMode,
    earlier_rows: u64,
    /// The bronze's columns, if the step adds to a table.
    bronze_fields: Option<&'a [Field]>,
}

impl Commit<'_> {
    /// Those of `rejects` that are not yet in the quarantine, whose rows are `held`.
    fn unheld(&self, rejects: Relation, held: Relation) -> Relation {
        let new = except_all(rejects.clone(), held.clone());
        let (Some(bronze), Some(mark)) = (self.bronze_fields, &self.step.mark) else { return new };
        let is_added = |own: &Field| field(bronze, &own.name).is_none() && !same_name(&own.name, mark);
        if !self.checked.kept.iter().any(is_added) {
            return new;
        }
        // An added column, such as the time of the run, may differ each time. So a held row that this run does not
        // give again stands for the one that agrees with it in the other columns.
        let keys = self.checked.kept.iter().filter(|own| !is_added(own) && !own.data_type.is_nested());
        let agrees = |own: &Field| {
            let side = |alias: &str| qualified(alias, Expr::column(&own.name));
            binary(side("new"), if same_name(&own.name, mark) { "=" } else { "<=>" }, side("old"))
        };
        let old = except_all(held, rejects).alias("old");
        new.alias("new").join(old, JoinKind::Anti, JoinCriteria::On(all(keys.map(agrees))))
    }
}

#[async_trait]
impl Gate for Commit<'_> {
    async fn pass(&self, counts: &[u64]) -> Result<()> {
        let Self { driver, pipeline, step, checked, mode, earlier_rows, .. } = *self;
        Findings::of(step, counts).judge(pipeline, step).map_err(|mut error| {
            if earlier_rows > 0 && counts[1] == 0 {
                error.message +=
                    " Rows that an earlier run rejected count again until a valid row moves the watermark past them.";
            }
            error
        })?;
        // Before the table, whose watermark would hide these rows from a run that resumes.
        if let Some(name) = step.quarantine.as_ref().filter(|_| mode == SaveMode::Overwrite || counts[1] < counts[0]) {
            let label = |(rule, condition): (&super::rules::Rule, &Expr)| {
                case(vec![(condition.clone(), NULL)], Expr::string(&rule.label))
            };
            let broken =
                unary("array_compact", Expr::call("array", step.rules.iter().zip(&checked.conditions).map(label)));
            let columns = checked.columns().into_iter().chain([broken.alias("_failed_rules")]).collect();
            let mut rows = checked
                .rows
                .clone()
                .filter(unary("not", binary(checked.is_valid(), "<=>", boolean(true))))
                .select(columns);
            let stored = driver.existing(&table(name)).await?;
            if counts[1] == counts[0] {
                rows = rows.limit(0);
            } else if mode == SaveMode::Append && stored.is_some() {
                // Rejects do not move the watermark, so the next run may meet them again.
                let order = driver.columns(&rows).await?.iter().map(|field| Expr::column(&field.name)).collect();
                rows = self.unheld(rows, table(name).select(order));
            }
            let write = write_of(
                rows,
                WriteTarget::Table(TableName(name.clone())),
                stored.is_none().then_some(step.format.as_str()),
                mode,
            );
            driver.command(Command::Write(write)).await.map_err(|error| error.at("the quarantine"))?;
        }
        if mode == SaveMode::Append
            && driver.table_rows(step.table.as_deref().unwrap_or_default()).await? != earlier_rows
        {
            return Err(overtaken());
        }
        Ok(())
    }
}
