//! Runs a template in bounded time and memory.

use std::collections::BTreeSet;
use std::{fmt, thread};

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment, Error, ErrorKind, UndefinedBehavior};
use serde_json::Value;

use super::{filters, tags};
use crate::userdata::mask;

const MAX_SOURCE_BYTES: usize = 128 << 10;
/// The most that any cloud takes.
const MAX_OUTPUT_BYTES: usize = 1 << 20;
/// One unit pays for an instruction, or for 64 bytes of data.
const FUEL: u64 = 50_000;
const RECURSION_LIMIT: usize = 100;
/// Room for the deepest nesting that the limits above allow. Only what is used becomes memory.
const STACK_BYTES: usize = 128 << 20;

pub struct Failure {
    /// The line and the kind of fault. It never holds a value.
    pub summary: String,
    /// It may quote the values that the template was given.
    detail: Option<String>,
}

impl Failure {
    fn new(summary: impl Into<String>) -> Self {
        Self {
            summary: summary.into(),
            detail: None,
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.summary)?;
        if let Some(detail) = &self.detail {
            write!(f, " ({})", mask::secrets(detail))?;
        }
        Ok(())
    }
}

pub fn render(source: &str, values: &Value) -> Result<String, Failure> {
    check_source(source)?;
    let text = thread::scope(|scope| {
        let worker = thread::Builder::new().stack_size(STACK_BYTES);
        let worker = worker.spawn_scoped(scope, || evaluate(source, values));
        let outcome = worker.ok().and_then(|worker| worker.join().ok());
        outcome.unwrap_or_else(|| Err(Failure::new("the template engine could not run")))
    })?;
    if text.len() > MAX_OUTPUT_BYTES {
        return Err(Failure::new(
            "the template writes more than 1 MiB; shorten it",
        ));
    }
    Ok(text)
}

fn check_source(source: &str) -> Result<(), Failure> {
    if source.len() > MAX_SOURCE_BYTES {
        return Err(Failure::new(
            "the template is larger than 128 KiB; shorten it",
        ));
    }
    tags::check(source).map_err(|(start, why)| {
        Failure::new(format!("template line {}: {why}", line_at(source, start)))
    })
}

fn line_at(source: &str, offset: usize) -> usize {
    source
        .bytes()
        .take(offset)
        .filter(|byte| *byte == b'\n')
        .count()
        + 1
}

fn evaluate(source: &str, values: &Value) -> Result<String, Failure> {
    let explain = |error| explain(&error, source);
    let environment = environment().map_err(explain)?;
    let template = environment.template_from_str(source).map_err(explain)?;
    let text = template.render(Serde(values)).map_err(explain)?;

    // A misspelt name may sit in a branch that only some later machine takes.
    let is_known = |path: &String| {
        let mut names = path.split('.');
        match (names.next().unwrap_or_default(), names.next()) {
            (root @ ("secrets" | "kubelet"), Some(key)) => values[root].get(key).is_some(),
            (root, _) => {
                values.get(root).is_some() || environment.globals().any(|(name, _)| name == root)
            }
        }
    };
    let used = BTreeSet::from_iter(template.undeclared_variables(true));
    match used.iter().find(|path| !is_known(path)) {
        Some(path) => Err(Failure::new(format!(
            "template line {}: `{path}` is undefined; check its spelling",
            line_at(source, source.find(path).unwrap_or(0))
        ))),
        None => Ok(text),
    }
}

fn environment() -> Result<Environment<'static>, Error> {
    // Jinja's own delimiters belong to cloud-init, and `${` and `[[` to the shell.
    let syntax = SyntaxConfig::builder()
        .block_delimiters("<%", "%>")
        .variable_delimiters("<%=", "%>")
        .comment_delimiters("<%#", "%>")
        .trim_blocks(true)
        .lstrip_blocks(true)
        .keep_trailing_newline(true)
        .build()?;
    let mut environment = Environment::new();
    environment.set_syntax(syntax);
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_fuel(Some(FUEL));
    environment.set_recursion_limit(RECURSION_LIMIT);
    // Otherwise errors would differ between debug and release builds.
    environment.set_debug(true);
    environment.remove_global("debug");
    for name in tags::NESTING_FUNCTIONS {
        environment.remove_global(name);
    }
    for name in tags::NESTING_FILTERS {
        environment.remove_filter(name);
    }
    environment.add_filter("yaml", filters::json);
    environment.add_filter("json", filters::json);
    environment.add_filter("shell", filters::shell);
    Ok(environment)
}

fn explain(error: &Error, source: &str) -> Failure {
    let expression = || Some(format!("in `{}`", source.get(error.range()?)?));
    let detail = error.detail().map(str::to_owned);
    let (what, detail) = match error.kind() {
        ErrorKind::OutOfFuel => {
            let what = "it takes too many steps or too much memory; shorten its loops and repeats";
            (what.to_owned(), None)
        }
        kind @ ErrorKind::UndefinedError => (kind.to_string(), detail.or_else(expression)),
        kind => (kind.to_string(), detail),
    };
    Failure {
        summary: format!("template line {}: {what}", error.line().unwrap_or(1)),
        detail,
    }
}
