//! The client for CloudStack's API. It sends signed calls, reads listings page by page and follows
//! asynchronous jobs.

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
use super::is_uuid;
use super::refusal::{INTERNAL_ERROR, Refusal, Source, THROTTLED};
use super::settings::Settings;
use super::sign::{Keys, signed_body};
use super::throttle::Throttle;
use crate::backend::{
    Context, Fence, Operation, Page, Result, Row, Unfenced, inconclusive, read_all,
};
use crate::clock::Clock;
use crate::redact::{HIDDEN, redact};
use crate::transport::Transport;

/// A fifth of CloudStack's default limit, because a VM's row takes kilobytes and a whole reply is
/// held in memory. If the cloud's operator has set a lower limit, the client adapts to it.
const PAGE_SIZE: u32 = 100;
/// A strict server allows 15 minutes. The rest is a margin for clock skew.
const SIGNATURE_LIFETIME: Duration = Duration::from_secs(10 * 60);
const FORM: &str = "application/x-www-form-urlencoded; charset=UTF-8";
const FIRST_JOB_PAUSE: Duration = Duration::from_millis(300);
const LONGEST_JOB_PAUSE: Duration = Duration::from_secs(5);

/// The result of a call, with the error as CloudStack gave it.
pub type Answer<T> = std::result::Result<T, Refusal>;

/// A command with its parameters. The parameters can hold user data, so a call has no `Debug`.
#[derive(Clone)]
pub struct Call {
    command: &'static str,
    params: BTreeMap<String, String>,
}

impl Call {
    pub fn new(command: &'static str) -> Self {
        Self {
            command,
            params: BTreeMap::new(),
        }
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

    /// Filters a listing by `id` if `wanted` is a UUID, and otherwise by `name`.
    pub fn with_id_or_name(self, wanted: &str) -> Self {
        let parameter = if is_uuid(wanted) { "id" } else { "name" };
        self.with(parameter, wanted)
    }

    /// Adds a comma-separated list, unless it is empty.
    pub fn with_list(self, name: &str, items: &[impl AsRef<str>]) -> Self {
        if items.is_empty() {
            return self;
        }
        self.with(name, items.iter().map(AsRef::as_ref).join(","))
    }

    pub fn with_tags<'a>(mut self, tags: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        for (index, (key, value)) in tags.into_iter().enumerate() {
            self = self
                .with(format!("tags[{index}].key"), key)
                .with(format!("tags[{index}].value"), value);
        }
        self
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

    /// Starts a call within the configured project, if there is one.
    pub fn scoped(&self, command: &'static str) -> Call {
        Call::new(command).with_some("projectid", self.project.as_ref())
    }

    pub async fn send<T: DeserializeOwned>(&self, call: &Call) -> Answer<T> {
        self.admit(call).await?;
        self.exchange(call).await
    }

