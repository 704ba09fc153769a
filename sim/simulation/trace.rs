//! What a history tells of itself.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::situations::Situation;

#[derive(Clone)]
pub struct Trace {
    start: Instant,
    /// Lines are written only if someone is going to read them.
    has_reader: bool,
    record: Arc<Mutex<Record>>,
}

#[derive(Default)]
struct Record {
    lines: Vec<String>,
    situations: BTreeSet<Situation>,
    ticks: u64,
}

impl Trace {
    pub fn new(has_reader: bool) -> Self {
        Self {
            start: Instant::now(),
            has_reader,
            record: Arc::default(),
        }
    }

    pub fn note(&self, text: std::fmt::Arguments<'_>) {
        if self.has_reader {
            let line = format!("{:8.2} {text}", self.start.elapsed().as_secs_f64());
            self.record.lock().lines.push(line);
        }
    }

    pub fn record(&self, situation: Situation) {
        if self.record.lock().situations.insert(situation) {
            self.note(format_args!("situation: {situation:?}"));
        }
    }

    pub fn count_tick(&self) {
        self.record.lock().ticks += 1;
    }

    pub fn ticks(&self) -> u64 {
        self.record.lock().ticks
    }

    pub fn situations(&self) -> BTreeSet<Situation> {
        self.record.lock().situations.clone()
    }

    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.record.lock().lines)
    }
}
