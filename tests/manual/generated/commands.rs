//! The list of commands, from the built program's `--help`.

use itertools::Itertools;

use super::{keep_current, table_header, table_row};
use crate::page::anchor_of;
use crate::program::{Entry, HELP, Help};

/// A flag that so many commands describe in the same words is described only once.
const COMMANDS_FOR_A_SHARED_FLAG: usize = 5;

/// The commands that can be run, as opposed to those that only hold subcommands.
fn runnable_commands(help: &Help) -> Vec<&Help> {
    if help.subcommands.is_empty() {
        return vec![help];
    }
    help.subcommands
        .iter()
        .flat_map(runnable_commands)
        .collect()
}

fn flags_of(command: &Help) -> impl Iterator<Item = &Entry> {
    let flags = command.flags.iter();
    flags.filter(|flag| flag.long_name() != "--help")
}

fn shared_flags<'a>(commands: &[&'a Help]) -> Vec<&'a Entry> {
    let all_flags: Vec<&Entry> = commands.iter().copied().flat_map(flags_of).collect();

    let mut shared = Vec::new();
    for flag in &all_flags {
        let count = all_flags.iter().filter(|other| *other == flag).count();
        if count >= COMMANDS_FOR_A_SHARED_FLAG && !shared.contains(flag) {
            shared.push(*flag);
        }
    }
    shared
}

fn overview(commands: &[&Help]) -> String {
    let mut table = table_header(&["Command", "Purpose"]);
    for command in commands {
        let link = format!("[`{}`](#{})", command.name, anchor_of(&command.name));
        table += &table_row(&[&link, &command.description[0]]);
    }
    table
}

fn table_of(entries: &[&Entry]) -> String {
    let mut table = table_header(&["Argument or flag", "Description"]);
    for entry in entries {
        table += &table_row(&[&format!("`{}`", entry.syntax), &entry.description]);
    }
    table
}

fn section_of(command: &Help, all_shared: &[&Entry]) -> String {
    let (shared, own): (Vec<&Entry>, Vec<&Entry>) =
        flags_of(command).partition(|flag| all_shared.contains(flag));

    let mut parts = vec![format!("## {}\n", command.name)];
    for paragraph in &command.description {
        parts.push(format!("{}.\n", paragraph.trim_end_matches('.')));
    }
    parts.push(format!("```text\n{}\n```\n", command.usage));

    let entries: Vec<&Entry> = command.arguments.iter().chain(own).collect();
    if !entries.is_empty() {
        parts.push(table_of(&entries));
    }
    if !shared.is_empty() {
        let names = shared.iter().map(|flag| flag.long_name()).join("`, `");
        parts.push(format!("[Shared flags](#shared-flags): `{names}`.\n"));
    }
    parts.join("\n")
}

#[test]
fn the_page_of_commands_is_current() {
    let commands = runnable_commands(&HELP);
    let shared = shared_flags(&commands);

    let mut sections = vec![overview(&commands)];
    for command in &commands {
        sections.push(section_of(command, &shared));
    }
    sections.push(format!("## Shared flags\n\n{}", table_of(&shared)));

    keep_current("docs/reference/commands.md", &sections.join("\n"));
}
