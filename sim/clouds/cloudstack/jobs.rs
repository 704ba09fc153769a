//! Asynchronous jobs: opening and finishing them, and the commands that read them.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::error::{ApiError, Result};
use super::ids::Kind;
use super::listing::{extend, time};
use super::params::Params;
use super::settings::Release;
use super::vm::Vm;
use super::world::{World, unknown_id};

/// The result of a job that succeeded.
pub(super) enum Outcome {
    /// A VM as it was when the job ended. Its JSON is rendered only if a client queries the job.
    Vm(usize, Arc<Vm>),
    Json(Value),
}

impl Outcome {
    pub fn success() -> Self {
        Self::Json(json!({"success": true}))
    }
}

pub(super) struct Job {
    class: &'static str,
    /// The object that the job works on.
    instance: Option<(Kind, usize)>,
    pub custom_id: Option<String>,
    pub created: Timestamp,
    /// The error with which a test has asked this job to fail.
    pub injected_failure: Option<ApiError>,
    end: Option<(Timestamp, Result<Outcome>)>,
}

impl World {
    pub fn open_job(&mut self, params: &Params, instance: Option<(Kind, usize)>) -> usize {
        let command = params.get("command").unwrap_or_default();
        let job = Job {
            class: java_class(command),
            instance,
            custom_id: None,
            created: self.now,
            injected_failure: self.take_injected_failure(command),
            end: None,
        };

        let serial = self.jobs_created;
        self.jobs_created += 1;
        self.jobs.insert(serial, job);
        self.pending_jobs.insert(serial);
        serial
    }

    /// Uses up one of the failures that a test has asked for, if any is left.
    fn take_injected_failure(&mut self, command: &str) -> Option<ApiError> {
        let (remaining, error) = self.job_failures.get_mut(command)?;
        if *remaining == 0 {
            return None;
        }

        *remaining -= 1;
        Some(error.clone())
    }

    /// Opens a job that runs `work`, unless a test has asked for the job to fail. `work` must finish
    /// the job. Returns the reply to the request.
    pub fn submit(
        &mut self,
        params: &Params,
        instance: Option<(Kind, usize)>,
        work: impl FnOnce(&mut Self, usize) + Send + 'static,
    ) -> Value {
        let job = self.open_job(params, instance);
        self.after(self.settings.job_delay, move |world| {
            match world.injected_failure(job) {
                Some(error) => world.finish(job, Err(error)),
                None => work(world, job),
            }
        });
        json!({"jobid": self.job_id(job)})
    }

    /// Opens a job that does all its work in one step.
    pub fn submit_step(
        &mut self,
        params: &Params,
        instance: Option<(Kind, usize)>,
        step: impl FnOnce(&mut Self) -> Result<Outcome> + Send + 'static,
    ) -> Value {
        self.submit(params, instance, |world, job| {
            let result = step(world);
            world.finish(job, result);
        })
    }

    pub fn injected_failure(&self, job: usize) -> Option<ApiError> {
        self.jobs.get(&job)?.injected_failure.clone()
    }

    pub fn finish(&mut self, serial: usize, result: Result<Outcome>) {
        let Some(job) = self.jobs.get_mut(&serial) else {
            return;
        };
        job.end = Some((self.now, result));

        if let Some((Kind::Vm, vm)) = job.instance
            && self.vms.get(&vm).is_some_and(|vm| vm.job == Some(serial))
        {
            self.update_vm(vm, |vm| vm.job = None);
        }
        self.pending_jobs.remove(&serial);

        self.after(self.settings.job_expiry, move |world| {
            world.jobs.remove(&serial);
        });
    }

    pub fn job_id(&self, serial: usize) -> String {
        let custom = self.jobs.get(&serial).and_then(|job| job.custom_id.clone());
        custom.unwrap_or_else(|| Kind::Job.uuid(serial))
    }

    /// Finds a job by its UUID, or by the `customjobid` that its request gave.
    pub fn find_job(&self, id: &str) -> Option<(&usize, &Job)> {
        if let Some(serial) = Kind::Job.serial(id) {
            return self.jobs.get_key_value(&serial);
        }

        self.jobs
            .iter()
            .find(|(_, job)| job.custom_id.as_deref() == Some(id))
    }

