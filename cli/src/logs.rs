//! The servers' log, on standard error.

use std::io::{self, IsTerminal, Write};

use clap::{Args, ValueEnum};
use headrace_plan::secrets::redact;
use headrace_plan::{Error, Result};
use serde_json::Value;
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

#[derive(Args)]
pub struct LogArgs {
    /// Plain lines, or one JSON object on each line
    #[arg(long, value_enum, default_value_t = LogFormat::Text, env = "HEADRACE_LOG_FORMAT")]
    log_format: LogFormat,
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

impl LogArgs {
    pub fn start(&self) -> Result<()> {
        let levels = std::env::var("HEADRACE_LOG").unwrap_or_else(|_| "headrace=info".to_owned());
        let levels: Targets = levels.parse().map_err(|error| Error::invalid(error).at("HEADRACE_LOG"))?;
        let format = self.log_format;
        let writer = move || Entry { format, bytes: Vec::new() };
        let lines = match format {
            LogFormat::Text => tracing_subscriber::fmt::layer()
                .with_writer(writer)
                .with_ansi(io::stderr().is_terminal())
                .with_target(false)
                .boxed(),
            LogFormat::Json => json_subscriber::layer()
                .with_writer(writer)
                .with_target(false)
                .with_current_span(false)
                .with_span_list(false)
                .flatten_event(true)
                .flatten_span_list_on_top_level(true)
                .boxed(),
        };
        tracing_subscriber::registry().with(lines).with(levels).try_init().map_err(Error::internal)?;
        std::panic::set_hook(Box::new(|panic| {
            tracing::error!("Fault at {}.", panic.location().map(ToString::to_string).unwrap_or_default());
        }));
        Ok(())
    }
}

/// One entry of the log. It is written, without secrets, when it is whole.
struct Entry {
    format: LogFormat,
    bytes: Vec<u8>,
}

impl Write for Entry {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        let line = match (self.format, serde_json::from_slice(&self.bytes)) {
            // Field by field, so that no quote is lost and escapes hide no secret.
            (LogFormat::Json, Ok(Value::Object(mut fields))) => {
                for value in fields.values_mut() {
                    if let Value::String(text) = value {
                        *text = redact(text);
                    }
                }
                format!("{}\n", Value::Object(fields))
            }
            _ => redact(&String::from_utf8_lossy(&self.bytes)),
        };
        // A log that cannot be written has nowhere to say so.
        let _ = io::stderr().write_all(line.as_bytes());
    }
}
