//! Gets the answer to one question: from its flag, from what davit has detected, or from the user.

use anyhow::{Context, Result, bail};
use itertools::Itertools;

use crate::model::nearest;
use crate::prompt::prompt;
use crate::status::printable;

/// The answer that leaves a setting out.
pub const NONE: &str = "none";

#[derive(Default)]
pub struct Question {
    text: &'static str,
    /// The name of the flag that answers the question, without its dashes.
    flag: &'static str,
    choices: Vec<String>,
    hides_choices: bool,
    allows_other_answers: bool,
    allows_several: bool,
    default: Option<String>,
    detected: Option<String>,
    format: Option<Format>,
}

/// What a free-form answer has to look like.
struct Format {
    description: &'static str,
    accepts: fn(&str) -> bool,
}

#[derive(Debug, thiserror::Error)]
enum InvalidAnswer {
    #[error("the answer cannot be empty")]
    Empty,
    #[error("{answer:?} is not one of the choices; {}", printable(.suggestions))]
    NotAChoice { answer: String, suggestions: String },
    #[error("expected {0}")]
    Malformed(&'static str),
}

/// Asks the questions.
pub struct Asker {
    /// This is false with `--yes`, and once standard input has ended.
    pub is_interactive: bool,
}

impl Asker {
    pub async fn ask(&mut self, flag_value: &Option<String>, question: Question) -> Result<String> {
        let answers = self.answer(flag_value, &question).await?;
        Ok(answers.concat())
    }

    /// Asks a question that takes several answers, separated by commas.
    pub async fn ask_for_list(
        &mut self,
        flag_value: &Option<String>,
        mut question: Question,
    ) -> Result<Vec<String>> {
        question.allows_several = true;
        self.answer(flag_value, &question).await
    }

    async fn answer(
        &mut self,
        flag_value: &Option<String>,
        question: &Question,
    ) -> Result<Vec<String>> {
        if let Some(value) = flag_value {
            return question.parse_as_flag(value);
        }
        if let Some(detected) = &question.detected {
            return Ok(vec![detected.clone()]);
        }
        if self.is_interactive
            && let Some(answers) = self.ask_user(question).await?
        {
            return Ok(answers);
        }

        let Some(default) = &question.default else {
            bail!(
                "the question \"{}\" has no answer; pass --{}",
                question.text,
                question.flag
            );
        };
        question.parse_as_flag(default)
    }

    /// Asks until the answer is valid. Returns `None` if the user accepts the default, or if the
    /// input ends.
    async fn ask_user(&mut self, question: &Question) -> Result<Option<Vec<String>>> {
        let has_menu = !question.choices.is_empty() && !question.hides_choices;
        if has_menu {
            eprintln!();
            for (number, choice) in (1..).zip(&question.choices) {
                eprintln!("  {number}) {}", printable(choice));
            }
        }

        let text = match &question.default {
            Some(default) => format!("{} [{default}]: ", question.text),
            None => format!("{}: ", question.text),
        };
        loop {
            let Some(line) = prompt(&printable(&text)).await? else {
                self.is_interactive = false;
                return Ok(None);
            };
            if line.is_empty() && question.default.is_some() {
                return Ok(None);
            }

            match question.parse(&line, has_menu) {
                Ok(answers) => return Ok(Some(answers)),
                Err(error) => eprintln!("{error}"),
            }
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

    /// Sets the valid answers. They are shown as a menu, from which the user can pick by number.
    pub fn with_choices(mut self, choices: impl IntoIterator<Item: ToString>) -> Self {
        self.choices = choices
            .into_iter()
            .map(|choice| choice.to_string())
            .collect();
        self
    }

    /// Leaves the menu out, for choices that the user has already seen in another form.
    pub fn without_menu(mut self) -> Self {
        self.hides_choices = true;
        self
    }

    /// Accepts an answer that is not one of the choices.
    pub fn allowing_other_answers(mut self) -> Self {
        self.allows_other_answers = true;
        self
    }

    /// Refuses a free-form answer of another form, so that the user is asked again.
    pub fn expecting(mut self, description: &'static str, accepts: fn(&str) -> bool) -> Self {
        self.format = Some(Format {
            description,
            accepts,
        });
        self
    }

    /// Sets the answer that is suggested to the user, and that is used if there is nobody to ask.
    pub fn with_default(mut self, answer: Option<impl ToString>) -> Self {
        self.default = answer.map(|answer| answer.to_string());
        self
    }

    /// Sets the answer that is used without asking. Only the question's flag overrides it.
    pub fn with_detected(mut self, answer: Option<impl ToString>) -> Self {
        self.detected = answer.map(|answer| answer.to_string());
        self
    }

    fn parse_as_flag(&self, value: &str) -> Result<Vec<String>> {
        self.parse(value, false)
            .with_context(|| format!("--{}", self.flag))
    }

    fn parse(&self, line: &str, accepts_numbers: bool) -> Result<Vec<String>, InvalidAnswer> {
        let parts = if self.allows_several {
            line.split(',').collect()
        } else {
            vec![line]
        };

        let mut answers = Vec::new();
        for part in parts {
            answers.push(self.parse_one(part.trim(), accepts_numbers)?);
        }
        Ok(answers.into_iter().unique().collect())
    }

    fn parse_one(&self, answer: &str, accepts_numbers: bool) -> Result<String, InvalidAnswer> {
        let mut choices = self.choices.iter();
        if let Some(choice) = choices.find(|choice| choice.eq_ignore_ascii_case(answer)) {
            return Ok(choice.clone());
        }
        if accepts_numbers && let Some(choice) = self.choice_by_number(answer) {
            return Ok(choice.clone());
        }

        if answer.is_empty() {
            return Err(InvalidAnswer::Empty);
        }
        if let Some(format) = &self.format
            && !(format.accepts)(answer)
        {
            return Err(InvalidAnswer::Malformed(format.description));
        }
        if self.allows_other_answers || self.choices.is_empty() {
            return Ok(answer.to_owned());
        }

        Err(InvalidAnswer::NotAChoice {
            answer: answer.to_owned(),
            suggestions: nearest(answer, self.choices.iter().map(String::as_str)),
        })
    }

    fn choice_by_number(&self, answer: &str) -> Option<&String> {
        let number: usize = answer.parse().ok()?;
        self.choices.get(number.checked_sub(1)?)
    }
}
