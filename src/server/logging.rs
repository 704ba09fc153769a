//! The log of `davit serve`, on standard error.

use std::fmt;
use std::io::{IsTerminal, stderr};
use std::time::Duration;

use itertools::Itertools;
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::Level;
use tracing::field::Field;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::{Writer, debug_fn};
use tracing_subscriber::prelude::*;

/// The least time between two log lines about something that any client can cause at will.
const THROTTLE_INTERVAL: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
#[command(next_help_heading = "Logs")]
pub struct Logging {
    /// Write plain text, or one JSON object per line
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: Format,
    /// Write only messages of this severity or higher
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: Verbosity,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Verbosity {
    Error,
    Warn,
    Info,
    Debug,
    Trace,
}

impl Logging {
    /// Sets up the log for the rest of the process.
    pub fn install(&self) {
        let level = match self.log_level {
            Verbosity::Error => Level::ERROR,
            Verbosity::Warn => Level::WARN,
            Verbosity::Info => Level::INFO,
            Verbosity::Debug => Level::DEBUG,
            Verbosity::Trace => Level::TRACE,
        };
        // Libraries log headers, URLs and bodies, which may hold secrets, so their logs are always off.
        let only_davit = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);

        let lines = tracing_subscriber::fmt::layer()
            .with_writer(stderr)
            .with_target(false)
            // If standard error is closed, reporting that on standard error would panic.
            .log_internal_errors(false);
        let lines = match self.log_format {
            Format::Text => {
                let fields = debug_fn(write_field).delimited(" ");
                lines.with_ansi(wants_colour()).fmt_fields(fields).boxed()
            }
            Format::Json => lines.json().flatten_event(true).boxed(),
        };

        tracing_subscriber::registry()
            .with(only_davit)
            .with(lines)
            .init();
        std::panic::set_hook(Box::new(|panic| {
            tracing::error!("{}", one_line(&panic.to_string()));
        }));
    }
}

/// Escapes control characters, with which a cloud's message could forge a log line or control a terminal.
fn write_field(out: &mut Writer<'_>, field: &Field, value: &dyn fmt::Debug) -> fmt::Result {
    if field.name() != "message" {
        write!(out, "{field}=")?;
    }

    for character in format!("{value:?}").chars() {
        if character.is_control() {
            write!(out, "{}", character.escape_debug())?;
        } else {
            out.write_char(character)?;
        }
    }
    Ok(())
}

fn wants_colour() -> bool {
    stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

pub fn one_line(text: &str) -> String {
    let lines = text.split(char::is_control).map(str::trim);
    lines.filter(|line| !line.is_empty()).join(" ")
}

/// Keeps one kind of warning from flooding the log.
#[derive(Default)]
pub struct Throttle(Mutex<Option<LastLine>>);

struct LastLine {
    written_at: Instant,
    skipped_since: u64,
}

impl Throttle {
    /// Returns `None` if this line is to be skipped. Otherwise it returns the number of lines that
    /// were skipped since the last one.
    pub fn admit(&self) -> Option<u64> {
        let now = Instant::now();
        let mut last_line = self.0.lock();

        if let Some(last) = last_line.as_mut()
            && now < last.written_at + THROTTLE_INTERVAL
        {
            last.skipped_since += 1;
            return None;
        }

        let previous = last_line.replace(LastLine {
            written_at: now,
            skipped_since: 0,
        });
        Some(previous.map_or(0, |line| line.skipped_since))
    }
}
