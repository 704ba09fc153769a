//! Selects a group's machine types from a cloud's catalogue, for a group that has `requirements`
//! instead of a list of types.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::slice;

use itertools::Itertools;
use wildmatch::WildMatch;

use super::{Arch, Class, CloudError, Named, Pair, Quantity, Shape, Text, names};

/// The autoscaler sees each member as a node group, and makes several calls for it in every loop.
pub const MAX_GROUP_MEMBERS: usize = 200;
/// The limit over all groups. Each member costs a template node and some twenty metric series.
pub const MAX_MEMBERS: usize = 5000;
const NAMES_SHOWN: usize = 8;

#[derive(Clone, Debug)]
pub struct Requirements {
    pub cpus: RangeInclusive<u32>,
    /// The range of nominal memory.
    pub memory: RangeInclusive<Quantity>,
    /// An empty list means the default architecture.
    pub arch: Vec<Arch>,
    /// Patterns in lower case. An empty list includes every type.
    pub include: Vec<WildMatch>,
    pub exclude: Vec<WildMatch>,
    /// By name or id, as configured.
    pub locations: Vec<String>,
}

/// A type that the cloud sells in one of the group's locations.
pub struct Candidate {
    pub machine_type: Named,
    pub location: Text,
    /// `None` for a custom offering, whose size is chosen in each order.
    pub shape: Option<Shape>,
}

/// The result of applying a group's requirements to one reading of the catalogue.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selection {
    /// The members, with the cloud's own names. They are sorted by the order of `include`, then by
    /// size, then by location.
    pub pairs: Vec<Pair>,
    /// The names of the types that fail a requirement, keyed by the first requirement they fail.
    pub ruled_out: BTreeMap<&'static str, BTreeSet<Text>>,
    /// The names of the types that meet the requirements but are not members, keyed by the reason.
    pub left_out: BTreeMap<String, BTreeSet<Text>>,
    /// The errors of the locations whose types could not be listed.
    pub errors: Vec<CloudError>,
    /// How many pairs were cut from the end, because all groups together have too many.
    pub over_limit: usize,
    /// The patterns that match no type, each with its config key: `include` or `exclude`.
    pub unmatched_patterns: Vec<(&'static str, String)>,
}

impl Requirements {
    /// Chooses the group's members. `candidates` must be in the order of the group's locations.
    pub fn select(&self, group: &str, mut candidates: Vec<Candidate>) -> Selection {
        candidates.sort_by_cached_key(|candidate| {
            let pattern = first_match(&self.include, &candidate.machine_type);
            let size = candidate
                .shape
                .as_ref()
                .map(|shape| (shape.cpus, shape.memory_bytes));
            (pattern, size, candidate.machine_type.name.clone())
        });

        let mut selection = Selection {
            unmatched_patterns: self.unmatched_patterns(&candidates),
            ..Selection::default()
        };
        let mut member_ids = BTreeSet::new();

        for candidate in candidates {
            let name = candidate.machine_type.name.clone();
            if let Some(requirement) = self.first_unmet(&candidate) {
                selection
                    .ruled_out
                    .entry(requirement)
                    .or_default()
                    .insert(name);
                continue;
            }

            if selection.pairs.len() == MAX_GROUP_MEMBERS {
                let reason = format!(
                    "a group has at most {MAX_GROUP_MEMBERS} members; narrow its requirements"
                );
                selection.leave_out(name, reason);
                continue;
            }

            let member = names::member_id(group, &name, &candidate.location);
            if !member_ids.insert(member.clone()) {
                let reason = "another type has nearly the same name; exclude one of them by its id";
                selection.leave_out(name, reason.to_owned());
                continue;
            }

            selection.pairs.push(Pair {
                member: member.into(),
                machine_type: name.to_string(),
                location: candidate.location.to_string(),
            });
        }
        selection
    }

    fn unmatched_patterns(&self, candidates: &[Candidate]) -> Vec<(&'static str, String)> {
        // An empty catalogue says nothing about the patterns.
        if candidates.is_empty() {
            return Vec::new();
        }

        let mut unmatched = Vec::new();
        for (key, patterns) in [("include", &self.include), ("exclude", &self.exclude)] {
            for pattern in patterns {
                let is_match = |candidate: &Candidate| {
                    first_match(slice::from_ref(pattern), &candidate.machine_type).is_some()
                };
                if !candidates.iter().any(is_match) {
                    unmatched.push((key, pattern.to_string()));
                }
            }
        }
        unmatched
    }

    /// Whether the location is one of the group's.
    pub fn lists(&self, location: &Named) -> bool {
        self.locations.iter().any(|listed| location.is(listed))
    }

    pub fn are_met_by(&self, candidate: &Candidate) -> bool {
        self.first_unmet(candidate).is_none()
    }

    /// The name of the first requirement that the candidate fails.
    fn first_unmet(&self, candidate: &Candidate) -> Option<&'static str> {
        let is_included = first_match(&self.include, &candidate.machine_type).is_some();
        if !is_included && !self.include.is_empty() {
            return Some("include");
        }
        if first_match(&self.exclude, &candidate.machine_type).is_some() {
            return Some("exclude");
        }
        let Some(shape) = &candidate.shape else {
            return Some("fixed size");
        };

