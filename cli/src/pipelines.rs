//! Medallion pipelines and table lists under `headrace submit`, and the jobs that any graph's tasks run as.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use clap::Args;
use headrace_engine::Threads;
use headrace_pipeline::medallion::{Mode, Pipeline};
use headrace_pipeline::slices::{TableList, Timeslice};
use headrace_pipeline::{Backend, Form, Task};
use headrace_plan::job::{Program, ResultFormat};
use headrace_plan::quoting::script_literal;
use headrace_plan::secrets::redact;
use headrace_plan::{Dialect, Error, JobSpec, Result, Settings};

use crate::args::{JobArgs, SubmitArgs};
use crate::console::print;
use crate::launch::{Interrupts, Launcher};
use crate::{submit, text_file};

#[derive(Args)]
pub struct PipelineArgs {
    /// How a medallion pipeline runs: initial, incremental, full_refresh or validation_only [default: incremental]
    #[arg(long)]
    mode: Option<Mode>,
    /// Run only this step of a medallion pipeline, or load only this table of a table list
    #[arg(long, value_name = "NAME")]
    step: Option<String>,
    /// The period that fills the date masks in paths, such as 2023-07-30 or '2023-07-*' [default: now, in UTC]
    #[arg(long, value_name = "PERIOD")]
    timeslice: Option<Timeslice>,
}

/// The form and the text of `file`, if it holds a pipeline.
pub fn recognise(file: &Path) -> Result<Option<(Form, String)>> {
    if !file.extension().is_some_and(|own| ["yaml", "yml", "json"].iter().any(|known| own.eq_ignore_ascii_case(known)))
    {
        return Ok(None);
    }
    let text = text_file::read(file)?;
    let form = Form::of(&text);
    if form.is_none() {
        // Broken YAML has no form, and its fault matters more than the options that a Flow does not take.
        headrace_flow::yaml::parse(&text).map_err(|error| error.at(file.display()))?;
    }
    Ok(form.map(|form| (form, text)))
}

impl PipelineArgs {
    /// For any other kind of job.
    pub fn refuse(&self) -> Result<()> {
        if self.mode.is_none() && self.step.is_none() && self.timeslice.is_none() {
            return Ok(());
        }
        Err(Error::invalid("--mode, --step and --timeslice are for medallion pipelines and table lists."))
    }

    /// Runs the pipeline in the file that `args` name, which holds `text`.
    pub fn submit(
        &self,
        form: Form,
        text: &str,
        args: &SubmitArgs,
        settings: &Settings,
        is_detached: bool,
    ) -> Result<()> {
        let SubmitArgs { app: file, job, output, filter, date, start_date, end_date, .. } = args;
        if !filter.is_empty() || [output, date, start_date, end_date] != [&None; 4] {
            return Err(Error::invalid(
                "--output, --filter and dates are for Flows. Give a pipeline its period with --timeslice.",
            ));
        }
        if is_detached {
            eprintln!("A pipeline's steps are sent one by one from here, so it runs as --deploy-mode client.");
        }
        let (timeslice, step) = (self.timeslice.unwrap_or_else(Timeslice::now), self.step.as_deref());
        let (params, started) = (job.param.iter().cloned().collect(), Instant::now());
        let jobs = || Jobs::start(job, settings, None);
        match form {
            Form::TableList if self.mode.is_some() => return Err(Error::invalid("--mode is for medallion pipelines.")),
            Form::TableList => {
                let list = TableList::open(file, timeslice, &params)?;
                match (job.explain, job.format) {
                    (true, ResultFormat::Json) => return print(format!("{:#}\n", list.to_json()).as_bytes()),
                    (true, _) => return print(list.explain().as_bytes()),
                    (false, _) => list.run(step, &jobs()?)?,
                }
            }
            Form::Medallion => {
                let folder = file.parent().unwrap_or(Path::new(""));
                let pipeline =
                    Pipeline::read(text, folder, timeslice, &params).map_err(|error| error.at(file.display()))?;
                pipeline.check_step(step)?;
                let mode = self.mode.unwrap_or_default();
                if job.explain {
                    return print(pipeline.explain().as_bytes());
                }
                if pipeline.has_python() {
                    let folder = std::path::absolute(folder.join(".")).map_err(Error::invalid)?;
                    let run = serde_json::json!({"pipeline": pipeline, "mode": mode, "step": step, "folder": folder.to_string_lossy()});
                    return crate::builder::run(&run, job, settings);
                }
                pipeline.run(mode, step, &jobs()?)?;
            }
        }
        eprintln!("Done in {:.2} s", started.elapsed().as_secs_f64());
        Ok(())
    }
}

/// Runs each task as a job of its own, where `--master` says.
pub struct Jobs {
    launcher: Launcher,
    template: JobSpec,
    /// Starts each job's name.
    prefix: String,
    is_interrupted: Arc<AtomicBool>,
    /// Hears an interrupt that comes between jobs.
    _listener: Threads,
}

impl Jobs {
    /// Relative paths start at `root`, if that is given.
    pub fn start(job: &JobArgs, settings: &Settings, root: Option<&Path>) -> Result<Self> {
        let launcher = submit::launcher(job, settings)?;
        let spec = submit::spec(job, settings, call(""), "")?;
        let (listener, is_interrupted) = (Threads::new(1)?, Arc::new(AtomicBool::new(false)));
        let (mut interrupts, flag) = (listener.block_on(async { Interrupts::listen() })?, Arc::clone(&is_interrupted));
        listener.spawn(async move {
            interrupts.next().await;
            flag.store(true, Ordering::Relaxed);
        });
        let prefix = if spec.name.is_empty() { String::new() } else { format!("{}: ", spec.name) };
        let template = JobSpec {
            working_dir: root.map_or(spec.working_dir.clone(), Path::to_owned),
            arguments: Default::default(),
            result_format: ResultFormat::Json,
            ..spec
        };
        Ok(Self { launcher, template, prefix, is_interrupted, _listener: listener })
    }
}

fn call(json: &str) -> Program {
    let literal = script_literal(json);
    Program::Sql { text: format!("CALL headrace.pipeline({literal})"), dialect: Dialect::Spark, earlier: Vec::new() }
}

impl Backend for Jobs {
    fn perform(&self, name: &str, task: &Task) -> Result<String> {
        if self.is_interrupted() {
            return Err(Error::cancelled());
        }
        let program = call(&serde_json::to_string(task).map_err(Error::invalid)?);
        let spec = JobSpec { name: format!("{}{name}", self.prefix), program, ..self.template.clone() };
        let output = self.launcher.capture(spec)?;
        let row =
            serde_json::Deserializer::from_slice(&output).into_iter::<serde_json::Value>().map_while(Result::ok).last();
        let answer = row.and_then(|row| row["answer"].as_str().map(str::to_owned));
        answer.ok_or_else(|| Error::failed("The job ended without an answer. Run the command again."))
    }

    fn say(&self, line: &str) {
        eprintln!("{}", redact(line));
    }

    fn is_interrupted(&self) -> bool {
        self.is_interrupted.load(Ordering::Relaxed)
    }
}
