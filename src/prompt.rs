//! Asks the user a question on standard error, and reads the answer from standard input.
//!
//! Scripts pipe their answers in, which rules out dialoguer and inquire: both need a terminal.

use anyhow::Context;

/// Returns the next line of input without surrounding white space, or `None` at the end of input.
pub async fn prompt(question: &str) -> anyhow::Result<Option<String>> {
    eprint!("{question}");

    let read_line = || std::io::stdin().lines().next();
    let Some(line) = tokio::task::spawn_blocking(read_line).await? else {
        // Nobody pressed Enter, so the cursor is still on the line of the question.
        eprintln!();
        return Ok(None);
    };

    let line = line.context("cannot read the answer from standard input")?;
    Ok(Some(line.trim().to_owned()))
}
