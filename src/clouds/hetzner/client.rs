//! One paced and authenticated call, and the ways to read a reply.

use std::fmt::Display;
use std::sync::Arc;

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderValue, Request, Response};
use secrecy::{ExposeSecret, SecretString};
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use super::api::{Id, One, Rows};
use super::budget::Pacer;
use super::refusal::Refusal;
use super::settings::Access;
use crate::backend::{Budget, Fence, Operation, Page, Result, Row, Unfenced, read_all, unknown};
use crate::model::{Class, CloudError};
use crate::transport::Transport;

const PAGE_SIZE: u32 = 50;
/// How many reads one task has under way at once.
pub const PARALLEL_READS: usize = 16;

pub type Answer<T> = std::result::Result<T, Refusal>;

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

    /// The only order in which new rows do not shift the pages.
    pub fn oldest_first(self) -> Self {
        self.with("sort", "id:asc")
    }

    pub fn newest_first(self) -> Self {
        self.with("sort", "id:desc")
    }

    pub fn body(self, body: Value) -> Self {
        let body = Some(body);
        Self { body, ..self }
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

    /// Returns a reply with a status of success, whatever its body.
    pub async fn exchange(&self, call: Call, fence: &dyn Fence) -> Answer<Response<Bytes>> {
        let operation = call.operation;
        let pacer = match operation.contains("/actions") {
            true => &self.actions,
            false => &self.requests,
        };
        let mut permit = pacer.admit().await?;
        fence.check().await?;
        permit.note_sent();
        let response = self.transport.send(self.request(call)?).await;
        let response = response.map_err(|it| unknown(format!("no reply to {operation}: {it}")))?;
        permit.settle(response.status(), response.headers());
        if response.status().is_success() {
            return Ok(response);
        }
        Err(Refusal::read(operation, &response, &self.token))
    }

    pub async fn send<T: DeserializeOwned>(&self, call: Call) -> Answer<T> {
        self.send_fenced(call, &Unfenced).await
    }

    pub async fn send_fenced<T: DeserializeOwned>(
        &self,
        call: Call,
        fence: &dyn Fence,
    ) -> Answer<T> {
        let operation = call.operation;
        let response = self.exchange(call, fence).await?;
        serde_json::from_slice(response.body())
            .map_err(|error| unreadable(operation, &error).into())
    }

    /// `None` is the API's own word that there is no such `noun`.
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

    /// Every row that can be read.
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
        let invalid = |error: http::Error| {
            let message = format!("cannot form a request ({error}); check the endpoint and token");
            CloudError::new(Class::Invalid, message)
        };
        let bearer = HeaderValue::try_from(format!("Bearer {}", self.token.expose_secret()));
        let mut bearer = bearer.map_err(|error| invalid(error.into()))?;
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
        request.map_err(invalid)
    }
}

/// serde quotes the values that it cannot take, so only its words on a missing key are kept.
fn unreadable(operation: &str, error: &serde_json::Error) -> CloudError {
    let problem = Some(error.to_string()).filter(|words| words.starts_with("missing field"));
    let problem = problem.unwrap_or_else(|| "it is not the JSON that the API sends".to_owned());
    let message = format!("cannot read the reply to {operation}: {problem}; check the endpoint");
    CloudError::new(Class::Unknown, message)
}
