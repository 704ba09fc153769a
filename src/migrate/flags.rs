//! Parses the old autoscaler's command line in the way that its own flag library does.

use anyhow::{Result, bail};

use super::{Warnings, parse_bool};

/// The flags in the order written, each as its name without dashes and its value.
pub struct Flags(Vec<(String, String)>);

impl Flags {
    pub fn parse(words: &[String], warnings: &mut Warnings) -> Result<Self> {
        // What comes before the first flag is the program.
        let words = words.iter().skip_while(|word| !is_flag(word));
        let mut words = words.take_while(|word| *word != "--").peekable();

        let mut flags: Vec<(String, String)> = Vec::new();
        while let Some(word) = words.next() {
            if !is_flag(word) {
                let previous = flags.last().map_or("", |(name, _)| name);
                let message = "the word after its value belongs to no flag, so it is ignored";
                warnings.add(&format!("--{previous}"), message);
                continue;
            }

            let (name, inline_value) = split(word);
            let name = name.replace('_', "-");
            if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
                let start: String = word.chars().take_while(char::is_ascii_graphic).collect();
                bail!(
                    "{start}: this is not one flag; write each as --NAME=VALUE in a list item of its own"
                );
            }

            let value = match inline_value {
                Some(value) => value,
                None => value_from_next_word(&name, words.next_if(|next| !is_flag(next)), warnings),
            };
            flags.push((name, value.to_owned()));
        }
        Ok(Self(flags))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str()))
    }

    pub fn all(&self, name: &str) -> Vec<&str> {
        let named = self.iter().filter(|(other, _)| *other == name);
        named.map(|(_, value)| value).collect()
    }

    /// The flag's last value, which is the one that counts, unless that is empty.
    pub fn last(&self, name: &str) -> Option<&str> {
        self.all(name).pop().filter(|value| !value.is_empty())
    }

    pub fn boolean(&self, name: &str) -> Option<bool> {
        parse_bool(self.last(name)?)
    }
}

/// The value of a flag that has no `=`. `next` is the following word, unless that is another flag.
fn value_from_next_word<'a>(
    name: &str,
    next: Option<&'a String>,
    warnings: &mut Warnings,
) -> &'a str {
    let Some(next) = next else {
        return "true";
    };

    // `false` could only be meant for a boolean flag, and a boolean flag never takes the next word.
    if next.eq_ignore_ascii_case("false") {
        let message = format!(
            "the autoscaler ignores the `false` after it and reads it as true; write \
             --{name}=false to turn it off"
        );
        warnings.add(&format!("--{name}"), message);
        return "true";
    }
    next
}

/// A negative number is a value, and not a flag.
fn is_flag(word: &str) -> bool {
    let rest = word.strip_prefix('-');
    rest.is_some_and(|rest| !rest.starts_with(|c: char| c.is_ascii_digit()))
}

/// Splits a flag into its name and the value that is part of the same word, as in `--v=4` or `-v4`.
fn split(word: &str) -> (&str, Option<&str>) {
    let text = word.trim_start_matches('-');
    if let Some((name, value)) = text.split_once('=') {
        return (name, Some(value));
    }

    match word.strip_prefix("-v") {
        Some(level) if level.parse::<u8>().is_ok() => ("v", Some(level)),
        _ => (text, None),
    }
}
