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
/// The stack holds the deepest nesting that the limits above allow. Only the part that is used
/// takes up memory.
const STACK_BYTES: usize = 128 << 20;

/// Why a template could not be rendered.
#[derive(derive_more::Debug)]
pub struct EngineError {
    /// The line and the kind of error. It never holds a value.
    pub summary: String,
    /// The engine's own explanation, which may quote the values that the template was given.
    #[debug(skip)]
    detail: Option<String>,
}

impl EngineError {
    fn new(summary: impl Into<String>) -> Self {
        Self {
            summary: summary.into(),
            detail: None,
        }
    }
}

impl fmt::Display for EngineError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.summary)?;
        if let Some(detail) = &self.detail {
            write!(f, " ({})", mask::secrets(detail))?;
        }
        Ok(())
    }
}

pub fn render(source: &str, values: &Value) -> Result<String, EngineError> {
    check_source(source)?;

    let text = evaluate_on_large_stack(source, values)?;
    if text.len() > MAX_OUTPUT_BYTES {
        return Err(EngineError::new(
            "the template writes more than 1 MiB; shorten it",
        ));
    }
    Ok(text)
}

fn evaluate_on_large_stack(source: &str, values: &Value) -> Result<String, EngineError> {
    let cannot_run = || EngineError::new("the template engine could not run");

    thread::scope(|scope| {
        let worker = thread::Builder::new()
            .stack_size(STACK_BYTES)
            .spawn_scoped(scope, || evaluate(source, values))
            .map_err(|_| cannot_run())?;
        worker.join().map_err(|_| cannot_run())?
    })
}

fn check_source(source: &str) -> Result<(), EngineError> {
    if source.len() > MAX_SOURCE_BYTES {
        return Err(EngineError::new(
            "the template is larger than 128 KiB; shorten it",
        ));
    }

    tags::check(source).map_err(|rejected| {
        let line = line_at(source, rejected.offset);
        EngineError::new(format!("template line {line}: {}", rejected.reason))
    })
}

fn line_at(source: &str, offset: usize) -> usize {
    let before = source.bytes().take(offset);
    before.filter(|byte| *byte == b'\n').count() + 1
}

fn evaluate(source: &str, values: &Value) -> Result<String, EngineError> {
    let explain = |error| explain(&error, source);
    let environment = environment().map_err(explain)?;
    let template = environment.template_from_str(source).map_err(explain)?;
    let text = template.render(Serde(values)).map_err(explain)?;

    // Rendering misses a misspelt name in a branch that only some later machine takes.
    for path in BTreeSet::from_iter(template.undeclared_variables(true)) {
        if !is_defined(&path, values, &environment) {
            let line = line_at(source, source.find(&path).unwrap_or(0));
            return Err(EngineError::new(format!(
                "template line {line}: `{path}` is undefined; check its spelling"
            )));
        }
    }
    Ok(text)
}

/// Checks the first name of a path, and the second where it is the same for every machine.
fn is_defined(path: &str, values: &Value, environment: &Environment<'_>) -> bool {
    let mut names = path.split('.');
    let root = names.next().unwrap_or_default();

    if let ("secrets" | "kubelet", Some(key)) = (root, names.next()) {
        return values[root].get(key).is_some();
    }
    values.get(root).is_some() || environment.globals().any(|(name, _)| name == root)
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

fn explain(error: &Error, source: &str) -> EngineError {
    let line = error.line().unwrap_or(1);
    let kind = error.kind();
    if kind == ErrorKind::OutOfFuel {
        return EngineError::new(format!(
            "template line {line}: it takes too many steps or too much memory; shorten its loops \
             and repeats"
        ));
    }

    let mut detail = error.detail().map(str::to_owned);
    if kind == ErrorKind::UndefinedError
        && detail.is_none()
        && let Some(expression) = error.range().and_then(|range| source.get(range))
    {
        detail = Some(format!("in `{expression}`"));
    }

    EngineError {
        summary: format!("template line {line}: {kind}"),
        detail,
    }
}
