//! A request as the handlers read it, and the answers that they give.

use std::borrow::Cow;

use bytes::Bytes;
use http::Request;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::json::{Json, object};
use super::{Hetzner, Id};
use crate::sim::Api;

pub struct Call<'a> {
    /// The id in the path, or 0 if the path has none.
    pub id: Id,
    pub body: &'a Bytes,
    query: Vec<(Cow<'a, str>, Cow<'a, str>)>,
}

/// Returns the request's route, such as `/servers/{id}`, and the first id in its path.
pub fn route(request: &Request<Bytes>) -> (String, Id) {
    let path = request.uri().path();
    let Some(path) = path.strip_prefix(Hetzner::BASE_PATH) else {
        // The leading dots keep a path outside the API from matching any route.
        return (format!("..{path}"), 0);
    };

    let mut first_id = None;
    let mut segments = Vec::new();
    for segment in path.split('/') {
        if let Ok(id) = segment.parse::<Id>() {
            first_id.get_or_insert(id);
            segments.push("{id}");
        } else {
            segments.push(segment);
        }
    }
    (segments.join("/"), first_id.unwrap_or(0))
}

impl<'a> Call<'a> {
    pub fn new(request: &'a Request<Bytes>, id: Id) -> Self {
        let query = request.uri().query().unwrap_or_default();
        Self {
            id,
            body: request.body(),
            query: form_urlencoded::parse(query.as_bytes()).collect(),
        }
    }

    /// Every value that the query gives for `key`.
    pub fn all(&self, key: &'static str) -> impl Iterator<Item = &str> {
        self.query
            .iter()
            .filter(move |(name, _)| name == key)
            .map(|(_, value)| value.as_ref())
    }

    /// The last value that the query gives for `key`.
    pub fn get(&self, key: &'static str) -> Option<&str> {
        self.all(key).last()
    }

    /// Whether the filter `key` is absent or names `value`.
    pub fn passes_filter(&self, key: &'static str, value: &str) -> bool {
        self.get(key).is_none() || self.all(key).any(|wanted| wanted == value)
    }

    /// Refuses a filter whose value the API does not know.
    pub fn check_choice(&self, key: &'static str, choices: &[&str]) -> Result<(), Error> {
        if self.all(key).all(|value| choices.contains(&value)) {
            Ok(())
        } else {
            Err(Error::invalid(key, "not a valid choice"))
        }
    }

    pub fn numbers(&self, key: &'static str) -> Result<Vec<u64>, Error> {
        let numbers: Result<_, _> = self.all(key).map(str::parse).collect();
        numbers.map_err(|_| Error::invalid(key, "not a valid integer"))
    }

    /// Parses the request's body.
    pub fn input<T: DeserializeOwned>(&self) -> Result<T, Error> {
        serde_json::from_slice(self.body).map_err(|error| {
            if error.is_data() {
                Error::invalid("body", &error.to_string())
            } else {
                Error::new(400, "json_error", "invalid JSON")
            }
        })
    }
}

/// A resource that a request body refers to, by its id or its name.
#[derive(Deserialize)]
#[serde(untagged)]
pub enum Reference {
    Id(Id),
    Text(String),
}

impl Reference {
    pub fn refers_to(&self, id: Id, name: &str) -> bool {
        match self {
            Self::Id(wanted) => *wanted == id,
            Self::Text(text) => (!name.is_empty() && text == name) || text.parse() == Ok(id),
        }
    }
}

impl std::fmt::Display for Reference {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Id(id) => write!(f, "{id}"),
            Self::Text(text) => f.write_str(text),
        }
    }
}

pub enum Reply {
    Ok(Json),
    Created(Json),
    NoContent,
    /// The API answers a few errors in plain text.
    Text(u16, &'static str),
}

pub type Answer = Result<Reply, Error>;

/// An error in the form that the API answers with.
#[derive(Debug)]
pub struct Error {
    pub status: u16,
    pub code: &'static str,
    message: String,
    details: Box<Value>,
}

impl Error {
    pub fn new(status: u16, code: &'static str, message: &str) -> Self {
        Self {
            status,
            code,
            message: message.to_owned(),
            details: Box::default(),
        }
    }

    fn with_details(mut self, details: Value) -> Self {
        *self.details = details;
        self
    }

    pub fn invalid(field: &str, message: &str) -> Self {
        Self::new(422, "invalid_input", message)
            .with_details(json!({"fields": [{"name": field, "messages": [message]}]}))
    }

    pub fn not_found(kind: &str) -> Self {
        Self::new(404, "not_found", &format!("{kind} not found"))
    }

    pub fn name_taken(kind: &str) -> Self {
        let message = format!("{kind} name is already used");
        Self::new(409, "uniqueness_error", &message).with_details(json!({}))
    }

    pub fn limit(name: &str, message: &str) -> Self {
        Self::new(403, "resource_limit_exceeded", message)
            .with_details(json!({"limits": [{"name": name}]}))
    }

    pub fn locked() -> Self {
        Self::new(423, "locked", "server is locked")
    }

    /// The answer of an endpoint that Hetzner has removed.
    pub fn withdrawn() -> Self {
        Self::new(
            410,
            "deprecated_api_endpoint",
            "API functionality was removed",
        )
        .with_details(json!({"announcement": "https://docs.hetzner.cloud/changelog"}))
    }

    pub fn json(&self) -> Json {
        let error = object! {"code": self.code, "message": self.message, "details": self.details};
        object! {"error": error}
    }
}
