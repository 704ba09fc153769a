//! A fault of the file with its place, for tools that mark the line.

use serde::Serialize;

use crate::settings::Fault;

#[derive(Serialize)]
pub struct PlacedFault {
    /// `error` or `warning`.
    level: &'static str,
    file: String,
    /// `None` for the file as a whole.
    line: Option<u32>,
    key: Option<String>,
    message: String,
}

pub fn placed(level: &'static str, file: &str, faults: &[Fault]) -> Vec<PlacedFault> {
    let place = |fault: &Fault| PlacedFault {
        level,
        file: file.to_owned(),
        line: (fault.line > 0).then_some(fault.line),
        key: (!fault.path.is_empty()).then(|| fault.path.clone()),
        message: fault.message.clone(),
    };
    faults.iter().map(place).collect()
}
