//! Sends paced, authenticated calls to Hetzner's API, and decodes their replies.

use std::fmt::Display;
use std::sync::Arc;

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderValue, Request, Response};
use secrecy::{ExposeSecret, SecretString};
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use super::access::Access;
use super::api::{Id, One, Rows};
use super::budget::Pacer;
use super::refusal::Refusal;
use crate::backend::{
    Budget, Fence, Operation, Page, Result, Row, Unfenced, invalid, read_all, unknown,
};
use crate::model::CloudError;
use crate::transport::Transport;

const PAGE_SIZE: u32 = 50;
/// How many reads one task has under way at once.
pub const PARALLEL_READS: usize = 16;

pub type CallResult<T> = std::result::Result<T, Refusal>;

/// A request. It has no `Debug`, since its body can hold user data.
#[derive(Clone, Default)]
pub struct Call {
    operation: &'static str,
    id: Id,
    query: Vec<(&'static str, String)>,
    body: Option<Value>,
}

impl Call {
    /// `operation` is a method and a path, such as `GET /servers/{id}`.
    pub fn new(operation: &'static str) -> Self {
        Self {
            operation,
            ..Self::default()
        }
    }

    pub fn id(self, id: Id) -> Self {
        Self { id, ..self }
    }

    pub fn with(mut self, key: &'static str, value: impl Display) -> Self {
        self.query.push((key, value.to_string()));
        self
    }

    /// Sorts by ascending id, which is the only order in which new rows do not shift the pages.
    pub fn oldest_first(self) -> Self {
        self.with("sort", "id:asc")
    }

    pub fn newest_first(self) -> Self {
        self.with("sort", "id:desc")
    }

    pub fn body(mut self, body: Value) -> Self {
        self.body = Some(body);
        self
    }
}

pub struct Client {
    transport: Arc<dyn Transport>,
    endpoint: Url,
    token: SecretString,
    requests: Pacer,
    actions: Pacer,
}

impl Client {
    pub fn new(access: &Access, transport: Arc<dyn Transport>) -> Self {
        Self {
            transport,
            endpoint: access.endpoint.clone(),
            token: access.token.clone(),
            requests: Pacer::new("requests", access.reserve),
            actions: Pacer::new("actions", access.reserve),
        }
    }

    pub fn budgets(&self) -> Vec<Budget> {
        let pacers = [&self.requests, &self.actions];
        pacers.into_iter().filter_map(Pacer::budget).collect()
    }

    /// Sends a call and returns the reply if its status is a success, whatever its body.
    pub async fn exchange(&self, call: Call, fence: &dyn Fence) -> CallResult<Response<Bytes>> {
        let operation = call.operation;
        let pacer = if operation.contains("/actions") {
            &self.actions
        } else {
            &self.requests
        };

        // The fence comes after the wait for the budget, so that its answer is still fresh.
        let mut permit = pacer.admit().await?;
        fence.check().await?;

        permit.note_sent();
        let response = self.transport.send(self.request(call)?).await;
        let response =
            response.map_err(|error| unknown(format!("no reply to {operation}: {error}")))?;
        permit.settle(response.status(), response.headers());

        if !response.status().is_success() {
            return Err(Refusal::read(operation, &response, &self.token));
        }
        Ok(response)
    }

    pub async fn send<T: DeserializeOwned>(&self, call: Call) -> CallResult<T> {
        self.send_fenced(call, &Unfenced).await
    }

    pub async fn send_fenced<T: DeserializeOwned>(
        &self,
        call: Call,
        fence: &dyn Fence,
    ) -> CallResult<T> {
        let operation = call.operation;
        let response = self.exchange(call, fence).await?;
        serde_json::from_slice(response.body())
            .map_err(|error| unreadable(operation, &error).into())
    }

    /// Reads one resource. `None` means that the API itself has said that there is no such `noun`.
    pub async fn one<T: DeserializeOwned>(&self, noun: &str, call: Call) -> Result<Option<T>> {
        match self.send::<One<T>>(call).await {
            Ok(one) => Ok(Some(one.item)),
            Err(refusal) if refusal.is_absence_of(noun) => Ok(None),
            Err(refusal) => Err(refusal.into()),
        }
    }

    pub async fn page<T: DeserializeOwned>(&self, call: &Call, number: u32) -> Result<Page<T>> {
        let call = call.clone().with("per_page", PAGE_SIZE);
        self.rows(call.with("page", number)).await
    }

    pub async fn rows<T: DeserializeOwned>(&self, call: Call) -> Result<Page<T>> {
        let Rows { rows, meta } = self.send(call).await?;
        let total = meta.pagination.total_entries;
        Ok(Page {
            items: rows,
            total: total.and_then(|total| total.try_into().ok()),
            is_last: meta.pagination.next_page.is_none(),
        })
    }

    /// Reads every page of a listing. Rows that cannot be parsed are logged and left out.
    pub async fn all<T: DeserializeOwned>(&self, call: Call) -> Result<Vec<T>> {
        let rows = read_all(|number| self.page::<Row<T>>(&call, number)).await?;
        let readable = |row: Row<T>| row.or_warn(call.operation);
        Ok(rows.into_iter().filter_map(readable).collect())
    }

    fn request(&self, call: Call) -> Result<Request<Bytes>> {
        let (method, path) = call.operation.split_once(' ').unwrap_or_default();
        let path = path.replace("{id}", &call.id.to_string());
        let mut url = self.endpoint.clone();
        url.set_path(&[self.endpoint.path().trim_end_matches('/'), &path].concat());
        if !call.query.is_empty() {
            url.query_pairs_mut().extend_pairs(&call.query);
        }

        let malformed = |error: http::Error| {
            invalid(format!(
                "cannot build a request ({error}); check the endpoint and the API token"
            ))
        };
        let bearer = format!("Bearer {}", self.token.expose_secret());
        let mut bearer = HeaderValue::try_from(bearer).map_err(|error| malformed(error.into()))?;
        bearer.set_sensitive(true);

        let request = Request::builder()
            .method(method)
            .uri(url.as_str())
            .header(AUTHORIZATION, bearer)
            .extension(Operation(call.operation));
        let request = match call.body {
            Some(body) => request
                .header(CONTENT_TYPE, "application/json")
                .body(body.to_string().into()),
            None => request.body(Bytes::new()),
        };
        request.map_err(malformed)
    }
}

/// Describes a reply that cannot be decoded.
///
/// serde's errors quote the values that it rejects, and those could be secrets. Only its message
/// about a missing field is safe to show.
fn unreadable(operation: &str, error: &serde_json::Error) -> CloudError {
    let message = error.to_string();
    let problem = if message.starts_with("missing field") {
        &message
    } else {
        "it is not the JSON that Hetzner's API sends"
    };
    unknown(format!(
        "cannot read the reply to {operation}: {problem}; check the endpoint"
    ))
}
