//! The commands' standard output.

use std::io::{ErrorKind, Write};

/// Writes to standard output. It is not an error if the reader closes the pipe early, as `head` does.
pub fn print(text: &str) -> anyhow::Result<()> {
    let mut stdout = std::io::stdout().lock();
    let written = stdout.write_all(text.as_bytes());

    match written.and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
