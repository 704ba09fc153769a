//! The record, on a VM, that davit is about to associate an address for it.
//!
//! After a crash or a lost reply it tells an address that davit took, but has not tagged, from one
//! that the user brought. In doubt an address counts as the user's, and so is never released.

use std::net::Ipv4Addr;
use std::slice::from_ref;

use jiff::Timestamp;
use parking_lot::Mutex;

use super::{ALL_RULES, Survey};
use crate::backend::{Result, inconclusive};
use crate::clouds::cloudstack::api::{Address, Vm, VmState};
use crate::clouds::cloudstack::client::Call;
use crate::clouds::cloudstack::cloud::CloudStack;
use crate::clouds::cloudstack::inventory::Pace;
use crate::clouds::cloudstack::tags::tag_call;
use crate::model::names::{CLUSTER_MARK, GROUP_MARK};
use crate::model::{Class, CloudError, MachineId, Text};

/// A tag's key is this and the time in Unix milliseconds, and its value is the address.
const KEY_PREFIX: &str = "davit/acquire/";
/// How far the allocation may be from that time: a slow request, and clocks that differ.
const TOLERANCE_SECONDS: u64 = 120;
/// An older record leaves too little of the tolerance to the request that follows it.
const FRESH_SECONDS: i64 = 30;

#[derive(Clone, Copy)]
pub struct Intent {
    pub ip: Ipv4Addr,
    pub at: Timestamp,
}

/// The intents whose outcome is open, each with its group. They outlive a VM that is removed by hand.
#[derive(Default)]
pub struct Unmarked(Mutex<Vec<(Intent, Text)>>);

impl Unmarked {
    pub fn remember(&self, intent: Intent, group: &str) {
        self.0.lock().push((intent, group.into()));
    }

    pub fn has(&self, address: &Address) -> bool {
        self.0.lock().iter().any(|(it, _)| it.explains(address))
    }

    pub fn forget(&self, intent: &Intent) {
        self.0
            .lock()
            .retain(|(known, _)| (known.ip, known.key()) != (intent.ip, intent.key()));
    }
}

impl Intent {
    pub fn all_on(vm: &Vm) -> impl Iterator<Item = Self> {
        vm.tags.0.iter().filter_map(|tag| {
            let millis = tag.key.strip_prefix(KEY_PREFIX)?.parse().ok()?;
            Some(Self {
                ip: tag.value.parse().ok()?,
                at: Timestamp::from_millisecond(millis).ok()?,
            })
        })
    }

    fn key(&self) -> String {
        format!("{KEY_PREFIX}{}", self.at.as_millisecond())
    }

    /// `command` is `createTags` or `deleteTags`.
    pub fn call(&self, command: &'static str, vm: &MachineId) -> Call {
        let (key, ip) = (self.key(), self.ip.to_string());
        tag_call(command, "UserVm", from_ref(vm)).with_tags([(key.as_str(), ip.as_str())])
    }

    fn age_in_seconds(&self, now: Timestamp) -> i64 {
        now.duration_since(self.at).as_secs()
    }

    fn may_yet_land(&self, now: Timestamp) -> bool {
        self.age_in_seconds(now) <= TOLERANCE_SECONDS.cast_signed()
    }

    fn explains(&self, address: &Address) -> bool {
        let gap = |time: Timestamp| time.as_second().abs_diff(self.at.as_second());
        address.ipaddress == Some(self.ip)
            && (address.allocated).is_some_and(|time| gap(time) <= TOLERANCE_SECONDS)
            && !address.is_free()
            && !address.isstaticnat
            && !address.issourcenat
            && address.tags.0.is_empty()
    }
}

impl CloudStack {
    /// Tags what was associated for the VM but never tagged. Tells whether there was any.
    pub(super) async fn honour_intents(
        &self,
        vm: &Vm,
        group: &str,
        survey: &Survey,
    ) -> Result<bool> {
        let mut found = false;
        for intent in Intent::all_on(vm) {
            found |= self.honour(&intent, group, survey).await?.is_some();
        }
        Ok(found)
    }

    /// The same for the intents in memory. Returns the ids of the addresses that it tagged.
    pub(super) async fn honour_unmarked(&self) -> Result<Vec<Text>> {
        let (open, now) = (self.addresses.unmarked.0.lock().clone(), self.clock.now());
        let mut marked = Vec::new();
        if !open.is_empty() {
            let survey = self.survey(false).await?;
            for (intent, group) in &open {
                marked.extend(self.honour(intent, group, &survey).await?);
                if !intent.may_yet_land(now) {
                    self.addresses.unmarked.forget(intent);
                }
            }
        }
        Ok(marked)
    }

    async fn honour(&self, intent: &Intent, group: &str, survey: &Survey) -> Result<Option<Text>> {
        let Some(address) = survey.addresses.iter().find(|it| intent.explains(it)) else {
            return Ok(None);
        };
        if self.has_rules(address, ALL_RULES).await? {
            return Ok(None);
        }
        self.mark_address(&address.id, intent, group).await?;
        Ok(Some(address.id.clone()))
    }

    /// The record goes with the VM, so it is read once more before a delete.
    pub async fn secure_acquisitions(&self, vm: &Vm, group: &str) -> Result<()> {
        let intents: Vec<Intent> = Intent::all_on(vm).collect();
        // With several, the request behind an earlier one could land after the address is released.
        if intents.len() <= 1 && intents.iter().all(|it| Some(it.ip) == vm.publicip) {
            return Ok(());
        }
        let (now, survey) = (self.clock.now(), self.survey(false).await?);
        self.honour_intents(vm, group, &survey).await?;
        match intents.iter().find(|intent| intent.may_yet_land(now)) {
            Some(Intent { ip, .. }) => {
                Err(wait(format!("address {ip} may still be on its way to it")))
            }
            None => Ok(()),
        }
    }

    /// Between writing the record and associating: the record must still be able to do its job.
    pub(super) async fn check_record(&self, intent: &Intent, vm: &Vm) -> Result<()> {
        // Only the cloud knows of a destroy that another replica has sent, or the backend of another
        // config. The record would go with the VM.
        let current = self.look(&vm.id, Pace::AtOnce).await?;
        let stays = current.is_some_and(|vm| vm.state == VmState::Up && vm.jobid.is_none());
        if !stays {
            return Err(wait(format!("VM {} is busy or not running", vm.name)));
        }

        if self.addresses.is_leaving(&vm.id) {
            return Err(wait(format!("VM {} is being deleted", vm.name)));
        }
        if intent.age_in_seconds(self.clock.now()) > FRESH_SECONDS {
            return Err(wait("tagging the VM took too long".to_owned()));
        }
        Ok(())
    }

    pub(super) async fn mark_address(&self, id: &Text, intent: &Intent, group: &str) -> Result<()> {
        let marks = [(CLUSTER_MARK, &*self.cluster), (GROUP_MARK, group)];
        let call = tag_call("createTags", "PublicIpAddress", from_ref(id)).with_tags(marks);
        if let Err(refusal) = self.client.run(&call).await?
            && !refusal.says("already on")
        {
            return Err(inconclusive(refusal));
        }
        self.addresses.unmarked.forget(intent);
        Ok(())
    }
}

fn wait(reason: String) -> CloudError {
    CloudError::new(Class::Throttled, reason)
}
