//! A request's parameters, read as the server reads them.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::str::FromStr;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Method, Request};

use super::error::{ApiError, Result};

pub type Pairs = BTreeMap<String, String>;

/// Decodes the parameters of the query and the form. If a parameter is repeated, its first value
/// counts.
pub fn decode(request: &Request<Bytes>) -> Pairs {
    let mut sent = Pairs::new();
    for (name, value) in fields(request) {
        sent.entry(name.into_owned()).or_insert(value.into_owned());
    }
    sent
}

pub(super) fn command(request: &Request<Bytes>) -> String {
    let field = fields(request).find(|(name, _)| name == "command");
    field.map(|(_, value)| value.into()).unwrap_or_default()
}

type Field<'a> = (Cow<'a, str>, Cow<'a, str>);

fn fields(request: &Request<Bytes>) -> impl Iterator<Item = Field<'_>> {
    let query = request.uri().query().unwrap_or_default();
    let form = if has_form(request) {
        &request.body()[..]
    } else {
        &[]
    };
    form_urlencoded::parse(query.as_bytes()).chain(form_urlencoded::parse(form))
}

fn has_form(request: &Request<Bytes>) -> bool {
    let Some(content_type) = request.headers().get(CONTENT_TYPE) else {
        return false;
    };
    request.method() == Method::POST
        && content_type
            .as_bytes()
            .starts_with(b"application/x-www-form-urlencoded")
}

pub(super) struct Params<'a> {
    pub sent: &'a Pairs,
    pub post: bool,
    /// The ordinary parameters, by their names in lower case.
    plain: BTreeMap<String, &'a str>,
    /// The parameters of the form `name[index].field`, by name and then by index.
    maps: BTreeMap<String, BTreeMap<&'a str, Pairs>>,
}

impl<'a> Params<'a> {
    pub fn new(sent: &'a Pairs, post: bool) -> Result<Self> {
        let mut params = Self {
            sent,
            post,
            plain: BTreeMap::new(),
            maps: BTreeMap::new(),
        };
        for (name, value) in sent {
            params.insert(name, value)?;
        }

        for name in ["name", "displayname", "keyword", "group", "keypair"] {
            let value = params.get(name).unwrap_or_default();
            if value.chars().count() > 255 {
                let text = format!("Value greater than max allowed length 255 for param: {name}");
                return Err(ApiError::new(431, text));
            }
        }
        Ok(params)
    }

    fn insert(&mut self, name: &'a str, value: &'a str) -> Result<()> {
        if value.bytes().any(|byte| byte < 0x20) {
            let text = format!(
                "Received value containing illegal ASCII non-printable characters for parameter {name}"
            );
            return Err(ApiError::new(431, text));
        }

        let Some((map, rest)) = name.split_once('[') else {
            self.plain.insert(name.to_ascii_lowercase(), value);
            return Ok(());
        };

        if let Some((index, field)) = rest.split_once("].")
            && index.parse::<u32>().is_ok()
        {
            let rows = self.maps.entry(map.to_ascii_lowercase()).or_default();
            let row = rows.entry(index).or_default();
            row.insert(field.into(), value.into());
            return Ok(());
        }

        let text = format!(
            "Unable to decode parameter {name}; if specifying an object array, please use parameter[index].field=XXX"
        );
        Err(ApiError::new(430, text))
    }

    pub fn get(&self, name: &str) -> Option<&'a str> {
        self.plain.get(name).copied()
    }

    pub fn required(&self, name: &str) -> Result<&'a str> {
        self.get(name).ok_or_else(|| {
            let command = self.get("command").unwrap_or_default().to_lowercase();
            let text =
                format!("Unable to execute API command {command} due to missing parameter {name}");
            ApiError::new(431, text)
        })
    }

    pub fn flag(&self, name: &str) -> Option<bool> {
        self.get(name)
            .map(|value| value.eq_ignore_ascii_case("true"))
    }

    pub fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        self.get(name).map(|value| parse(name, value)).transpose()
    }

    pub fn list(&self, name: &str) -> Vec<&'a str> {
        let items = self.get(name).unwrap_or_default().split(',');
        items.filter(|item| !item.is_empty()).collect()
    }

    /// The fields of `name[index].field`, with one row for each index.
    pub fn rows(&self, name: &str) -> impl Iterator<Item = &Pairs> {
        self.maps.get(name).into_iter().flat_map(BTreeMap::values)
    }

    /// Whether the filter `name` is absent or equal to `value`. Case is ignored, as it is in MySQL.
    pub fn passes_filter(&self, name: &str, value: &str) -> bool {
        self.get(name)
            .is_none_or(|wanted| wanted.eq_ignore_ascii_case(value))
    }

    pub fn matches_keyword(&self, value: &str) -> bool {
        self.get("keyword")
            .is_none_or(|keyword| contains_like(value, keyword))
    }
}

pub(super) fn parse<T: FromStr>(name: &str, value: &str) -> Result<T> {
    value.parse().map_err(|_| {
        let text = format!(
            "Unable to execute API command due to invalid value {value} for parameter {name}"
        );
        ApiError::new(431, text)
    })
}

/// Evaluates MySQL's `text LIKE '%pattern%'`, in which `%` stands for any text and `_` for any byte.
pub(super) fn contains_like(text: &str, pattern: &str) -> bool {
    let mut rest = text.as_bytes();
    for part in pattern.split('%').filter(|part| !part.is_empty()) {
        let fits = |window: &[u8]| {
            let mut pairs = window.iter().zip(part.bytes());
            pairs.all(|(have, want)| want == b'_' || have.eq_ignore_ascii_case(&want))
        };
        match rest.windows(part.len()).position(fits) {
            Some(start) => rest = &rest[start + part.len()..],
            None => return false,
        }
    }
    true
}
