//! The part of `deployVirtualMachine` that runs inside the request: it stores the VM, opens the job
//! that will start it, and logs the attempt for tests.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::catalog::Owner;
use super::error::{ApiError, Result, require};
use super::ids::Kind;
use super::params::Params;
use super::settings::Release;
use super::vm::{DataVolume, Vm, VmState};
use super::world::World;

const DEPLOYS_KEPT: usize = 1_000;

/// One deploy request that got past the signature and the throttle.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Deploy {
    pub at: Timestamp,
    pub name: String,
    /// The offering's name, or an empty string if the request gave no valid offering.
    pub offering: String,
    /// The zone's name, or an empty string if the request gave no valid zone.
    pub zone: String,
    /// The VM's id, if the request was accepted.
    pub vm: Option<String>,
    /// The error of the request or, once it has failed, of its job.
    pub failure: Option<Failure>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub at: Timestamp,
    pub code: u16,
    pub text: String,
}

impl World {
    pub fn deploy(&mut self, params: &Params) -> Result<Value> {
        let result = self.accept_deploy(params);
        self.record_deploy(params, result.as_ref().map(|&(vm, _)| vm));

        let (vm, job) = result?;
        Ok(json!({"id": Kind::Vm.uuid(vm), "jobid": self.job_id(job)}))
    }

    fn record_deploy(&mut self, params: &Params, vm: Result<usize, &ApiError>) {
        let offering = match self.id(params, "serviceofferingid", Kind::Offering) {
            Ok(Some(offering)) => self.offerings[offering].name.clone(),
            _ => String::new(),
        };
        let zone = match self.id(params, "zoneid", Kind::Zone) {
            Ok(Some(zone)) => self.zones[zone].name.clone(),
            _ => String::new(),
        };

        if self.deploys.len() == DEPLOYS_KEPT {
            self.deploys.pop_front();
        }
        self.deploys.push_back(Deploy {
            at: self.now,
            name: params.get("name").unwrap_or_default().into(),
            offering,
            zone,
            vm: vm.ok().map(|vm| Kind::Vm.uuid(vm)),
            failure: vm.err().map(|error| self.failure(error)),
        });
    }

    pub fn record_failed_deploy(&mut self, vm: usize, error: &ApiError) {
        let id = Some(Kind::Vm.uuid(vm));
        let failure = self.failure(error);
        if let Some(deploy) = self.deploys.iter_mut().rfind(|deploy| deploy.vm == id) {
            deploy.failure = Some(failure);
        }
    }

    fn failure(&self, error: &ApiError) -> Failure {
        Failure {
            at: self.now,
            code: error.code,
            text: error.text.clone(),
        }
    }

    /// Returns the serial numbers of the new VM and of its job.
    fn accept_deploy(&mut self, params: &Params) -> Result<(usize, usize)> {
        let mut vm = self.requested_vm(params)?;
        let networks = self.choose_networks(params, &vm)?;
        vm.security_groups = self.choose_security_groups(params, &vm, &networks)?;
        let data_disk = self.id(params, "diskofferingid", Kind::DiskOffering)?;
        let data_disk_gib = data_disk.map(|offering| self.disk_offerings[offering].item);

        if !self.settings.quota_in_job {
            self.check_compute_quota(&vm)?;
        }
        self.check_storage_quota(&vm, data_disk_gib)?;
        self.check_name(&vm.name, &networks)?;
        if networks
            .iter()
            .any(|&network| self.networks[network].item.is_full())
        {
            return Err(self.refuse_for_full_network(vm));
        }

        let owner = vm.owner;
        if let Some(name) = params.get("group") {
            vm.instance_group = Some(self.find_or_add_instance_group(name, owner));
        }
        let serial = self.store_vm(vm, &networks);
        if let Some(size_gib) = data_disk_gib {
            let name = format!("DATA-{serial}");
            let volume = DataVolume {
                size_gib,
                vm: Some(serial),
            };
            self.volumes.add(&name, owner, self.now, volume);
        }

        // CloudStack checks the job's id only after it has stored the VM, so a repeated request
        // leaves a second VM behind.
        let custom_id = params.get("customjobid");
        require(
            custom_id.is_none_or(|id| self.find_job(id).is_none()),
            "UUID already exists so can't create/update with custom id",
        )?;

        let job = self.open_job(params, Some((Kind::Vm, serial)));
        if let Some(job) = self.jobs.get_mut(&job) {
            job.custom_id = custom_id.map(Into::into);
        }
        self.update_vm(serial, |vm| vm.job = Some(job));
        self.run_deploy(serial, job, params.flag("startvm").unwrap_or(true));
        Ok((serial, job))
    }

    fn find_or_add_instance_group(&mut self, name: &str, owner: Owner) -> usize {
        match self.instance_groups.find_owned(name, owner) {
            Some(group) => group,
            None => self.instance_groups.add(name, owner, self.now, ()),
        }
    }

    fn check_name(&self, name: &str, networks: &[usize]) -> Result<()> {
        if networks
            .iter()
            .any(|&network| self.is_name_taken(network, name))
        {
            let text = format!(
                "The vm with hostName {name} already exists in the network domain: cs2cloud.internal"
            );
            return Err(ApiError::invalid(text));
        }
        Ok(())
    }

    /// From 4.18.1, CloudStack keeps the VM, with its details and no NIC, and tells only an admin
    /// the cause.
    fn refuse_for_full_network(&mut self, vm: Vm) -> ApiError {
        if self.settings.release == Release::V4_17 {
            return ApiError::new(533, "Unable to acquire Guest IP address for network");
        }

        let serial = self.store_vm(vm, &[]);
        self.set_state(serial, VmState::Error);
        ApiError::internal(
            "Internal error executing command, please contact your system administrator",
        )
    }
}
