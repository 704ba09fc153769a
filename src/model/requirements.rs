//! Which of a cloud's machine types a group takes, when it names none itself.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use itertools::Itertools;
use wildmatch::WildMatch;

use super::{Arch, Class, CloudError, Named, Pair, Quantity, Shape, Text, names};

/// Each member is a node group to the autoscaler, which calls several times a loop for each.
pub const MAX_GROUP_MEMBERS: usize = 200;
/// Over all groups. Each member has a template node and some twenty series of metrics.
pub const MAX_MEMBERS: usize = 5000;
const NAMES_SHOWN: usize = 8;

#[derive(Clone, Debug)]
pub struct Requirements {
    pub cpus: RangeInclusive<u32>,
    /// Of the nominal size.
    pub memory: RangeInclusive<Quantity>,
    /// Empty unless it is configured.
    pub arch: Vec<Arch>,
    /// Patterns in lower case. With none, every type is included.
    pub include: Vec<WildMatch>,
    pub exclude: Vec<WildMatch>,
    /// By name or id, as configured.
    pub locations: Vec<String>,
}

/// A type that the cloud sells in one of the group's locations.
pub struct Candidate {
    pub machine_type: Named,
    pub location: Text,
    /// `None` if its buyer chooses the size.
    pub shape: Option<Shape>,
}

/// What a group's requirements make of one reading of the catalogue.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selection {
    /// With the cloud's own names, in the order of `include`, then by size, then by location.
    pub pairs: Vec<Pair>,
    /// The names of the other types, by the first requirement that each fails.
    pub ruled_out: BTreeMap<&'static str, BTreeSet<Text>>,
    /// The names of the types that meet the requirements and are no members, by the reason.
    pub left_out: BTreeMap<String, BTreeSet<Text>>,
    /// Why the types of a location are not known.
    pub faults: Vec<CloudError>,
    /// How many pairs were cut from the end, because all groups together have too many.
    pub over_limit: usize,
    /// The patterns that match no type, each after its key.
    pub idle_patterns: Vec<(&'static str, String)>,
}

impl Requirements {
    /// `candidates` are in the order of the locations.
    pub fn select(&self, group: &str, mut candidates: Vec<Candidate>) -> Selection {
        candidates.sort_by_cached_key(|it| {
            let size = it.shape.as_ref().map(|it| (it.cpus, it.memory_bytes));
            let pattern = position(&self.include, &it.machine_type);
            (pattern, size, it.machine_type.name.clone())
        });
        let (mut selection, mut ids) = (Selection::default(), BTreeSet::new());
        selection.idle_patterns = self.idle_patterns(&candidates);

        for candidate in candidates {
            let name = candidate.machine_type.name.clone();
            if let Some(requirement) = self.first_unmet(&candidate) {
                let names = selection.ruled_out.entry(requirement).or_default();
                names.insert(name);
                continue;
            }
            let member = names::member_id(group, &name, &candidate.location);
            if selection.pairs.len() == MAX_GROUP_MEMBERS {
                let reason = format!(
                    "a group has at most {MAX_GROUP_MEMBERS} members; narrow its requirements"
                );
                selection.leave_out(name, reason);
            } else if ids.insert(member.clone()) {
                selection.pairs.push(Pair {
                    member: member.into(),
                    machine_type: name.to_string(),
                    location: candidate.location.to_string(),
                });
            } else {
                let reason = "another type has nearly the same name; exclude one of them by its id";
                selection.leave_out(name, reason.to_owned());
            }
        }
        selection
    }

    fn idle_patterns(&self, candidates: &[Candidate]) -> Vec<(&'static str, String)> {
        let mut idle = Vec::new();
        for (key, patterns) in [("include", &self.include), ("exclude", &self.exclude)] {
            for pattern in patterns.chunks(1) {
                let matches =
                    |candidate: &Candidate| position(pattern, &candidate.machine_type).is_some();
                if !candidates.is_empty() && !candidates.iter().any(matches) {
                    idle.push((key, pattern.iter().join("")));
                }
            }
        }
        idle
    }

    pub fn lists(&self, location: &Named) -> bool {
        self.locations.iter().any(|it| location.is(it))
    }

    pub fn are_met_by(&self, candidate: &Candidate) -> bool {
        self.first_unmet(candidate).is_none()
    }

    fn first_unmet(&self, candidate: &Candidate) -> Option<&'static str> {
        let is_named = position(&self.include, &candidate.machine_type).is_some();
        if !is_named && !self.include.is_empty() {
            return Some("include");
        }
        if position(&self.exclude, &candidate.machine_type).is_some() {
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
            // A stock-out must not buy GPUs for pods that need none.
            ("no GPU unless included", shape.gpu.is_none() || is_named),
        ];
        let unmet = checks.into_iter().find(|(_, is_met)| !is_met);
        unmet.map(|(requirement, _)| requirement)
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

fn position(patterns: &[WildMatch], machine_type: &Named) -> Option<usize> {
    let texts = [&machine_type.name, &machine_type.id].map(|it| it.to_lowercase());
    (patterns.iter()).position(|pattern| texts.iter().any(|text| pattern.matches(text)))
}

/// The most members that each group with requirements may have, so that all groups together stay
/// within [`MAX_MEMBERS`]. `listed` counts the members of the groups that list their types, and
/// `matched` has what each of the others would take.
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
        self.ruled_out.values().any(|it| it.contains(machine_type))
    }

    /// A location could not be read, so a type that is not among the pairs may still be sold.
    pub fn is_partial(&self) -> bool {
        self.faults.iter().any(|it| it.class != Class::Invalid)
    }

    /// What is wrong with the group as a whole, with the remedy.
    pub fn problems(&self) -> Vec<String> {
        let mut problems: Vec<_> = self.faults.iter().map(ToString::to_string).collect();
        if self.pairs.is_empty() && !self.ruled_out.is_empty() {
            let mut each = self.ruled_out.iter();
            let each = each
                .by_ref()
                .map(|(it, names)| format!("`{it}` rules out {}", list(names)));
            problems.push(format!(
                "no machine type meets the requirements: {}; relax one of them, or add a location",
                each.format("; ")
            ));
        } else if self.pairs.is_empty() && problems.is_empty() {
            problems.push("the cloud lists no machine type in its locations; add another".into());
        }

        if self.over_limit > 0 {
            problems.push(format!(
                "all groups together have more than {MAX_MEMBERS} members, so this one orders from \
                 only {} of its {}; narrow the groups' `requirements`, or list fewer locations",
                self.pairs.len(),
                self.matched()
            ));
        }
        problems
    }

    pub fn notices(&self) -> impl Iterator<Item = String> {
        let left_out = self.left_out.iter();
        let left_out =
            left_out.map(|(reason, names)| format!("left out {}: {reason}", list(names)));

        // A pattern with `*` may well be meant for types that these locations do not sell yet.
        let idle = self
            .idle_patterns
            .iter()
            .filter(|(_, pattern)| !pattern.contains('*'));
        let idle = idle.map(|(key, pattern)| {
            format!(
                "`requirements.{key}` has {pattern:?}, which is no type's whole name in the group's \
                 locations; write \"{pattern}*\" for all that begin so, or remove it"
            )
        });
        left_out.chain(idle)
    }
}

fn list(names: &BTreeSet<Text>) -> String {
    let shown = names.iter().take(NAMES_SHOWN).join(", ");
    match names.len().saturating_sub(NAMES_SHOWN) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
