//! The result of a check. Scripts read its JSON form, so never rename or remove a field.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{bail, ensure};
use itertools::Itertools;
use serde::Serialize;

use super::member::MemberFindings;
use super::replacement::Replacements;
use crate::model::{CloudName, GroupName, Machine, MachineId, MachineName, Text};
use crate::settings::{ConfigError, ConfigErrors};
use crate::setup::Severity;
use crate::status::printable;
use crate::status::words::count;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Findings {
    /// Whether the check has passed. [`Findings::judge`] sets it.
    pub ok: bool,
    pub cluster: Text,
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
    /// Those errors and warnings that are about the file itself, with their positions.
    #[serde(rename = "faults")]
    pub diagnostics: Vec<Diagnostic>,
    /// The files and credentials that were missing, and that `--no-secrets` has skipped.
    pub unchecked: BTreeSet<String>,
    /// The Node that the groups were compared with.
    pub compared_with: Option<String>,
    pub clouds: Vec<CloudFindings>,
    pub groups: Vec<GroupFindings>,
}

/// An error or a warning with its position in the config file, for tools that annotate the line.
#[derive(Serialize)]
pub struct Diagnostic {
    level: Severity,
    file: String,
    /// `None` if it is about the file as a whole.
    line: Option<u32>,
    key: Option<String>,
    message: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CloudFindings {
    pub name: CloudName,
    pub kind: &'static str,
    pub endpoint: String,
    /// How many machines belong to this cluster. `None` if they were not listed.
    pub machines: Option<usize>,
    pub error: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GroupFindings {
    pub name: GroupName,
    pub cloud: CloudName,
    pub min_size: u32,
    pub max_size: u32,
    pub members: Vec<MemberFindings>,
    /// The types that did not become members, under the first requirement that each of them fails.
    pub ruled_out: BTreeMap<&'static str, BTreeSet<Text>>,
    /// Machines without davit's ownership labels that davit would manage, and so might delete.
    pub adopts: Vec<AdoptedMachine>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replaces: Option<Replacements>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AdoptedMachine {
    pub name: MachineName,
    pub id: MachineId,
    pub machine_type: Text,
    pub location: Text,
}

impl Findings {
    /// The findings for a config that could not be loaded.
    pub fn of_load_error(error: &anyhow::Error) -> Self {
        let mut findings = Self::default();
        match error.downcast_ref::<ConfigErrors>() {
            Some(ConfigErrors { file, list }) => {
                findings.errors = list.iter().map(ToString::to_string).collect();
                findings.diagnostics = Diagnostic::all(Severity::Error, file, list);
            }
            None => findings.errors.push(format!("{error:#}")),
        }
        findings
    }

    /// Decides whether the check has passed. A strict check allows no warnings.
    pub fn judge(&mut self, is_strict: bool) {
        let fails_on_warnings = is_strict && !self.warnings.is_empty();
        self.ok = self.errors.is_empty() && !fails_on_warnings;
    }

    /// Fails, with the reasons, unless the check has passed.
    pub fn ensure_ok(&self) -> anyhow::Result<()> {
        if !self.errors.is_empty() {
            let problems = count(self.errors.len(), "problem");
            let lines = self.errors.iter().map(|text| printable(text)).join("\n  ");
            bail!("the check found {problems}:\n  {lines}");
        }

        ensure!(
            self.ok,
            "the check found {}, and --strict allows none",
            count(self.warnings.len(), "warning")
        );
        Ok(())
    }
}

impl Diagnostic {
    pub fn all(level: Severity, file: &str, problems: &[ConfigError]) -> Vec<Self> {
        let diagnostic = |problem: &ConfigError| Self {
            level,
            file: file.to_owned(),
            line: Some(problem.line).filter(|line| *line > 0),
            key: Some(problem.path.clone()).filter(|path| !path.is_empty()),
            message: problem.message.clone(),
        };
        problems.iter().map(diagnostic).collect()
    }
}

impl From<&Machine> for AdoptedMachine {
    fn from(machine: &Machine) -> Self {
        Self {
            name: machine.name.clone(),
            id: machine.id.clone(),
            machine_type: machine.machine_type.name.clone(),
            location: machine.location.name.clone(),
        }
    }
}