    pub fn query_job(&self, params: &Params) -> Result<Value> {
        let (serial, job) = self.queried_job(params)?;
        let mut reply = self.job_json(*serial, job);
        let Some((completed, result)) = &job.end else {
            reply["jobstatus"] = 0.into();
            return Ok(reply);
        };

        let (status, code) = match result {
            Ok(_) => (1, 0),
            Err(_) => (2, 530),
        };
        let result = match result {
            Ok(Outcome::Vm(serial, vm)) => {
                json!({"virtualmachine": self.vm_json(*serial, vm, &["all"])})
            }
            Ok(Outcome::Json(result)) => result.clone(),
            Err(error) => json!({"errorcode": error.code, "errortext": error.text}),
        };

        let end = json!({
            "jobstatus": status,
            "jobresultcode": code,
            "jobresulttype": "object",
            "jobresult": result,
            "completed": time(*completed),
        });
        extend(&mut reply, end);
        Ok(reply)
    }

    /// The job that `jobid` names or, without that parameter, the newest job on `resourceid`.
    fn queried_job(&self, params: &Params) -> Result<(&usize, &Job)> {
        if let Some(resource) = self.resource_filter(params)
            && params.get("jobid").is_none()
        {
            let newest = self.jobs.iter().rfind(|(_, job)| job.works_on(resource));
            return newest
                .ok_or_else(|| ApiError::invalid("Unable to find a job for the resource"));
        }

        let id = params.required("jobid")?;
        self.find_job(id).ok_or_else(|| unknown_id("jobid", id))
    }

    /// Like CloudStack, this lists only unfinished jobs, and leaves out `jobstatus`.
    pub fn list_jobs(&self, params: &Params) -> Result<Value> {
        let resource = self.resource_filter(params);
        let jobs = self
            .pending_jobs
            .iter()
            .filter_map(|serial| self.jobs.get_key_value(serial))
            .filter(|(_, job)| params.matches_keyword(job.class))
            .filter(|(_, job)| resource.is_none_or(|id| job.works_on(id)));

        self.page(params, "asyncjobs", jobs, |(serial, job)| {
            self.job_json(*serial, job)
        })
    }

    fn resource_filter<'a>(&self, params: &Params<'a>) -> Option<&'a str> {
        self.since(Release::V4_22, params.get("resourceid")?)
    }

    fn job_json(&self, serial: usize, job: &Job) -> Value {
        json!({
            "accountid": Kind::Account.uuid(0),
            "userid": Kind::Account.uuid(1),
            "cmd": format!("org.apache.cloudstack.api.command.user.{}", job.class),
            "jobprocstatus": 0,
            "jobresultcode": 0,
            "jobinstancetype": job.instance.map(|(kind, _)| match kind {
                Kind::Vm => "VirtualMachine",
                Kind::Cluster => "KubernetesCluster",
                _ => "IpAddress",
            }),
            "jobinstanceid": job.instance.map(|(kind, serial)| kind.uuid(serial)),
            "created": time(job.created),
            "jobid": self.job_id(serial),
        })
    }
}

impl Job {
    fn works_on(&self, id: &str) -> bool {
        self.instance
            .is_some_and(|(kind, serial)| kind.serial(id) == Some(serial))
    }
}

fn java_class(command: &str) -> &'static str {
    match command {
        "deployVirtualMachine" => "vm.DeployVMCmd",
        "startVirtualMachine" => "vm.StartVMCmd",
        "destroyVirtualMachine" => "vm.DestroyVMCmd",
        "stopVirtualMachine" => "vm.StopVMCmd",
        "createTags" => "tag.CreateTagsCmd",
        "deleteTags" => "tag.DeleteTagsCmd",
        "associateIpAddress" => "address.AssociateIPAddrCmd",
        "disassociateIpAddress" => "address.DisassociateIPAddrCmd",
        "disableStaticNat" => "nat.DisableStaticNatCmd",
        _ => "kubernetes.cluster.ScaleKubernetesClusterCmd",
    }
}
