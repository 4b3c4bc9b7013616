//! The flags of `spark-submit` that Headrace has no use for. Each has no effect, or is refused.

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};
use headrace_plan::{Error, Result};

/// They size a JVM, place it, or give it libraries. A job that calls such a library fails by name.
const INERT: &[&str] = &[
    "driver-class-path",
    "driver-cores",
    "driver-java-options",
    "driver-library-path",
    "driver-memory",
    "exclude-packages",
    "executor-cores",
    "executor-memory",
    "jars",
    "num-executors",
    "packages",
    "queue",
    "repositories",
    "total-executor-cores",
];
pub const INERT_SWITCHES: &[&str] = &["supervise", "verbose"];

pub const NO_JVM: &str = "Headrace has no JVM, so it cannot run Scala or Java programs. Submit PySpark, SQL or a Flow.";
const NO_SHIPPING: &str = "Headrace ships no files. Relative paths start at the submitter's folder on every node.";
const NO_KERBEROS: &str = "Headrace has no Kerberos, and runs jobs as the user of its processes.";

const REFUSED: &[(&str, &str)] = &[
    ("archives", NO_SHIPPING),
    ("class", NO_JVM),
    ("files", NO_SHIPPING),
    ("keytab", NO_KERBEROS),
    ("principal", NO_KERBEROS),
    ("proxy-user", NO_KERBEROS),
];

/// Those that were given.
#[derive(Default)]
pub struct SparkFlags(Vec<&'static str>);

impl SparkFlags {
    /// The flags that have no effect, or the first refusal.
    pub fn inert(&self) -> Result<Vec<String>> {
        match REFUSED.iter().find(|(flag, _)| self.0.contains(flag)) {
            Some((flag, reason)) => Err(Error::unsupported(format!("--{flag} is not supported. {reason}"))),
            None => Ok(self.0.iter().map(|flag| format!("--{flag}")).collect()),
        }
    }
}

fn names() -> impl Iterator<Item = &'static str> {
    INERT.iter().chain(INERT_SWITCHES).copied().chain(REFUSED.iter().map(|(flag, _)| *flag))
}

impl Args for SparkFlags {
    fn augment_args(command: Command) -> Command {
        command.args(names().map(|name| {
            let flag = Arg::new(name).long(name).hide(true).action(ArgAction::Append);
            if INERT_SWITCHES.contains(&name) {
                flag.num_args(0).default_missing_value("")
            } else {
                flag.allow_hyphen_values(true)
            }
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for SparkFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(names().filter(|name| matches.contains_id(name)).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}
