//! Records on a VM, as a tag, that davit is about to associate an address for it.
//!
//! After a crash or a lost reply, this intent tells an address that davit has associated but not yet
//! tagged from one that belongs to the user. In doubt an address counts as the user's, and so is
//! never released.

use std::net::Ipv4Addr;
use std::slice::from_ref;

use jiff::Timestamp;
use parking_lot::Mutex;

use super::{ALL_RULES, AddressListing};
use crate::backend::{Result, inconclusive};
use crate::clouds::cloudstack::api::{Address, Vm, VmState};
use crate::clouds::cloudstack::client::Call;
use crate::clouds::cloudstack::cloud::CloudStack;
use crate::clouds::cloudstack::inventory::Pace;
use crate::clouds::cloudstack::tags::tag_call;
use crate::model::names::{CLUSTER_LABEL, GROUP_LABEL};
use crate::model::{Class, CloudError, MachineId, Text};

/// The tag's key is this prefix and the time in Unix milliseconds. Its value is the address.
const KEY_PREFIX: &str = "davit/acquire/";
/// How far the allocation may be from the intent's time, given a slow request and clock skew.
const TOLERANCE_SECONDS: u64 = 120;
/// davit does not act on an older intent, which would leave the request too little of the tolerance.
const FRESH_SECONDS: i64 = 30;

#[derive(Clone, Copy)]
pub struct Intent {
    pub ip: Ipv4Addr,
    pub at: Timestamp,
}

/// The intents whose outcome is not known yet, each with its group. Unlike the tags, they survive if
/// someone deletes the VM.
#[derive(Default)]
pub struct OpenIntents(Mutex<Vec<(Intent, Text)>>);

impl OpenIntents {
    pub fn remember(&self, intent: Intent, group: &str) {
        self.0.lock().push((intent, group.into()));
    }

    /// Whether one of the intents explains why the address is allocated.
    pub fn explain(&self, address: &Address) -> bool {
        let open = self.0.lock();
        open.iter().any(|(intent, _)| intent.explains(address))
    }

    pub fn forget(&self, intent: &Intent) {
        // An intent that was read back from a tag has lost the fraction of its millisecond.
        let is_same = |other: &Intent| other.ip == intent.ip && other.key() == intent.key();
        self.0.lock().retain(|(other, _)| !is_same(other));
    }

    fn to_vec(&self) -> Vec<(Intent, Text)> {
        self.0.lock().clone()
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

    /// The call that writes or removes the tag. `command` is `createTags` or `deleteTags`.
    pub fn call(&self, command: &'static str, vm: &MachineId) -> Call {
        let key = self.key();
        let ip = self.ip.to_string();
        tag_call(command, "UserVm", from_ref(vm)).with_tags([(key.as_str(), ip.as_str())])
    }

    fn age_in_seconds(&self, now: Timestamp) -> i64 {
        now.duration_since(self.at).as_secs()
    }

    /// Whether the request that followed the intent could still reach the cloud.
    fn may_still_arrive(&self, now: Timestamp) -> bool {
        self.age_in_seconds(now) <= TOLERANCE_SECONDS.cast_signed()
    }

    /// Whether the address looks as if it was associated for this intent and not touched since.
    fn explains(&self, address: &Address) -> bool {
        let gap = |time: Timestamp| time.as_second().abs_diff(self.at.as_second());
        address.ipaddress == Some(self.ip)
            && address
                .allocated
                .is_some_and(|time| gap(time) <= TOLERANCE_SECONDS)
            && !address.is_free()
            && !address.isstaticnat
            && !address.issourcenat
            && address.tags.is_empty()
    }
}

impl CloudStack {
    /// Tags the addresses that were associated for the VM's intents but never tagged. Returns whether
    /// there were any.
    pub(super) async fn tag_acquired_for_vm(
        &self,
        vm: &Vm,
        group: &str,
        listing: &AddressListing,
    ) -> Result<bool> {
        let mut found = false;
        for intent in Intent::all_on(vm) {
            let tagged = self.tag_if_acquired(&intent, group, listing).await?;
            found |= tagged.is_some();
        }
        Ok(found)
    }

