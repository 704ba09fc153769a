//! Validates the keys that choose a group's machine types and locations.

use std::collections::BTreeSet;

use wildmatch::WildMatch;

use super::file::{GroupFile, RequirementsFile, StrategyFile};
use super::values::{read_memory, read_required};
use crate::model::{Arch, Group, MAX_GROUP_MEMBERS, Pair, Requirements, Strategy};
use crate::settings::{Place, Texts};

/// The alternative keys that give a group its machine types.
pub const TYPE_KEYS: [&str; 2] = ["machineType", "requirements"];

/// Sets the group's pairs or requirements, and its strategy.
pub fn read(file: &GroupFile, group: &mut Group, at: &Place<'_>) {
    let locations = read_required(&file.location, "a location or zone", &at.key("location"));

    if let Some(requirements) = &file.requirements {
        let at_requirements = at.key("requirements");
        if !file.machine_type.to_vec().is_empty() {
            at_requirements.error("`machineType` is set too; keep one of the two");
        }
        let requirements = read_requirements(requirements, &at_requirements);
        check_distinct(&locations, &at.key("location"));

        group.pairs = Vec::new();
        group.requirements = Some(Requirements {
            locations,
            ..requirements
        });
    } else {
        group.pairs = read_pairs(&group.name, file, &locations, at);
    }

    group.strategy = match file.strategy {
        Some(StrategyFile::Cheapest) => Strategy::Cheapest,
        Some(StrategyFile::Ordered) => Strategy::Ordered,
        None if file.requirements.is_some() => Strategy::Cheapest,
        None => Strategy::Ordered,
    };
    group.node.larger_wins_ties = group.strategy == Strategy::Cheapest;
}

fn read_pairs(name: &str, file: &GroupFile, locations: &[String], at: &Place<'_>) -> Vec<Pair> {
    // The group meant to have `requirements`, and the error in them has already been reported.
    if at.key("requirements").is_explained() && file.machine_type.to_vec().is_empty() {
        return Vec::new();
    }

    let at = at.key("machineType");
    let what = "a server type or service offering, or give `requirements`";
    let machine_types = read_required(&file.machine_type, what, &at);

    if machine_types.len().saturating_mul(locations.len()) > MAX_GROUP_MEMBERS {
        at.error(format!(
            "the group has more than {MAX_GROUP_MEMBERS} members (combinations of type and \
             location); list fewer types or locations"
        ));
        return Vec::new();
    }
    Pair::all(name, &machine_types, locations)
}

fn check_distinct(locations: &[String], at: &Place<'_>) {
    let mut seen = BTreeSet::new();
    for location in locations {
        if !seen.insert(location.to_lowercase()) {
            at.error(format!(
                "{location:?} is listed twice; list each location once"
            ));
            return;
        }
    }
}

fn read_requirements(file: &RequirementsFile, at: &Place<'_>) -> Requirements {
    let unrestricted = Requirements::default();
    let min_memory = read_memory(&file.min_memory, &at.key("minMemory"));
    let max_memory = read_memory(&file.max_memory, &at.key("maxMemory"));
    let requirements = Requirements {
        cpus: file.min_cpu.unwrap_or(0)..=file.max_cpu.unwrap_or(u32::MAX),
        memory: min_memory.unwrap_or_default()..=max_memory.unwrap_or(*unrestricted.memory.end()),
        arch: read_architectures(&file.arch, &at.key("arch")),
        include: read_patterns(&file.include, &at.key("include")),
        exclude: read_patterns(&file.exclude, &at.key("exclude")),
        ..unrestricted
    };

    if requirements.cpus.is_empty() {
        at.key("maxCpu")
            .error("this is below `minCpu`; raise it, or lower `minCpu`");
    }
    if requirements.memory.is_empty() {
        at.key("maxMemory")
            .error("this is below `minMemory`; raise it, or lower `minMemory`");
    }
    requirements
}

fn read_architectures(texts: &Texts, at: &Place<'_>) -> Vec<Arch> {
    let mut architectures = Vec::new();
    for text in texts.to_vec() {
        let known = [Arch::Amd64, Arch::Arm64]
            .into_iter()
            .find(|arch| arch.name().eq_ignore_ascii_case(&text));
        match known {
            Some(arch) => architectures.push(arch),
            None => at.error(format!(
                "{text:?} is not a known architecture; write amd64 or arm64"
            )),
        }
    }
    architectures
}

fn read_patterns(texts: &Texts, at: &Place<'_>) -> Vec<WildMatch> {
    let patterns = texts.to_vec();
    if patterns.iter().any(String::is_empty) {
        at.error("a pattern is empty; write a type's name, with `*` for any text");
    }

    patterns
        .iter()
        .map(|pattern| WildMatch::new(&pattern.to_lowercase()))
        .collect()
}