        let has_arch = match self.arch.as_slice() {
            [] => shape.arch == Arch::default(),
            wanted => wanted.contains(&shape.arch),
        };
        let memory = Quantity::units(shape.memory_bytes);
        let checks = [
            ("arch", has_arch),
            ("minCpu", shape.cpus >= *self.cpus.start()),
            ("maxCpu", shape.cpus <= *self.cpus.end()),
            ("minMemory", memory >= *self.memory.start()),
            ("maxMemory", memory <= *self.memory.end()),
            // Otherwise a stock-out could make davit order GPUs for pods that need none.
            ("no GPU unless included", shape.gpu.is_none() || is_included),
        ];

        let (requirement, _) = checks.into_iter().find(|(_, is_met)| !is_met)?;
        Some(requirement)
    }
}

impl Default for Requirements {
    fn default() -> Self {
        Self {
            cpus: 0..=u32::MAX,
            memory: Quantity::ZERO..=Quantity::units(u64::MAX),
            arch: Vec::new(),
            include: Vec::new(),
            exclude: Vec::new(),
            locations: Vec::new(),
        }
    }
}

/// The index of the first pattern that matches the type's name or id.
fn first_match(patterns: &[WildMatch], machine_type: &Named) -> Option<usize> {
    let name = machine_type.name.to_lowercase();
    let id = machine_type.id.to_lowercase();
    patterns
        .iter()
        .position(|pattern| pattern.matches(&name) || pattern.matches(&id))
}

/// The most members that each group with requirements may have, so that all groups together stay
/// within [`MAX_MEMBERS`]. `listed` counts the members of the groups that list their types, and
/// `matched` has the number of members that each group with requirements would have without a limit.
///
/// The largest groups are cut first. Each keeps one member in any case, so that it can still grow.
pub fn member_allowance(listed: usize, matched: &[usize]) -> usize {
    let fits = |allowance: &usize| {
        let selected: usize = matched.iter().map(|count| count.min(allowance)).sum();
        listed + selected <= MAX_MEMBERS
    };
    (1..=MAX_GROUP_MEMBERS).rev().find(fits).unwrap_or(1)
}

impl Selection {
    /// How many members the group would have if it were the only one.
    pub fn matched(&self) -> usize {
        self.pairs.len() + self.over_limit
    }

    /// Keeps the first pairs. The others are not ruled out, so their machines have not drifted.
    pub fn limit_to(&mut self, allowance: usize) {
        self.over_limit += self.pairs.len().saturating_sub(allowance);
        self.pairs.truncate(allowance);
    }

    pub fn leave_out(&mut self, machine_type: Text, reason: String) {
        let names = self.left_out.entry(reason).or_default();
        names.insert(machine_type);
    }

    pub fn rules_out(&self, machine_type: &str) -> bool {
        self.ruled_out
            .values()
            .any(|names| names.contains(machine_type))
    }

    /// Whether a location could not be read, so that a type missing from the pairs may still be sold.
    pub fn is_partial(&self) -> bool {
        self.errors
            .iter()
            .any(|error| error.class != Class::Invalid)
    }

    /// A message for each problem of the group as a whole, with what to do about it.
    pub fn problems(&self) -> Vec<String> {
        let mut problems: Vec<_> = self.errors.iter().map(ToString::to_string).collect();

        if self.pairs.is_empty() && !self.ruled_out.is_empty() {
            let causes = self
                .ruled_out
                .iter()
                .map(|(requirement, names)| format!("`{requirement}` rules out {}", list(names)))
                .join("; ");
            problems.push(format!(
                "no machine type meets the requirements: {causes}; relax one of them, or add a \
                 location"
            ));
        } else if self.pairs.is_empty() && problems.is_empty() {
            let problem =
                "the cloud lists no machine type in the group's locations; add another location";
            problems.push(problem.to_owned());
        }

        if self.over_limit > 0 {
            problems.push(format!(
                "all groups together have more than {MAX_MEMBERS} members (combinations of type \
                 and location), so this group orders from only {} of its {}; narrow the groups' \
                 `requirements`, or list fewer locations",
                self.pairs.len(),
                self.matched()
            ));
        }
        problems
    }

    /// Warnings about types that were left out, and about patterns that match nothing.
    pub fn notices(&self) -> impl Iterator<Item = String> {
        let left_out = self
            .left_out
            .iter()
            .map(|(reason, names)| format!("left out {}: {reason}", list(names)));

        // A pattern with `*` may well be meant for types that these locations do not sell yet.
        let unmatched = self
            .unmatched_patterns
            .iter()
            .filter(|(_, pattern)| !pattern.contains('*'))
            .map(|(key, pattern)| {
                format!(
                    "`requirements.{key}` has {pattern:?}, which matches no machine type in the \
                     group's locations; write \"{pattern}*\" to match by prefix, or remove it"
                )
            });

        left_out.chain(unmatched)
    }
}

/// The first few names, and how many more there are.
fn list(names: &BTreeSet<Text>) -> String {
    let shown = names.iter().take(NAMES_SHOWN).join(", ");
    match names.len().saturating_sub(NAMES_SHOWN) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
