//! `headrace completions`.

use clap::{Command, CommandFactory};
use clap_complete::Shell;
use headrace_plan::Result;

use crate::args::Cli;
use crate::console::print;

pub fn run(shell: Shell) -> Result<()> {
    let mut script = Vec::new();
    let mut command = visible(&Cli::command()).version(env!("CARGO_PKG_VERSION"));
    clap_complete::generate(shell, &mut command, "headrace", &mut script);
    print(&script)
}

/// `clap_complete` would also offer what `--help` hides, such as Spark's flags that have no effect.
fn visible(command: &Command) -> Command {
    // A command's names must be static.
    let kept = |name: &str| -> &'static str { name.to_owned().leak() };
    Command::new(kept(command.get_name()))
        .about(command.get_about().cloned().unwrap_or_default())
        .visible_aliases(command.get_visible_aliases().map(kept))
        .args(command.get_arguments().filter(|argument| !argument.is_hide_set()).cloned())
        .subcommands(command.get_subcommands().filter(|inner| !inner.is_hide_set()).map(visible))
}
