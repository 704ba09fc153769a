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

/// The least time between two lines about something that any client can cause at will.
const QUIET: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
#[command(next_help_heading = "Logs")]
pub struct Logging {
    /// Lines for people, or one JSON object a line
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: Format,
    /// The least severe lines to write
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
        // Libraries log headers, URLs and bodies, so none is heard at any level.
        let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
        let lines = tracing_subscriber::fmt::layer()
            .with_writer(stderr)
            .with_target(false)
            // Complaining on standard error that it is closed would panic.
            .log_internal_errors(false);
        let lines = match self.log_format {
            Format::Text => {
                let fields = debug_fn(write_field).delimited(" ");
                lines.with_ansi(wants_colour()).fmt_fields(fields).boxed()
            }
            Format::Json => lines.json().flatten_event(true).boxed(),
        };
        tracing_subscriber::registry().with(ours).with(lines).init();
        std::panic::set_hook(Box::new(|panic| {
            tracing::error!("{}", one_line(&panic.to_string()));
        }));
    }
}

/// Escapes control characters, with which a cloud's words could forge a line or drive a terminal.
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
pub struct Throttle(Mutex<Option<(Instant, u64)>>);

impl Throttle {
    /// If a line is due, the number that were left out since the last one.
    pub fn admit(&self) -> Option<u64> {
        let now = Instant::now();
        match &mut *self.0.lock() {
            Some((written, skipped)) if now < *written + QUIET => {
                *skipped += 1;
                None
            }
            last => Some(last.replace((now, 0)).map_or(0, |(_, skipped)| skipped)),
        }
    }
}
