//! Counts where the model and the scheduler agree, and keeps where they do not.

use std::collections::BTreeMap;

use strum::VariantArray;

use super::case::Case;
use super::cluster::Verdict;
use super::generate::Constraint;
use crate::scheduling::Misfit;

#[derive(Default)]
pub struct Tally {
    pending: Counts,
    drains: Counts,
    /// Only the cases with one kind of constraint, where nothing else can cause a refusal.
    alone: BTreeMap<Constraint, Counts>,
    false_fits: Vec<String>,
    /// The names of the cases, by the model's reason.
    false_refusals: BTreeMap<String, Vec<String>>,
}

#[derive(Clone, Copy, Default, derive_more::Display)]
#[display("{both_fit:>10}{both_refuse:>13}{false_fits:>12}{false_refusals:>16}")]
struct Counts {
    both_fit: usize,
    both_refuse: usize,
    false_fits: usize,
    false_refusals: usize,
}

impl Tally {
    pub fn add(&mut self, case: &Case, answer: Result<(), Misfit>, verdict: Verdict) {
        let form = if case.is_drain {
            &mut self.drains
        } else {
            &mut self.pending
        };
        form.add(&answer, &verdict);
        if let [constraint] = case.constraints[..] {
            let counts = self.alone.entry(constraint).or_default();
            counts.add(&answer, &verdict);
        }

        match (answer, verdict) {
            (Ok(()), Err(reason)) => {
                let objects = serde_json::to_string(case).unwrap();
                self.false_fits.push(format!(
                    "{} {:?}: {reason}\n{objects}",
                    case.name, case.constraints
                ));
            }
            (Err(misfit), Ok(())) => {
                let cases = self.false_refusals.entry(reason_of(&misfit)).or_default();
                cases.push(case.name.clone());
            }
            _ => {}
        }
    }

    pub fn print(&self) {
        println!(
            "{:24}  both fit  both refuse  false fits  false refusals",
            ""
        );
        println!("{:24}{}", "All pending pods", self.pending);
        println!("{:24}{}", "All drains", self.drains);
        for (constraint, counts) in &self.alone {
            println!("{:24}{counts}", format!("{constraint:?}"));
        }

        let refused = self.pending.false_refusals + self.drains.false_refusals;
        let bound = refused + self.pending.both_fit + self.drains.both_fit;
        let percent = 100.0 * refused as f64 / bound as f64;
        println!(
            "The model refused {refused} of the {bound} pods that the scheduler bound ({percent:.1} %)."
        );
        for (reason, cases) in &self.false_refusals {
            println!("{:>6} {reason}, such as {}", cases.len(), cases[0]);
        }
    }

    pub fn assert_no_false_fits(&self) {
        assert!(
            self.false_fits.is_empty(),
            "the scheduler refused {} pods that fit by the model:\n\n{}",
            self.false_fits.len(),
            self.false_fits.join("\n\n"),
        );
    }

    pub fn assert_everything_occurred(&self) {
        self.pending.assert_both_answers("pending pods");
        self.drains.assert_both_answers("drains");
        for constraint in Constraint::VARIANTS {
            let counts = self.alone.get(constraint).copied().unwrap_or_default();
            counts.assert_both_answers(&format!("{constraint:?}"));
        }
    }
}

impl Counts {
    fn add(&mut self, answer: &Result<(), Misfit>, verdict: &Verdict) {
        match (answer, verdict) {
            (Ok(()), Ok(())) => self.both_fit += 1,
            (Err(_), Err(_)) => self.both_refuse += 1,
            (Ok(()), Err(_)) => self.false_fits += 1,
            (Err(_), Ok(())) => self.false_refusals += 1,
        }
    }

    fn assert_both_answers(self, subject: &str) {
        assert!(self.both_fit > 0, "{subject}: no pod fitted");
        assert!(self.both_refuse > 0, "{subject}: no pod was refused");
    }
}

/// The name of the variant, without the details that differ from case to case.
fn reason_of(misfit: &Misfit) -> String {
    if let Misfit::Unknown(constraint) = misfit {
        return format!("Unknown ({constraint})");
    }

    let described = format!("{misfit:?}");
    described
        .chars()
        .take_while(char::is_ascii_alphabetic)
        .collect()
}