    /// Does the same for the intents in memory. Returns the ids of the addresses that it has tagged.
    pub(super) async fn tag_acquired_from_memory(&self) -> Result<Vec<Text>> {
        let open = self.addresses.open_intents.to_vec();
        if open.is_empty() {
            return Ok(Vec::new());
        }

        // The time is read first, so that an intent is forgotten only if the listing is conclusive.
        let now = self.clock.now();
        let listing = self.allocated_addresses().await?;

        let mut tagged = Vec::new();
        for (intent, group) in &open {
            tagged.extend(self.tag_if_acquired(intent, group, &listing).await?);
            if !intent.may_still_arrive(now) {
                self.addresses.open_intents.forget(intent);
            }
        }
        Ok(tagged)
    }

    /// Tags the address that the intent explains, if there is one, and returns its id.
    async fn tag_if_acquired(
        &self,
        intent: &Intent,
        group: &str,
        listing: &AddressListing,
    ) -> Result<Option<Text>> {
        let mut addresses = listing.addresses.iter();
        let Some(address) = addresses.find(|address| intent.explains(address)) else {
            return Ok(None);
        };
        if self.has_rules(address, ALL_RULES).await? {
            return Ok(None);
        }

        self.tag_address(&address.id, intent, group).await?;
        Ok(Some(address.id.clone()))
    }

    /// Tags what the VM's intents have acquired, because the intents are deleted with the VM. Fails
    /// with a transient error while a request for an address could still arrive.
    pub async fn resolve_intents_before_delete(&self, vm: &Vm, group: &str) -> Result<()> {
        let intents: Vec<Intent> = Intent::all_on(vm).collect();
        match intents.as_slice() {
            [] => return Ok(()),
            // With several intents, an earlier one's request could arrive after the address is released.
            [only] if vm.publicip == Some(only.ip) => return Ok(()),
            _ => {}
        }

        let now = self.clock.now();
        let listing = self.allocated_addresses().await?;
        self.tag_acquired_for_vm(vm, group, &listing).await?;

        match intents.iter().find(|intent| intent.may_still_arrive(now)) {
            Some(Intent { ip, .. }) => Err(retry_later(format!(
                "the delete waits, because CloudStack may still associate address {ip} for the VM"
            ))),
            None => Ok(()),
        }
    }

    /// Checks, just before the address is associated, that the intent would still explain it.
    pub(super) async fn check_intent_holds(&self, intent: &Intent, vm: &Vm) -> Result<()> {
        // A destroy would take the intent with it, and only the cloud knows of one that was sent by
        // another replica, or by the backend from before a reload.
        let current = self.poll_vm(&vm.id, Pace::AtOnce).await?;
        let is_idle = current.is_some_and(|vm| vm.state == VmState::Up && vm.jobid.is_none());

        let reason = if !is_idle {
            "it is busy or not running"
        } else if self.addresses.is_being_deleted(&vm.id) {
            "it is being deleted"
        } else if intent.age_in_seconds(self.clock.now()) > FRESH_SECONDS {
            "tagging it took too long"
        } else {
            return Ok(());
        };
        Err(retry_later(format!(
            "VM {} gets no public address for now, because {reason}",
            vm.name
        )))
    }

    /// Puts the ownership labels on an address that was associated for the intent.
    pub(super) async fn tag_address(&self, id: &Text, intent: &Intent, group: &str) -> Result<()> {
        let tags = [(CLUSTER_LABEL, &*self.cluster), (GROUP_LABEL, group)];
        let call = tag_call("createTags", "PublicIpAddress", from_ref(id)).with_tags(tags);
        if let Err(refusal) = self.client.run(&call).await?
            && !refusal.says("already on")
        {
            return Err(inconclusive(refusal));
        }

        self.addresses.open_intents.forget(intent);
        Ok(())
    }
}

fn retry_later(reason: String) -> CloudError {
    CloudError::new(Class::Throttled, reason)
}
