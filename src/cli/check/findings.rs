//! What a check found. Its JSON form is a promise: add to it, never rename.

use std::collections::{BTreeMap, BTreeSet};

use itertools::{Itertools, chain};
use serde::{Serialize, Serializer};

use super::faults::{PlacedFault, placed};
use super::replacement::Replaces;
use super::{Survey, cluster};
use crate::config::Config;
use crate::model::{
    Breakdown, CloudName, Group, GroupName, Machine, MachineId, MachineName, MemberId, Offer, Pair,
    Quantity, Retirement, Selection, Template, Text,
};
use crate::settings::Faults;
use crate::status::words::{count, some_of};

/// A pod needs some of each.
const ESSENTIAL_RESOURCES: [&str; 4] = ["cpu", "memory", "ephemeral-storage", "pods"];

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Findings {
    pub ok: bool,
    pub cluster: Text,
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
    /// Those of the two that are in the file itself.
    pub faults: Vec<PlacedFault>,
    /// The files and credentials that `--no-secrets` did without.
    pub unchecked: BTreeSet<String>,
    /// The Node that the groups were compared with.
    pub compared_with: Option<String>,
    pub clouds: Vec<CloudFindings>,
    pub groups: Vec<GroupFindings>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CloudFindings {
    pub name: CloudName,
    pub kind: &'static str,
    pub endpoint: String,
    /// How many are ours. `None` if the cloud was not listed.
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
    /// The types that are no members, by the first requirement that each fails.
    pub ruled_out: BTreeMap<&'static str, BTreeSet<Text>>,
    /// Machines without davit's marks that it would manage, and so might delete.
    pub adopts: Vec<Adopted>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replaces: Option<Replaces>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Adopted {
    pub name: MachineName,
    pub id: MachineId,
    pub machine_type: Text,
    pub location: Text,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MemberFindings {
    pub id: MemberId,
    pub machine_type: String,
    pub location: String,
    /// The cloud was asked, and has all that the member names.
    pub resolved: bool,
    pub problem: Option<String>,
    pub image: Option<String>,
    pub image_id: Option<Text>,
    pub hourly_price: Option<f64>,
    /// Of the cloud's own price, where that is used unchanged.
    pub currency: Option<String>,
    /// The cloud's hint on stock.
    pub available: Option<bool>,
    pub machines: Option<usize>,
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<String>,
    pub resources: BTreeMap<String, Resource>,
    pub retirements: Vec<Retirement>,
}

#[derive(PartialEq, Serialize)]
pub struct Resource {
    #[serde(serialize_with = "as_text")]
    pub nominal: Quantity,
    #[serde(serialize_with = "as_text")]
    pub capacity: Quantity,
    #[serde(serialize_with = "as_text")]
    pub allocatable: Quantity,
    /// From nominal to allocatable.
    pub deductions: Vec<Deduction>,
}

#[derive(PartialEq, Serialize)]
pub struct Deduction {
    pub reason: &'static str,
    #[serde(serialize_with = "as_text")]
    pub amount: Quantity,
}

impl Findings {
    /// For a config that could not be read.
    pub fn of_error(error: &anyhow::Error) -> Self {
        let mut findings = Self::default();
        match error.downcast_ref::<Faults>() {
            Some(Faults { file, list }) => {
                findings.errors = list.iter().map(ToString::to_string).collect();
                findings.faults = placed("error", file, list);
            }
            None => findings.errors.push(format!("{error:#}")),
        }
        findings
    }

    /// A cloud without a survey was not asked.
    pub fn new(config: &Config, surveys: &BTreeMap<CloudName, Survey>) -> Self {
        let mut findings = Self {
            cluster: config.cluster.clone(),
            warnings: config.warnings.iter().map(ToString::to_string).collect(),
            faults: placed("warning", &config.file, &config.warnings),
            unchecked: config.absent.clone(),
            ..Self::default()
        };
        let unasked = Survey::default();
        let survey_of = |cloud: &CloudName| surveys.get(cloud).unwrap_or(&unasked);
        for name in config.clouds.keys() {
            findings.add_cloud(config, name, survey_of(name));
        }
        for group in &config.groups {
            findings.add_group(group, config.max_hourly_cost, survey_of(&group.cloud));
        }
        findings.warnings.extend(cluster::warnings(config, surveys));
        findings.compare_prices();
        findings
    }

    fn add_cloud(&mut self, config: &Config, name: &CloudName, survey: &Survey) {
        let Some(account) = config.clouds.get(name).map(|cloud| &cloud.account) else {
            return;
        };
        let endpoint = account.endpoint().to_string();
        if let Some(error) = &survey.error {
            let error = format!("cloud {name} at {endpoint} cannot be read: {error}");
            self.errors.push(error);
        }
        let has_group = |machine: &&Machine| {
            (config.groups.iter())
                .any(|group| (&group.cloud, &group.name) == (name, &machine.group))
        };
        let machines = survey.machines.iter().flatten();
        let strays: Vec<_> = machines.filter(|machine| !has_group(machine)).collect();
        if !strays.is_empty() {
            self.warnings.push(format!(
                "cloud {name} has {} with this cluster's mark and no configured group: {}; \
                 if their group was renamed, list its old name in `formerNames`, and otherwise \
                 drain their Nodes before `davit purge --group NAME` removes them",
                count(strays.len(), "machine"),
                names(&strays)
            ));
        }
        let mut disowned: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for machine in &survey.disowned {
            let reason = machine.undeletable.as_deref().unwrap_or_default();
            disowned.entry(reason).or_default().push(machine);
        }
        for (reason, machines) in disowned {
            self.warnings.push(format!(
                "cloud {name} has {} that davit does not manage ({}): {reason}",
                count(machines.len(), "machine"),
                names(&machines)
            ));
        }
        for row in &survey.unreadable {
            self.warnings.push(format!("in cloud {name}, {row}"));
        }
        self.clouds.push(CloudFindings {
            name: name.clone(),
            kind: account.dialect().kind,
            endpoint,
            machines: survey.machines.as_ref().map(Vec::len),
            error: survey.error.as_ref().map(ToString::to_string),
        });
    }

    fn add_group(&mut self, group: &Group, cluster_cap: Option<f64>, survey: &Survey) {
        let listed = survey.machines.iter().flatten();
        let machines: Vec<_> = listed.filter(|found| found.group == group.name).collect();
        let (offers, pairs) = (&survey.offers.members, survey.offers.pairs_of(group));
        let selection = survey.offers.selections.get(&group.name);
        let mut by_member: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for machine in &machines {
            let member = group
                .member_of(machine)
                .filter(|it| offers.contains_key(it));
            by_member.entry(member).or_default().push(*machine);
        }
        let (mut errors, mut warnings) = (Remarks::default(), Remarks::default());
        let mut members = Vec::new();
        for pair in pairs {
            let offer = offers.get(&pair.member);
            let size = by_member
                .get(&Some(pair.member.clone()))
                .map_or(0, Vec::len);
            let member =
                MemberFindings::new(group, pair, offer, survey.machines.as_ref().and(Some(size)));
            errors.add(pair, member.problem.clone());
            warnings.add(pair, offer.into_iter().flat_map(Offer::notices));
            warnings.add(pair, member.exhausted_resources());
            members.push(member);
        }
        self.errors.extend(errors.lines(group, pairs.len()));
        self.warnings.extend(warnings.lines(group, pairs.len()));
        let of_group = |text| format!("group {}: {text}", group.name);
        (self.errors).extend(
            selection
                .into_iter()
                .flat_map(Selection::problems)
                .map(of_group),
        );
        (self.warnings).extend(
            selection
                .into_iter()
                .flat_map(Selection::notices)
                .map(of_group),
        );
        (self.warnings).extend(cap_warning(group, cluster_cap, &members).map(of_group));

        let misplaced = by_member.remove(&None).unwrap_or_default();
        if !misplaced.is_empty() {
            self.warnings.push(format!(
                "group {} has {} of a type or location that it does not list, which can only be \
                 scaled down: {}",
                group.name,
                count(misplaced.len(), "machine"),
                names(&misplaced)
            ));
        }
        let first = group.pairs.first();
        let bounds = first.and_then(|pair| offers.get(&pair.member)?.bounds);
        let (min_size, max_size) = bounds.unwrap_or((group.min_size, group.max_size));
        let adopted = machines.iter().filter(|machine| machine.adopted);
        self.groups.push(GroupFindings {
            name: group.name.clone(),
            cloud: group.cloud.clone(),
            min_size,
            max_size,
            members,
            ruled_out: selection.map(|it| it.ruled_out.clone()).unwrap_or_default(),
            adopts: adopted.map(|machine| Adopted::from(*machine)).collect(),
            replaces: Replaces::of(
                group,
                survey.machines.as_ref().map(|_| &*machines),
                &survey.offers,
            ),
        });
    }

    /// The ranking and the price expander compare bare numbers.
    fn compare_prices(&mut self) {
        let members = self.groups.iter().flat_map(|group| &group.members);
        let (priced, unpriced): (Vec<_>, Vec<_>) = members
            .filter(|member| member.resolved)
            .partition(|member| member.hourly_price.is_some());
        if !priced.is_empty() && !unpriced.is_empty() {
            self.warnings.push(format!(
                "no price for {}, while other members have one: they are tried \
                 last; set `price` in the group or `prices` in its cloud",
                some_of(unpriced.iter().map(|member| &*member.id), unpriced.len())
            ));
        }
        let currencies = priced.iter().filter_map(|it| it.currency.as_deref());
        let currencies: Vec<_> = currencies.sorted().dedup().collect();
        if currencies.len() > 1 {
            self.warnings.push(format!(
                "prices are in {}, which the ranking takes for one currency; set \
                 `priceFactor` in all clouds but one",
                currencies.join(" and ")
            ));
        }
    }
}

impl MemberFindings {
    fn new(group: &Group, pair: &Pair, found: Option<&Offer>, machines: Option<usize>) -> Self {
        let unknown = Offer::default();
        let offer = found.unwrap_or(&unknown);
        let template = Template::new(&group.node, offer, &Default::default());
        let (machine_type, location) = offer.names(pair);
        let price = |listed| (group.prices).hourly(&offer.machine_type, &offer.location, listed);
        let is_clouds_own = price(None).is_none() && group.prices.factor == 1.0;
        let resources = template.resources.iter();

        Self {
            id: pair.member.clone(),
            machine_type: machine_type.to_owned(),
            location: location.to_owned(),
            resolved: found.is_some() && offer.problem.is_none(),
            problem: offer.problem.as_ref().map(ToString::to_string),
            image: offer.image.as_ref().map(|image| image.name.clone()),
            image_id: offer.image.as_ref().map(|image| image.id.clone()),
            hourly_price: price(offer.hourly),
            currency: if is_clouds_own {
                offer.currency.clone()
            } else {
                None
            },
            available: offer.available,
            machines,
            taints: template.taints.iter().map(ToString::to_string).collect(),
            resources: resources
                .map(|(name, way)| (name.clone(), way.into()))
                .collect(),
            labels: template.labels,
            retirements: offer.retirements.clone(),
        }
    }

    fn exhausted_resources(&self) -> impl Iterator<Item = String> {
        let is_exhausted = |name: &&str| {
            let resource = self.resources.get(*name);
            // A disk of unknown size is not one that the reserves have used up.
            resource.is_some_and(|left| {
                left.allocatable == Quantity::ZERO && left.nominal > Quantity::ZERO
            })
        };
        let exhausted = ESSENTIAL_RESOURCES.into_iter().filter(is_exhausted);
        exhausted.map(|name| {
            format!(
                "no {name} is left to allocate, so no pod that asks for any fits; lower the \
                 reserves or choose a larger type"
            )
        })
    }
}

impl From<&Breakdown> for Resource {
    fn from(breakdown: &Breakdown) -> Self {
        let overhead = ("overhead", breakdown.nominal.minus(breakdown.capacity));
        let all = chain([overhead], breakdown.reserves.iter().copied());
        let deductions = all.filter(|(_, amount)| *amount > Quantity::ZERO);
        Self {
            nominal: breakdown.nominal,
            capacity: breakdown.capacity,
            allocatable: breakdown.allocatable(),
            deductions: deductions
                .map(|(reason, amount)| Deduction { reason, amount })
                .collect(),
        }
    }
}

impl From<&Machine> for Adopted {
    fn from(machine: &Machine) -> Self {
        Self {
            name: machine.name.clone(),
            id: machine.id.clone(),
            machine_type: machine.machine_type.name.clone(),
            location: machine.location.name.clone(),
        }
    }
}

/// What there is to say of a group's members, each thing once.
#[derive(Default)]
struct Remarks(BTreeMap<String, Vec<MemberId>>);

impl Remarks {
    fn add(&mut self, pair: &Pair, remarks: impl IntoIterator<Item = String>) {
        for remark in remarks {
            self.0.entry(remark).or_default().push(pair.member.clone());
        }
    }

    fn lines(self, group: &Group, members: usize) -> impl Iterator<Item = String> {
        self.0.into_iter().map(move |(remark, ids)| {
            if ids.len() == members {
                format!("group {}: {remark}", group.name)
            } else {
                format!("{}: {remark}", ids.join(", "))
            }
        })
    }
}

/// What a spend cap makes impossible from the start.
fn cap_warning(
    group: &Group,
    cluster_cap: Option<f64>,
    members: &[MemberFindings],
) -> Option<String> {
    let cap = chain(group.max_hourly_cost, cluster_cap).reduce(f64::min)?;
    let resolved = || members.iter().filter(|it| it.resolved);
    let unpriced = Vec::from_iter(resolved().filter(|it| it.hourly_price.is_none()));
    if !unpriced.is_empty() {
        return Some(format!(
            "under a spend cap, a member with no price cannot grow: {}; set `price` in the group or \
             `prices` in its cloud",
            some_of(unpriced.iter().map(|it| &*it.id), unpriced.len())
        ));
    }
    let cheapest = resolved()
        .filter_map(|it| it.hourly_price)
        .reduce(f64::min)?;
    let least = group.min_size.max(1);
    (cheapest * f64::from(least) > cap * (1.0 + 1e-9)).then(|| {
        format!(
            "the spend cap of {cap} does not buy {} at {cheapest:.4}; raise `maxHourlyCost`",
            count(least as usize, "machine")
        )
    })
}

fn names(machines: &[&Machine]) -> String {
    some_of(machines.iter().map(|found| &*found.name), machines.len())
}

fn as_text<S: Serializer>(quantity: &Quantity, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(quantity)
}
