//! Checks the keys that say which machine types a group buys.

use wildmatch::WildMatch;

use super::file::{GroupFile, RequirementsFile, StrategyFile};
use super::group::required;
use crate::model::{Arch, Group, MAX_GROUP_MEMBERS, Pair, Quantity, Requirements, Strategy};
use crate::settings::{Place, Texts};

/// The keys that each give a group its types.
pub const TYPE_KEYS: [&str; 2] = ["machineType", "requirements"];
/// No machine has less memory, so a smaller figure lacks its unit.
const LEAST_MEBIBYTES: u64 = 16;

pub fn read(file: &GroupFile, group: &mut Group, at: &Place<'_>) {
    let locations = required(&file.location, "a location or zone", &at.key("location"));
    match &file.requirements {
        Some(requirements) => {
            if !file.machine_type.to_vec().is_empty() {
                (at.key("requirements")).fault("`machineType` is set too; keep one of the two");
            }
            let requirements = read_requirements(requirements, &at.key("requirements"));
            group.pairs = Vec::new();
            group.requirements = Some(Requirements {
                locations: distinct(locations, &at.key("location")),
                ..requirements
            });
        }
        None => group.pairs = read_pairs(&group.name, file, &locations, at),
    }
    group.strategy = match (file.strategy, &file.requirements) {
        (Some(StrategyFile::Cheapest), _) | (None, Some(_)) => Strategy::Cheapest,
        (Some(StrategyFile::Ordered), _) | (None, None) => Strategy::Ordered,
    };
    group.node.larger_wins_ties = group.strategy == Strategy::Cheapest;
}

fn read_pairs(name: &str, file: &GroupFile, locations: &[String], at: &Place<'_>) -> Vec<Pair> {
    if at.key("requirements").is_explained() && file.machine_type.to_vec().is_empty() {
        return Vec::new();
    }
    let (what, at) = (
        "a server type or service offering, or give `requirements`",
        at.key("machineType"),
    );
    let machine_types = required(&file.machine_type, what, &at);
    if machine_types.len().saturating_mul(locations.len()) > MAX_GROUP_MEMBERS {
        at.fault(format!(
            "types times locations make more than {MAX_GROUP_MEMBERS} members; list fewer"
        ));
        return Vec::new();
    }
    Pair::all(name, &machine_types, locations)
}

fn distinct(locations: Vec<String>, at: &Place<'_>) -> Vec<String> {
    let mut seen = std::collections::BTreeSet::new();
    if let Some(twice) = locations.iter().find(|it| !seen.insert(it.to_lowercase())) {
        at.fault(format!("{twice:?} is there twice; list each location once"));
    }
    locations
}

fn read_requirements(file: &RequirementsFile, at: &Place<'_>) -> Requirements {
    let any = Requirements::default();
    let min_memory = read_memory(&file.min_memory, &at.key("minMemory"));
    let max_memory = read_memory(&file.max_memory, &at.key("maxMemory"));
    let requirements = Requirements {
        cpus: file.min_cpu.unwrap_or(0)..=file.max_cpu.unwrap_or(u32::MAX),
        memory: min_memory.unwrap_or_default()..=max_memory.unwrap_or(*any.memory.end()),
        arch: read_arch(&file.arch, &at.key("arch")),
        include: read_patterns(&file.include, &at.key("include")),
        exclude: read_patterns(&file.exclude, &at.key("exclude")),
        ..any
    };
    if requirements.cpus.is_empty() {
        (at.key("maxCpu")).fault("it is below `minCpu`; raise it, or lower that");
    }
    if requirements.memory.is_empty() {
        (at.key("maxMemory")).fault("it is below `minMemory`; raise it, or lower that");
    }
    requirements
}

pub fn read_memory(text: &Option<String>, at: &Place<'_>) -> Option<Quantity> {
    let text = text.as_deref()?;
    let memory: Quantity = at.parse(text)?;
    if memory > Quantity::ZERO && memory < Quantity::mebibytes(LEAST_MEBIBYTES) {
        at.fault(format!(
            "{text:?} is less than any machine has; give it a unit, as in 4Gi"
        ));
        return None;
    }
    Some(memory)
}

fn read_arch(texts: &Texts, at: &Place<'_>) -> Vec<Arch> {
    let read = |text: &String| {
        let mut known = [Arch::Amd64, Arch::Arm64].into_iter();
        let arch = known.find(|it| it.name().eq_ignore_ascii_case(text));
        at.check(arch.ok_or(format!("{text:?} is unknown; write amd64 or arm64")))
    };
    texts.to_vec().iter().filter_map(read).collect()
}

fn read_patterns(texts: &Texts, at: &Place<'_>) -> Vec<WildMatch> {
    let texts = texts.to_vec();
    if texts.iter().any(String::is_empty) {
        at.fault("a pattern is empty; write a type's name, with `*` for any text");
    }
    let patterns = texts.iter().map(|it| WildMatch::new(&it.to_lowercase()));
    patterns.collect()
}