    /// Sends a call that destroys VMs. The outer error is the fence's, and means that nothing was sent.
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
            Refusal::transport(call.command, THROTTLED, text)
        })
    }

    async fn exchange<T: DeserializeOwned>(&self, call: &Call) -> Answer<T> {
        let request = self.request(call)?;
        let sent = self.transport.send(request).await;
        let response = sent.map_err(|error| Refusal::transport(call.command, 0, error.0))?;

        decode(call.command, &response).map_err(|mut refusal| {
            if let Some(wait) = refusal.retry_after() {
                self.throttle.hold(wait);
            }

            // The server quotes a parameter that it rejects, and user data holds secrets.
            if let Some(user_data) = call.params.get("userdata")
                && !user_data.is_empty()
            {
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
        for (name, value) in &call.params {
            params.push((name, value));
        }

        Request::post(&self.endpoint)
            .header(CONTENT_TYPE, FORM)
            .extension(Operation(call.command))
            .body(signed_body(&params, &self.keys).into())
            .map_err(|error| Refusal::transport(call.command, 0, error.to_string()))
    }

    pub fn page_size(&self) -> u32 {
        self.page_size.load(Ordering::Relaxed)
    }

    /// Reads one page. If the cloud refuses its size, `page_size` drops to the cloud's limit.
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
                let text = "the reply has a count above zero but no rows";
                Err(Refusal::transport(call.command, 0, text))
            }
            Ok(page) => Ok(page),
        }
    }

    /// Reads all pages. An unreadable row fails the listing, so what it lacks is certainly absent.
    pub async fn list<T: DeserializeOwned>(&self, call: &Call) -> Result<Vec<T>> {
        self.list_as(call, |row| row).await
    }

    /// Reads all pages, and skips an unreadable row with a warning.
    pub async fn list_readable<T: DeserializeOwned>(&self, call: &Call) -> Result<Vec<T>> {
        let skip_unreadable = |row: Row<T>| row.or_warn(call.command);
        let rows = self.list_as(call, skip_unreadable).await?;
        Ok(rows.into_iter().flatten().collect())
    }

    /// Reads all pages and converts their rows, so that only one page of rows is in memory at a time.
    pub async fn list_as<T, U>(&self, call: &Call, convert: impl Fn(T) -> U) -> Result<Vec<U>>
    where
        T: DeserializeOwned,
    {
        let convert = &convert;
        loop {
            let size = self.page_size();
            let read_page = |number: u32| async move {
                let page = match self.page(call, number.into(), size).await {
                    // CloudStack refuses to filter by an unknown id, which simply matches nothing.
                    Err(refusal) if refusal.is_unknown_id() && call.params.contains_key("id") => {
                        Rows::default()
                    }
                    page => page?,
                };

                let rows_so_far = u64::from(number) * u64::from(size);
                Ok(Page {
                    total: Some(page.count),
                    is_last: page.rows.is_empty() || rows_so_far >= page.count,
                    items: page.rows.into_iter().map(convert).collect(),
                })
            };

            let listing = read_all(read_page).await;
            let needs_smaller_pages = listing.is_err() && self.page_size() < size;
            if !needs_smaller_pages {
                return listing;
            }
        }
    }

    /// Reads the state of a job once. `command` is the command that started the job.
    pub async fn job(&self, command: &'static str, id: &str) -> Answer<JobState> {
        let query = Call::new("queryAsyncJobResult").with("jobid", id);
        let job: Job = self.send(&query).await?;

        Ok(match job.jobstatus {
            0 => JobState::Pending,
            1 => JobState::Succeeded,
            _ => JobState::Failed(Refusal {
                command,
                source: Source::Job,
                code: job.jobresult.errorcode.unwrap_or(INTERNAL_ERROR),
                detail: None,
                text: self.without_keys(&job.jobresult.errortext),
            }),
        })
    }

    /// Polls a single job until it ends, for commands that are too rare to be worth a shared poll.
    /// The outer error is a failed poll, and the inner one is the job's.
    pub async fn follow(&self, command: &'static str, id: &str) -> Result<Answer<()>> {
        self.await_job(command, id).await.map_err(inconclusive)
    }

    /// Like `follow`, for a caller that needs to know why a poll failed.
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

/// Decodes the single object in a reply's envelope. No error quotes the body, because the body could
/// echo the request.
fn decode<T: DeserializeOwned>(command: &'static str, response: &Response<Bytes>) -> Answer<T> {
    let status = response.status();
    let not_cloudstack = || {
        let text = format!(
            "HTTP {} without a CloudStack reply; if this lasts, check `api-url` and any proxy",
            status.as_u16()
        );
        Refusal::transport(command, status.as_u16(), text)
    };

    let envelope: BTreeMap<String, &RawValue> =
        serde_json::from_slice(response.body()).map_err(|_| not_cloudstack())?;
    let body = match envelope.values().exactly_one() {
        Ok(value) if value.get().starts_with('{') => value.get(),
        _ => return Err(not_cloudstack()),
    };

    let error: ErrorBody = serde_json::from_str(body).map_err(|_| not_cloudstack())?;
    if let Some(code) = error.errorcode {
        return Err(Refusal {
            command,
            source: Source::Request,
            code,
            detail: error.cserrorcode,
            text: error.errortext,
        });
    }
    if !status.is_success() {
        return Err(not_cloudstack());
    }

    serde_json::from_str(body).map_err(|error| {
        let text = format!(
            "the reply has an unexpected format at byte {}",
            error.column()
        );
        Refusal::transport(command, 0, text)
    })
}
