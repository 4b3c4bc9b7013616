//! The `headrace` command.
//!
//! `submit` and `sql` turn their arguments into a job's spec, and a [`launch::Launcher`] runs it in this
//! process or on a cluster. `scheduler` and `executor` start a cluster's servers.

mod access;
mod advice;
mod allocator;
mod args;
mod builder;
mod certs;
mod completions;
mod conf;
mod confine;
mod console;
mod diff;
mod flow_schema;
mod jobs;
mod keeping;
mod launch;
mod logs;
mod pipelines;
mod project;
mod pyspark;
mod servers;
mod shell;
mod simulate;
mod spark_flags;
mod submit;
mod text_file;
mod usage;

use std::io::Write;

use headrace_engine::STACK_BYTES;
use headrace_plan::{Error, ErrorKind, Result};

use crate::args::Subcommand;

fn main() {
    if let Err(error) = check_processor() {
        exit(fail(&error));
    }
    let cli = usage::parse(&submit::setting_apart_program_arguments(std::env::args_os()));
    // A panic reaches the user as its job's error, which lacks only the place.
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("Fault at {}.", panic.location().map(ToString::to_string).unwrap_or_default());
    }));
    raise_open_file_limit();
    headrace_proto::tls::install_provider();
    let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || run(cli.subcommand));
    let outcome =
        thread.map_err(Error::failed).and_then(|thread| thread.join().map_err(|_| Error::internal("a panic")));
    exit(outcome.flatten().map_or_else(|error| fail(&error), |()| 0))
}

/// Skips the allocator's exit handler, which hands back one piece at a time what the system is about to take whole.
fn exit(status: i32) -> ! {
    let _ = std::io::stdout().flush();
    // SAFETY: it takes no pointer.
    unsafe { libc::_exit(status) }
}

fn run(subcommand: Subcommand) -> Result<()> {
    match subcommand {
        Subcommand::Submit(args) => submit::submit(*args),
        Subcommand::Sql(args) => submit::sql(args),
        Subcommand::Diff(args) => diff::run(&args),
        Subcommand::Session(args) => pyspark::session(&args),
        Subcommand::Project(command) => project::run(command),
        Subcommand::Jobs(args) => jobs::run(args),
        Subcommand::Scheduler(args) => servers::scheduler(args),
        Subcommand::Executor(args) => servers::executor(args),
        Subcommand::SimulateExecutors(args) => simulate::run(args),
        Subcommand::Certs(args) => certs::run(args),
        Subcommand::Completions { shell } => completions::run(shell),
        Subcommand::Schema => console::print(format!("{:#}\n", flow_schema::schema()).as_bytes()),
    }
}

fn fail(error: &Error) -> i32 {
    eprintln!("Error: {}", headrace_plan::secrets::redact(&error.to_string()));
    match error.kind {
        ErrorKind::Failed | ErrorKind::Internal => 1,
        ErrorKind::Invalid | ErrorKind::Unsupported => 2,
        ErrorKind::Cancelled => 130,
    }
}

/// `is_x86_feature_detected!` would answer at compile time, since the build assumes these features.
fn check_processor() -> Result<()> {
    #[cfg(all(target_arch = "x86_64", target_feature = "avx2"))]
    {
        const AVX2_AND_BMI2: u32 = 1 << 5 | 1 << 8;
        if std::arch::x86_64::__cpuid_count(7, 0).ebx & AVX2_AND_BMI2 != AVX2_AND_BMI2 {
            return Err(Error::unsupported("This build needs a processor with AVX2. Build again with RUSTFLAGS=''."));
        }
    }
    Ok(())
}

/// Partitioned writes and spills open many files. Where the limit cannot rise, small jobs still run.
fn raise_open_file_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}
