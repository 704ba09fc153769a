//! A position in the config file, through which validation reports errors and reads the files and
//! variables that the config names.

use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;

use secrecy::SecretString;
use url::Url;

use super::lines::{Lines, key_path};
use super::{Reader, decode_text};
use crate::transport::is_loopback;

/// A key or list item of the file. One that is absent has the line of its nearest parent.
#[derive(Clone)]
pub struct Place<'a> {
    reader: &'a Reader<'a>,
    lines: &'a Lines,
    path: String,
    line: u32,
}

impl<'a> Place<'a> {
    pub(super) fn root(reader: &'a Reader<'a>, lines: &'a Lines, path: &str) -> Self {
        Self {
            reader,
            lines,
            path: path.to_owned(),
            line: lines.line_of(path).unwrap_or(1),
        }
    }

    pub fn key(&self, key: &str) -> Self {
        self.child(key_path(&self.path, key))
    }

    /// `index` counts the items that passed the schema check, as the deserialized list does.
    pub fn item(&self, index: usize) -> Self {
        let kept_path = format!("{}[{index}]", self.path);
        self.child(self.lines.written_path(kept_path))
    }

    fn child(&self, path: String) -> Self {
        let line = self.lines.line_of(&path).unwrap_or(self.line);
        Self {
            path,
            line,
            ..*self
        }
    }

    /// Whether the file has a value here.
    pub fn is_written(&self) -> bool {
        self.lines.line_of(&self.path).is_some()
    }

    /// Whether an earlier error explains a missing value here: the value was invalid and was
    /// dropped, or a misspelt key was probably meant to be this one.
    pub fn is_explained(&self) -> bool {
        self.lines.is_explained(&self.path)
    }

    /// Reports an error. The message says what is wrong, and then how to fix it.
    pub fn error(&self, message: impl Into<String>) {
        self.reader.error(self.line, &self.path, message.into());
    }

    /// Reports a missing value, unless an earlier error explains why it is missing.
    pub fn missing(&self, message: impl Into<String>) {
        if !self.is_explained() {
            self.error(message);
        }
    }

    pub fn warn(&self, message: impl Into<String>) {
        self.reader.warn(self.line, &self.path, message.into());
    }

    /// Counts memory or work against the config's size limit. `None` means that reading must stop.
    pub fn charge(&self, bytes: usize) -> Option<()> {
        self.reader.charge(self.line, bytes)
    }

    /// The bytes that have been charged so far for the whole file.
    pub fn spent(&self) -> usize {
        self.reader.charged_bytes()
    }

    /// Returns the value, or reports the error here.
    pub fn check<T>(&self, result: Result<T, String>) -> Option<T> {
        result.map_err(|message| self.error(message)).ok()
    }

    /// Parses the text, or reports the error here.
    pub fn parse<T: FromStr<Err: Display>>(&self, text: &str) -> Option<T> {
        self.check(text.parse::<T>().map_err(|error| error.to_string()))
    }

    /// An environment variable, unless it is blank.
    pub fn variable(&self, name: &str) -> Option<&'a str> {
        self.reader.surroundings.variable(name)
    }

    /// Whether this pass tolerates a missing file or credential. If so, records `what` as absent.
    pub fn tolerate_missing(&self, what: &str) -> bool {
        if self.reader.tolerates_absence {
            self.reader.absent.borrow_mut().insert(what.to_owned());
        }
        self.reader.tolerates_absence
    }

    pub fn has_file(&self, path: &str) -> bool {
        self.reader.inputs.exists(&self.resolve(path))
    }

    /// Paths in a config are relative to the config file.
    fn resolve(&self, path: &str) -> PathBuf {
        self.reader.surroundings.directory.join(path)
    }

    /// Reads a file that the config names. A change to that file will reload the config.
    pub fn read_bytes(&self, path: &str) -> Option<Vec<u8>> {
        // No file is read once the size limit is reached.
        self.charge(0)?;
        let contents = self.reader.inputs.read(&self.resolve(path));

        // A token or user data that was pasted in place of its path must not appear in a message.
        if contents.is_err() && could_be_secret(path) && !self.has_file(path) {
            if !self.tolerate_missing(&format!("the file in {}", self.path)) {
                self.error("there is no such file; give the path of a file here, not its contents");
            }
            return None;
        }
        if !self.has_file(path) && self.tolerate_missing(path) {
            return None;
        }

        let contents = self.check(contents)?;
        self.charge(contents.len())?;
        Some(contents)
    }

    /// Like `read_bytes`, for text in UTF-8 or UTF-16, with or without a byte order mark.
    pub fn read_text(&self, path: &str) -> Option<String> {
        let bytes = self.read_bytes(path)?;
        self.check(decode_text(&bytes).map_err(|problem| format!("{path}: {problem}")))
    }

    /// Reads a file that holds one secret, and trims the white space around it.
    pub fn read_secret(&self, path: &str) -> Option<SecretString> {
        let text = self.read_text(path)?;
        if text.trim().is_empty() {
            self.error(format!("{path} is empty; put the secret in it"));
            return None;
        }
        Some(text.trim().into())
    }

    /// Parses a cloud's URL. Plain HTTP needs a loopback host or `allow_http`.
    pub fn endpoint(&self, text: &str, allow_http: bool) -> Option<Url> {
        self.check(parse_endpoint(text, allow_http).map_err(|error| error.to_string()))
    }
}

/// No message quotes the URL, because it could hold a password.
#[derive(Debug, thiserror::Error)]
enum EndpointError {
    #[error("the URL is not valid ({0}); start it with https://")]
    Malformed(#[from] url::ParseError),
    #[error("the URL holds a user name or password; remove them")]
    HasCredentials,
    #[error(
        "plain HTTP would expose the credentials; use https://, or set `allowHttp: true` on a \
         network that you trust"
    )]
    PlainHttp,
    #[error("the URL is not an HTTP one; start it with https://")]
    OtherScheme,
}

fn parse_endpoint(text: &str, allow_http: bool) -> Result<Url, EndpointError> {
    let url = Url::parse(text.trim())?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err(EndpointError::HasCredentials);
    }

    match url.scheme() {
        "https" => Ok(url),
        "http" if allow_http || is_loopback(&url) => Ok(url),
        "http" => Err(EndpointError::PlainHttp),
        _ => Err(EndpointError::OtherScheme),
    }
}

/// Whether the text looks unlike a path, which consists of short alphanumeric words.
fn could_be_secret(path: &str) -> bool {
    let is_word = |part: &str| part.len() < 16 && part.chars().all(char::is_alphanumeric);
    !path.split(['/', '.', '-', '_']).all(is_word)
}
