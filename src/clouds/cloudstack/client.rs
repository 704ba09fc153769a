//! Signed calls, pages and jobs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Request, Response};
use itertools::Itertools;
use secrecy::ExposeSecret;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::time::sleep;

use super::api::{Accepted, ErrorBody, Job, Rows};
use super::refusal::{Refusal, Source};
use super::settings::Settings;
use super::sign::{Keys, signed_body};
use super::throttle::Throttle;
use crate::backend::{
    Context, Fence, Operation, Page, Result, Row, Unfenced, inconclusive, read_all,
};
use crate::clock::Clock;
use crate::redact::{HIDDEN, redact};
use crate::transport::Transport;

/// A fifth of CloudStack's default limit, since a VM takes kilobytes and a reply is held whole. An
/// operator may have set a lower limit.
const PAGE_SIZE: u32 = 100;
/// Within the 15 minutes that a strict server allows, with room for clocks that differ.
const SIGNATURE_LIFETIME: Duration = Duration::from_secs(10 * 60);
const FORM: &str = "application/x-www-form-urlencoded; charset=UTF-8";
const FIRST_JOB_PAUSE: Duration = Duration::from_millis(300);
const LONGEST_JOB_PAUSE: Duration = Duration::from_secs(5);

pub type Answer<T> = std::result::Result<T, Refusal>;

/// A command with its parameters. They can hold user data, so it has no `Debug`.
#[derive(Clone)]
pub struct Call {
    command: &'static str,
    params: BTreeMap<String, String>,
}

impl Call {
    pub fn new(command: &'static str) -> Self {
        let params = BTreeMap::new();
        Self { command, params }
    }

    pub fn with(mut self, name: impl Into<String>, value: impl ToString) -> Self {
        self.params.insert(name.into(), value.to_string());
        self
    }

    pub fn with_some(self, name: &str, value: Option<impl ToString>) -> Self {
        match value {
            Some(value) => self.with(name, value),
            None => self,
        }
    }

    /// Leaves an empty list out.
    pub fn with_list(self, name: &str, items: &[impl AsRef<str>]) -> Self {
        let list = items.iter().map(AsRef::as_ref).join(",");
        self.with_some(name, (!items.is_empty()).then_some(list))
    }

    pub fn with_tags<'a>(self, tags: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        (tags.into_iter().enumerate()).fold(self, |call, (index, (key, value))| {
            call.with(format!("tags[{index}].key"), key)
                .with(format!("tags[{index}].value"), value)
        })
    }
}

pub enum JobState {
    Pending,
    Succeeded,
    Failed(Refusal),
}

pub struct Client {
    endpoint: String,
    keys: Keys,
    project: Option<String>,
    transport: Arc<dyn Transport>,
    clock: Clock,
    page_size: AtomicU32,
    pub throttle: Throttle,
}

impl Client {
    pub fn new(settings: &Settings, context: &Context) -> Self {
        Self {
            endpoint: settings.endpoint.to_string(),
            keys: settings.keys.clone(),
            project: settings.project.clone(),
            transport: Arc::clone(&context.transport),
            clock: context.clock,
            page_size: AtomicU32::new(PAGE_SIZE),
            throttle: Throttle::default(),
        }
    }

    /// A call of a command that takes `projectid`.
    pub fn scoped(&self, command: &'static str) -> Call {
        Call::new(command).with_some("projectid", self.project.as_ref())
    }

    pub async fn send<T: DeserializeOwned>(&self, call: &Call) -> Answer<T> {
        self.admit(call).await?;
        self.exchange(call).await
    }

    /// For a call that destroys VMs. The outer error is the fence's, and then nothing was sent.
    pub async fn send_fenced(&self, call: &Call, fence: &dyn Fence) -> Result<Answer<Accepted>> {
        if let Err(refusal) = self.admit(call).await {
            return Ok(Err(refusal));
        }
        fence.check().await?;
        Ok(self.exchange(call).await)
    }

    async fn admit(&self, call: &Call) -> Answer<()> {
        self.throttle.admit().await.map_err(|wait| {
            let text = format!("the rate limit allows no call for {} s", wait.as_secs());
            Refusal::wire(call.command, 429, text)
        })
    }

    async fn exchange<T: DeserializeOwned>(&self, call: &Call) -> Answer<T> {
        let command = call.command;
        let response = (self.transport.send(self.request(call)?).await)
            .map_err(|error| Refusal::wire(command, 0, error.0))?;
        decode(command, &response).map_err(|mut refusal| {
            if let Some(wait) = refusal.retry_after() {
                self.throttle.hold(wait);
            }
            // The server quotes a parameter that it does not like.
            if let Some(user_data) = call.params.get("userdata").filter(|it| !it.is_empty()) {
                refusal.text = refusal.text.replace(user_data, HIDDEN);
            }
            refusal.text = self.without_keys(&refusal.text);
            refusal
        })
    }

    fn without_keys(&self, text: &str) -> String {
        let text = redact(text, self.keys.api.expose_secret().as_bytes());
        redact(&text, self.keys.secret.expose_secret().as_bytes())
    }

    fn request(&self, call: &Call) -> Answer<Request<Bytes>> {
        let now = self.clock.now();
        let expires = now.checked_add(SIGNATURE_LIFETIME).unwrap_or(now);
        let expires = expires.strftime("%Y-%m-%dT%H:%M:%S+0000").to_string();
        let mut params = vec![
            ("command", call.command),
            ("response", "json"),
            ("signatureversion", "3"),
            ("expires", &expires),
        ];
        params.extend(call.params.iter().map(|(k, v)| (k.as_str(), v.as_str())));
        Request::post(&self.endpoint)
            .header(CONTENT_TYPE, FORM)
            .extension(Operation(call.command))
            .body(signed_body(&params, &self.keys).into())
            .map_err(|error| Refusal::wire(call.command, 0, error.to_string()))
    }

