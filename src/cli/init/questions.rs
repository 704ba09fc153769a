//! Takes each answer from its flag or from what is known, or else asks for it.

use anyhow::{Result, bail};
use itertools::Itertools;

use crate::cli::prompt;
use crate::model::nearest;
use crate::status::printable;

/// The answer that leaves something out.
pub const NONE: &str = "none";

#[derive(Default)]
pub struct Question {
    pub text: &'static str,
    pub flag: &'static str,
    /// Shown with numbers, by which they can be picked.
    pub choices: Vec<String>,
    /// The choices have been shown in another form.
    pub is_shown: bool,
    /// An answer need not be one of the choices.
    pub is_open: bool,
    /// It takes several, with commas between them.
    pub is_list: bool,
    /// Offered to the person, and taken when there is nobody to ask.
    pub default: Option<String>,
    /// Taken without asking, unless the flag is given.
    pub known: Option<String>,
}

pub struct Interview {
    /// False once there is nobody to ask.
    pub can_ask: bool,
}

impl Interview {
    pub async fn one(&mut self, given: &Option<String>, question: Question) -> Result<String> {
        Ok(self.several(given, question).await?.concat())
    }

    pub async fn several(
        &mut self,
        given: &Option<String>,
        question: Question,
    ) -> Result<Vec<String>> {
        let Question { text, flag, .. } = question;
        if let Some(given) = given {
            return (question.read(given, false)).or_else(|why| bail!("--{flag}: {why}"));
        }
        if let Some(known) = question.known {
            return Ok(vec![known]);
        }

        if self.can_ask && !question.choices.is_empty() && !question.is_shown {
            let numbered = (question.choices.iter().zip(1..)).map(|(it, n)| format!("  {n}) {it}"));
            eprintln!("\n{}", numbered.map(|it| printable(&it)).join("\n"));
        }
        let hint = (question.default.as_ref()).map_or(String::new(), |it| format!(" [{it}]"));
        while self.can_ask {
            match prompt(&printable(&format!("{text}{hint}: "))).await? {
                None => self.can_ask = false,
                Some(line) if line.is_empty() && question.default.is_some() => break,
                Some(line) => match question.read(&line, !question.is_shown) {
                    Ok(answer) => return Ok(answer),
                    Err(why) => eprintln!("{why}"),
                },
            }
        }
        match &question.default {
            Some(default) => question
                .read(default, false)
                .or_else(|why| bail!("--{flag}: {why}")),
            None => bail!("there is no answer to \"{text}\"; give it as --{flag}"),
        }
    }
}

impl Question {
    pub fn new(text: &'static str, flag: &'static str) -> Self {
        Self {
            text,
            flag,
            ..Self::default()
        }
    }

    pub fn among(mut self, choices: impl IntoIterator<Item: ToString>) -> Self {
        self.choices = choices
            .into_iter()
            .map(|choice| choice.to_string())
            .collect();
        self
    }

    pub fn allowing_several(mut self) -> Self {
        self.is_list = true;
        self
    }

    pub fn suggesting(mut self, answer: Option<impl ToString>) -> Self {
        self.default = answer.map(|answer| answer.to_string());
        self
    }

    pub fn knowing(mut self, answer: Option<impl ToString>) -> Self {
        self.known = answer.map(|answer| answer.to_string());
        self
    }

    fn read(&self, line: &str, may_be_number: bool) -> Result<Vec<String>, String> {
        let parts = match self.is_list {
            true => line.split(',').collect(),
            false => vec![line],
        };
        let choose = |part: &str| {
            let number = part.parse::<usize>().ok().filter(|_| may_be_number);
            let numbered = number.and_then(|it| self.choices.get(it.checked_sub(1)?));
            let named = self.choices.iter().find(|it| it.eq_ignore_ascii_case(part));
            match named.or(numbered) {
                Some(choice) => Ok(choice.clone()),
                None if part.is_empty() => Err("it is empty; give an answer".to_owned()),
                None if self.is_open || self.choices.is_empty() => Ok(part.to_owned()),
                None => {
                    let near = nearest(part, self.choices.iter().map(String::as_str));
                    Err(printable(&format!("there is no {part:?}; {near}")))
                }
            }
        };
        let answers: Vec<String> = parts.into_iter().map(str::trim).map(choose).try_collect()?;
        Ok(answers.into_iter().unique().collect())
    }
}
