//! The errors that the server answers with, and their JSON.

use serde_json::{Value, json};

pub(super) type Result<T, E = ApiError> = std::result::Result<T, E>;

#[derive(Clone, Debug)]
pub(super) struct ApiError {
    pub code: u16,
    /// CloudStack's `cserrorcode`, which stands for the class of the Java exception.
    cs_code: Option<u16>,
    pub text: String,
}

impl ApiError {
    pub fn new(code: u16, text: impl Into<String>) -> Self {
        Self {
            code,
            cs_code: if code == 401 { None } else { Some(9999) },
            text: text.into(),
        }
    }

    /// A parameter that parses, but that the command cannot accept.
    pub fn invalid(text: impl Into<String>) -> Self {
        Self {
            cs_code: Some(4350),
            ..Self::new(431, text)
        }
    }

    pub fn internal(text: impl Into<String>) -> Self {
        Self {
            cs_code: Some(4250),
            ..Self::new(530, text)
        }
    }

    pub fn denied(text: impl Into<String>) -> Self {
        Self {
            cs_code: Some(4365),
            ..Self::new(531, text)
        }
    }

    pub fn json(&self) -> Value {
        json!({
            "uuidList": [],
            "errorcode": self.code,
            "cserrorcode": self.cs_code,
            "errortext": self.text,
        })
    }
}

/// Refuses a parameter with `text` unless the condition holds.
pub(super) fn require(condition: bool, text: &str) -> Result<()> {
    if condition {
        Ok(())
    } else {
        Err(ApiError::invalid(text))
    }
}
