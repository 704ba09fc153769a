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
    /// The id in the path, or 0.
    pub id: Id,
    pub body: &'a Bytes,
    query: Vec<(Cow<'a, str>, Cow<'a, str>)>,
}

/// The path below the base with `{id}` for each number, and the first such number.
pub fn route(request: &Request<Bytes>) -> (String, Id) {
    let path = request.uri().path();
    let Some(path) = path.strip_prefix(Hetzner::BASE_PATH) else {
        return (format!("..{path}"), 0);
    };
    let id = path.split('/').find_map(|segment| segment.parse().ok());
    let generic = |segment| str::parse::<Id>(segment).map_or(segment, |_| "{id}");
    let segments: Vec<&str> = path.split('/').map(generic).collect();
    (segments.join("/"), id.unwrap_or(0))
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

    pub fn all(&self, key: &'static str) -> impl Iterator<Item = &str> {
        let pairs = self.query.iter().filter(move |(name, _)| name == key);
        pairs.map(|(_, value)| value.as_ref())
    }

    pub fn get(&self, key: &'static str) -> Option<&str> {
        self.all(key).last()
    }

    /// Whether the filter `key` is absent or names `value`.
    pub fn admits(&self, key: &'static str, value: &str) -> bool {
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

/// A resource named in a request body.
#[derive(Deserialize)]
#[serde(untagged)]
pub enum Reference {
    Id(Id),
    Text(String),
}

impl Reference {
    pub fn is(&self, id: Id, name: &str) -> bool {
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

    fn with(mut self, details: Value) -> Self {
        *self.details = details;
        self
    }

    pub fn invalid(field: &str, message: &str) -> Self {
        Self::new(422, "invalid_input", message)
            .with(json!({"fields": [{"name": field, "messages": [message]}]}))
    }

    pub fn not_found(kind: &str) -> Self {
        Self::new(404, "not_found", &format!("{kind} not found"))
    }

    pub fn name_taken(kind: &str) -> Self {
        let message = format!("{kind} name is already used");
        Self::new(409, "uniqueness_error", &message).with(json!({}))
    }

    pub fn limit(name: &str, message: &str) -> Self {
        Self::new(403, "resource_limit_exceeded", message).with(json!({"limits": [{"name": name}]}))
    }

    pub fn locked() -> Self {
        Self::new(423, "locked", "server is locked")
    }

    pub fn withdrawn() -> Self {
        Self::new(
            410,
            "deprecated_api_endpoint",
            "API functionality was removed",
        )
        .with(json!({"announcement": "https://docs.hetzner.cloud/changelog"}))
    }

    pub fn json(&self) -> Json {
        object! {"error": object! {"code": self.code, "message": self.message, "details": self.details}}
    }
}