    pub fn page_size(&self) -> u32 {
        self.page_size.load(Ordering::Relaxed)
    }

    /// A refusal of the size lowers `page_size`.
    pub async fn page<T>(&self, call: &Call, number: u64, size: u32) -> Answer<Rows<T>>
    where
        T: DeserializeOwned,
    {
        let call = call.clone().with("page", number).with("pagesize", size);
        match self.send::<Rows<T>>(&call).await {
            Err(refusal) => {
                if let Some(limit) = refusal.page_limit() {
                    self.page_size.fetch_min(limit, Ordering::Relaxed);
                }
                Err(refusal)
            }
            Ok(page) if number == 1 && page.count > 0 && page.rows.is_empty() => {
                let text = "the reply counts rows but holds none";
                Err(Refusal::wire(call.command, 0, text))
            }
            Ok(page) => Ok(page),
        }
    }

    /// Fails if any row cannot be read, so that absence is certain.
    pub async fn list<T: DeserializeOwned>(&self, call: &Call) -> Result<Vec<T>> {
        self.list_as(call, |row| row).await
    }

    pub async fn list_readable<T: DeserializeOwned>(&self, call: &Call) -> Result<Vec<T>> {
        let rows = self.list_as(call, |row: Row<T>| row.or_warn(call.command));
        Ok(rows.await?.into_iter().flatten().collect())
    }

    /// Reads all pages, and holds the rows of only one at a time. An unknown id matches nothing.
    pub async fn list_as<T, U>(&self, call: &Call, keep: impl Fn(T) -> U) -> Result<Vec<U>>
    where
        T: DeserializeOwned,
    {
        let keep = &keep;
        loop {
            let size = self.page_size();
            let listing = read_all(|number| async move {
                let page = match self.page(call, number.into(), size).await {
                    Err(it) if it.is_unknown_id() && call.params.contains_key("id") => {
                        Rows::default()
                    }
                    page => page?,
                };
                Ok(Page {
                    total: Some(page.count),
                    is_last: page.rows.is_empty()
                        || u64::from(number) * u64::from(size) >= page.count,
                    items: page.rows.into_iter().map(keep).collect(),
                })
            });
            match listing.await {
                Err(_) if self.page_size() < size => {}
                listing => return listing,
            }
        }
    }

    /// `command` is the one that started the job.
    pub async fn job(&self, command: &'static str, id: &str) -> Answer<JobState> {
        let query = Call::new("queryAsyncJobResult").with("jobid", id);
        let job: Job = self.send(&query).await?;
        Ok(match job.jobstatus {
            0 => JobState::Pending,
            1 => JobState::Succeeded,
            _ => JobState::Failed(Refusal {
                command,
                source: Source::Job,
                code: job.jobresult.errorcode.unwrap_or(530),
                detail: None,
                text: self.without_keys(&job.jobresult.errortext),
            }),
        })
    }

    /// Follows one job of a kind that is too rare to be worth a batch. The outer error is a failure
    /// to look.
    pub async fn follow(&self, command: &'static str, id: &str) -> Result<Answer<()>> {
        self.await_job(command, id).await.map_err(inconclusive)
    }

    /// `follow` for a caller that tells one failure to look from another.
    pub async fn await_job(&self, command: &'static str, id: &str) -> Answer<Answer<()>> {
        let mut pause = FIRST_JOB_PAUSE;
        loop {
            sleep(pause).await;
            match self.job(command, id).await? {
                JobState::Pending => pause = (pause * 2).min(LONGEST_JOB_PAUSE),
                JobState::Succeeded => return Ok(Ok(())),
                JobState::Failed(refusal) => return Ok(Err(refusal)),
            }
        }
    }

    /// Sends an asynchronous command and follows its job.
    pub async fn run(&self, call: &Call) -> Result<Answer<()>> {
        self.run_fenced(call, &Unfenced).await
    }

    pub async fn run_fenced(&self, call: &Call, fence: &dyn Fence) -> Result<Answer<()>> {
        match self.send_fenced(call, fence).await? {
            Ok(accepted) => self.follow(call.command, &accepted.jobid).await,
            Err(refusal) => Ok(Err(refusal)),
        }
    }
}

/// Takes the single value of the envelope. A body is never quoted, as it could echo the request.
fn decode<T: DeserializeOwned>(command: &'static str, response: &Response<Bytes>) -> Answer<T> {
    let status = response.status();
    let foreign = || {
        let text = format!(
            "HTTP {} without a CloudStack reply; if this lasts, check `api-url` and any proxy",
            status.as_u16()
        );
        Refusal::wire(command, status.as_u16(), text)
    };
    let envelope: BTreeMap<String, &RawValue> =
        serde_json::from_slice(response.body()).map_err(|_| foreign())?;
    let value = envelope.values().map(|it| it.get()).exactly_one().ok();
    let value = value.filter(|it| it.starts_with('{')).ok_or_else(foreign)?;
    let error: ErrorBody = serde_json::from_str(value).map_err(|_| foreign())?;
    match error.errorcode {
        Some(code) => Err(Refusal {
            command,
            source: Source::Request,
            code,
            detail: error.cserrorcode,
            text: error.errortext,
        }),
        None if !status.is_success() => Err(foreign()),
        None => serde_json::from_str(value).map_err(|error| {
            let text = format!("the reply has an unknown shape at byte {}", error.column());
            Refusal::wire(command, 0, text)
        }),
    }
}
