//! Headless Chromium, driven through the DevTools protocol on a pair of pipes.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Stdio;

use anyhow::ensure;
use base64::Engine;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

use support::{PATIENCE, eventually};

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync \
    --disable-background-networking --disable-component-update --no-proxy-server --hide-scrollbars \
    --remote-debugging-pipe";
const LOOPBACK_ONLY: &str = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1";

pub struct Browser {
    /// What the page has complained of, such as a style that its policy refuses.
    pub complaints: Vec<Value>,
    session: Option<Value>,
    calls: u64,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    process: Child,
}

impl Browser {
    pub async fn start(directory: &Path) -> Self {
        let log = File::create(directory.join("chromium.log")).unwrap();
        // Chromium's sandbox does not start for root.
        let is_root = log.metadata().unwrap().uid() == 0;
        let mut process = Command::new("sh")
            .args(["-c", r#"exec chromium "$@" 3<&0 4>&1 </dev/null >&2"#, "sh"])
            .args(FLAGS.split_whitespace().chain([LOOPBACK_ONLY]))
            .args(is_root.then_some("--no-sandbox"))
            .arg(format!("--user-data-dir={}/chromium", directory.display()))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(log)
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let mut browser = Self {
            complaints: Vec::new(),
            session: None,
            calls: 0,
            input: process.stdin.take().unwrap(),
            output: BufReader::new(process.stdout.take().unwrap()),
            process,
        };
        let tab = browser
            .call("Target.createTarget", json!({"url": "about:blank"}))
            .await;
        let target = json!({"targetId": tab["targetId"], "flatten": true});
        browser.session =
            Some(browser.call("Target.attachToTarget", target).await["sessionId"].take());
        browser.call("Log.enable", json!({})).await;
        browser
    }

    pub async fn open(&mut self, url: &str, [width, height]: [u32; 2], scheme: &str) {
        let screen =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", screen)
            .await;
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        self.call("Emulation.setEmulatedMedia", features).await;
        self.evaluate("window.isOld = true").await;
        self.call("Page.navigate", json!({"url": url})).await;
        eventually("the page to load", async || {
            ensure!(self.evaluate("!window.isOld && document.readyState").await == "complete");
            Ok(())
        })
        .await;
    }

    pub async fn evaluate(&mut self, expression: &str) -> Value {
        let request = json!({"expression": expression, "returnByValue": true});
        self.call("Runtime.evaluate", request).await["result"]["value"].take()
    }

    /// Leaves a picture in `target/tmp`, for people to look at.
    pub async fn photograph(&mut self, name: &str) {
        let picture = self.call("Page.captureScreenshot", json!({})).await;
        let png =
            base64::engine::general_purpose::STANDARD.decode(picture["data"].as_str().unwrap());
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}.png"));
        std::fs::write(path, png.unwrap()).unwrap();
    }

    pub async fn close(mut self) {
        self.session = None;
        self.call("Browser.close", json!({})).await;
        self.process.wait().await.unwrap();
    }

    async fn call(&mut self, method: &str, params: Value) -> Value {
        self.calls += 1;
        let mut request = json!({"id": self.calls, "method": method, "params": params});
        if let Some(session) = &self.session {
            request["sessionId"] = session.clone();
        }
        self.input
            .write_all(format!("{request}\0").as_bytes())
            .await
            .unwrap();
        loop {
            let mut bytes = Vec::new();
            let read = tokio::time::timeout(PATIENCE, self.output.read_until(0, &mut bytes));
            read.await.unwrap().unwrap();
            assert_eq!(
                bytes.pop(),
                Some(0),
                "chromium ended or is not on PATH; see .ci/install"
            );
            let mut message: Value = serde_json::from_slice(&bytes).unwrap();
            if message["method"] == "Log.entryAdded" {
                self.complaints.push(message["params"]["entry"].take());
            } else if message["id"] == self.calls {
                assert!(message["error"].is_null(), "{method}: {message}");
                return message["result"].take();
            }
        }
    }
}
