//! Shows a job's events: results on stdout, and everything else on stderr.

use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use headrace_plan::job::{Event, Progress, Report, Written};
use headrace_plan::{Error, Result};
use indicatif::{HumanBytes, HumanCount, ProgressBar, ProgressStyle};

const BAR_STEPS: u64 = 1000;
/// Between progress lines, where stderr is a log.
const LOG_INTERVAL: Duration = Duration::from_secs(5);

pub struct Console {
    /// Drawn from the first report of progress, and only on a terminal.
    bar: Option<ProgressBar>,
    logged_at: Instant,
    /// If there is one, it takes the results in place of stdout.
    pub captured: Option<Vec<u8>>,
}

impl Console {
    pub fn new() -> Self {
        Self { bar: None, logged_at: Instant::now(), captured: None }
    }

    pub fn show(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Progress(progress) => self.advance(progress),
            Event::Note(text) => {
                self.clear();
                eprintln!("{text}");
            }
            Event::Output(bytes) => {
                self.clear();
                match &mut self.captured {
                    Some(captured) => captured.extend(bytes),
                    None => print(&bytes)?,
                }
            }
        }
        Ok(())
    }

    fn advance(&mut self, progress: Progress) {
        let Progress { stage, stages, reading } = progress;
        if std::io::stderr().is_terminal() {
            let bar = self.bar.get_or_insert_with(|| {
                let style = ProgressStyle::with_template("{prefix} [{bar:30}] {percent:>3}%  {msg}");
                ProgressBar::new(BAR_STEPS)
                    .with_style(style.unwrap_or(ProgressStyle::default_bar()).progress_chars("=> "))
            });
            bar.set_prefix(format!("Stage {stage}/{stages}"));
            bar.set_message(count(reading.rows, "row"));
            bar.set_position((reading.fraction * BAR_STEPS as f32) as u64);
        } else if self.logged_at.elapsed() >= LOG_INTERVAL {
            self.logged_at = Instant::now();
            eprintln!("{}", describe_progress(progress));
        }
    }

    fn clear(&mut self) {
        if let Some(bar) = self.bar.take() {
            bar.finish_and_clear();
        }
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        self.clear();
    }
}

/// Unlike `print!`, it does not panic when the reader has gone.
pub fn print(bytes: &[u8]) -> Result<()> {
    let mut stdout = std::io::stdout().lock();
    stdout
        .write_all(bytes)
        .and_then(|()| stdout.flush())
        .map_err(|e| Error::failed(format!("Cannot print the result: {e}.")))
}

pub fn describe_progress(Progress { stage, stages, reading }: Progress) -> String {
    format!("Stage {stage}/{stages}: {:.0}%, {}", reading.fraction * 100.0, count(reading.rows, "row"))
}

pub fn closing_line(Report { writes, rows_returned }: &Report, seconds: f64) -> String {
    let wrote = |Written { target, rows, files, bytes }: &Written| {
        // A database's table has no files.
        let size =
            if *files == 0 { String::new() } else { format!(" in {} ({})", count(*files, "file"), HumanBytes(*bytes)) };
        format!("wrote {}{size} to {target}", count(*rows, "row"))
    };
    let mut deeds: Vec<String> = writes.iter().map(wrote).collect();
    if *rows_returned > 0 {
        deeds.push(format!("printed {}", count(*rows_returned, "row")));
    }
    let colon = if deeds.is_empty() { "" } else { ": " };
    format!("Done in {seconds:.2} s{colon}{}", deeds.join("; "))
}

fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(number), if number == 1 { "" } else { "s" })
}
