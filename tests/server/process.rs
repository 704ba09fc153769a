//! A running `davit serve`.

use std::net::SocketAddr;
use std::process::Command;

use anyhow::{Context, ensure};
use bytes::Bytes;
use davit::testing::{HttpTransport, Transport, Trust};
use http::Request;
use regex_lite::Regex;
use tempfile::TempDir;

use crate::client::Client;
use support::{Process, eventually};

pub struct Davit {
    pub process: Process,
    pub grpc: SocketAddr,
    pub http: SocketAddr,
    _logs: TempDir,
}

impl Davit {
    pub async fn start(command: &mut Command) -> Self {
        let logs = TempDir::new().unwrap();
        let mut process = Process::spawn("davit", logs.path(), command);
        // The fields read alike as text and as JSON.
        let line = Regex::new(r"listening\W+grpc\W+([\d.:]+)\W+http\W+([\d.:]+).*\n").unwrap();
        let (grpc, http) = eventually("davit to listen", async || {
            process.assert_running();
            let log = process.log();
            let found = line.captures(&log).context("it has not said so")?;
            Ok((found[1].parse()?, found[2].parse()?))
        })
        .await;
        Self {
            process,
            grpc,
            http,
            _logs: logs,
        }
    }

    /// A plaintext client that has made this davit the active one.
    pub async fn autoscaler(&self) -> Client {
        let mut client = Client::plain(self.grpc).await;
        client.refresh().await;
        client
    }

    pub async fn get(&self, path: &str) -> (u16, String) {
        let url = format!("http://{}{path}", self.http);
        let transport = HttpTransport::new(&url.parse().unwrap(), &Trust::System).unwrap();
        let request = Request::get(url).body(Bytes::new()).unwrap();
        let response = transport.send(request).await.unwrap();
        let body = String::from_utf8_lossy(response.body()).into_owned();
        (response.status().as_u16(), body)
    }

    pub fn lines(&self, text: &str) -> Vec<String> {
        let log = self.process.log();
        let lines = log.lines().filter(|line| line.contains(text));
        lines.map(str::to_owned).collect()
    }

    /// Waits for the first line that holds `text`.
    pub async fn logs(&self, text: &str) -> String {
        self.logs_nth(1, text).await
    }

    pub async fn logs_nth(&self, nth: usize, text: &str) -> String {
        eventually(&format!("the log to say {text:?}"), async || {
            let mut lines = self.lines(text);
            ensure!(lines.len() >= nth, "it says so {} times", lines.len());
            Ok(lines.swap_remove(nth - 1))
        })
        .await
    }
}

#[track_caller]
pub fn assert_holds(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}
