//! Every `davit` command line, in a block or in inline code, uses subcommands and flags that exist.
//!
//! The commands are never run, since many of them would call a cloud or a cluster.

use crate::page::{Page, check_all_pages};
use crate::program::{HELP, Help};
use crate::source_paths::is_placeholder;

fn wrong_command_lines(page: &Page) -> Vec<String> {
    let commands = page.shell_commands();

    let mut errors = Vec::new();
    for snippet in page.inline_code.iter().chain(&commands) {
        if let Err(reason) = check_line(&snippet.text) {
            errors.push(page.error_at(snippet.line, &format!("`{}`: {reason}", snippet.text)));
        }
    }
    errors
}

fn check_line(line: &str) -> Result<(), String> {
    if !line.contains("davit ") && !line.contains("cargo run ") {
        return Ok(());
    }

    // A command substitution counts as a command of its own.
    let line = line.replace(['(', ')', ';'], " ; ");
    let words = shlex::split(&line).ok_or("a quote is not closed")?;
    let words: Vec<&str> = words.iter().map(String::as_str).collect();

    for command in words.split(|word| ends_command(word)) {
        if let Some(arguments) = arguments_for_davit(command) {
            check_arguments(&HELP, arguments)?;
        }
    }
    Ok(())
}

fn ends_command(word: &str) -> bool {
    let is_redirection = word == "<" || word.starts_with('>') || word.starts_with("2>");
    is_redirection || matches!(word, "|" | "||" | "&" | "&&" | ";")
}

/// `None` if the command does not run davit.
fn arguments_for_davit<'a>(command: &'a [&'a str]) -> Option<&'a [&'a str]> {
    match command {
        ["davit", arguments @ ..] | ["kubectl", "davit", arguments @ ..] => Some(arguments),
        ["cargo", "run", rest @ ..] => after_double_dash(rest),
        ["kubectl", rest @ ..] => arguments_for_davit(after_double_dash(rest)?),
        [variable, rest @ ..] if variable.contains('=') => arguments_for_davit(rest),
        _ => None,
    }
}

fn after_double_dash<'a>(words: &'a [&'a str]) -> Option<&'a [&'a str]> {
    let position = words.iter().position(|word| *word == "--")?;
    Some(&words[position + 1..])
}

fn check_arguments(mut help: &Help, arguments: &[&str]) -> Result<(), String> {
    let mut words = arguments.iter().copied();
    while let Some(word) = words.next() {
        if word.starts_with('-') && word != "-" {
            let (name, value) = word.split_once('=').unwrap_or((word, ""));
            let Some(flag) = help.flag(name) else {
                return Err(format!("`{}` has no flag {name}", help.name));
            };
            if flag.takes_value() && value.is_empty() {
                words.next();
            }
        } else if let Some(subcommand) = help.subcommand(word) {
            help = subcommand;
        } else if !help.subcommands.is_empty() {
            if is_placeholder(word) {
                return Ok(());
            }
            return Err(format!("`{}` has no subcommand {word}", help.name));
        } else if help.arguments.is_empty() {
            return Err(format!("`{}` takes no argument such as {word}", help.name));
        }
    }
    Ok(())
}

#[test]
fn every_command_line_fits_the_program() {
    check_all_pages(wrong_command_lines);
}

#[test]
fn a_wrong_command_is_found_in_every_kind_of_code() {
    let markdown = "`davit inline`\n\
        ```sh\ndavit status \\\n  --continued\n```\n\
        ```console\n$ davit prompted\ndavit prints this line\n```\n";

    let errors = wrong_command_lines(&Page::parse("example.md", markdown));

    assert_eq!(errors.len(), 3, "{errors:#?}");
}

#[test]
fn right_command_lines_pass() {
    for line in [
        "davit why pod shop/cart-0 -o json | jq --raw-output .",
        "davit check --config=- --strict > report.txt # --no-flag",
        "davit render general --offline",
        "davit COMMAND --help",
        "helm install davit charts/davit --values values.yaml",
    ] {
        assert_eq!(check_line(line), Ok(()), "{line}");
    }
}

#[test]
fn wrong_command_lines_fail() {
    for (line, expected) in [
        ("davit why cloud", "has no subcommand cloud"),
        ("davit status --strict", "has no flag --strict"),
        ("davit check --strict davit.yaml", "takes no argument"),
        ("kubectl davit node", "has no subcommand node"),
        ("kubectl exec pod -- davit chek", "has no subcommand chek"),
        ("cargo run -- demo --sever", "has no flag --sever"),
        ("cat values.yaml | A=b davit plan -x", "has no flag -x"),
        ("text=$(davit schema --json)", "has no flag --json"),
    ] {
        let error = check_line(line).expect_err(line);
        assert!(error.contains(expected), "{line}: {error}");
    }
}
