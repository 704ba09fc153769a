//! The server's timeouts, which need a paused clock, and its handling of panics. The other tests of
//! the server are in `tests/server`.

use std::convert::Infallible;
use std::fs;
use std::future::pending;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use ::http::{Request, Response};
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tonic::body::Body;
use tonic::{Code, Status};
use tower::ServiceExt;

use super::gate::Gate;
use super::listener::Slot;
use super::logging::Throttle;
use super::{Options, Running, Source, TlsFiles, connection, start};
use crate::clock::Clock;
use crate::config::Config;
use crate::engine::{Engine, Wiring};
use crate::settings::{ConfigEnvironment, Inputs};
use crate::sim::hetzner::{self, Hetzner};
use crate::sim::{Fault, Simulator};

const CONFIG: &str = "
version: 1
cluster: test
kubernetes: {readTaints: false}
clouds: {main: {hetzner: {endpoint: 'http://127.0.0.1:1/v1'}}}
nodeGroups:
  - {name: general, maxSize: 5, machineType: cx23, location: fsn1, image: ubuntu-24.04, userData: x}
";
/// The preface and empty settings.
const HELLO: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
/// `POST /` with no body, on stream 1.
const REQUEST: &[u8] = b"\0\0\x03\x01\x05\0\0\0\x01\x83\x86\x84";

fn site() -> (Config, Wiring, Simulator<Hetzner>) {
    let clock = Clock::simulated();
    let cloud = Simulator::new(Hetzner::new(clock));
    let wiring = Wiring::simulated(clock, cloud.clone());
    let surroundings = ConfigEnvironment {
        variables: [("HCLOUD_TOKEN".into(), hetzner::TOKEN.into())].into(),
        ..ConfigEnvironment::default()
    };
    let config = Config::parse(CONFIG, &surroundings, &Inputs::default()).unwrap();
    (config, wiring, cloud)
}

async fn running(tls: Option<TlsFiles>) -> (Running, Simulator<Hetzner>) {
    let (config, wiring, cloud) = site();
    let anywhere = ([127, 0, 0, 1], 0).into();
    let options = Options {
        expander: None,
        listen: super::Address::Tcp(anywhere),
        http_listen: anywhere,
        keep_priorities: None,
        autoscaler_status: None,
        cluster: Default::default(),
        tls,
    };
    (start(config, options, wiring).await.unwrap(), cloud)
}

async fn seconds_until_closed(mut stream: impl AsyncRead + Unpin) -> u64 {
    let start = Instant::now();
    let mut ignored = Vec::new();
    let closed = timeout(Duration::from_secs(3600), stream.read_to_end(&mut ignored));
    closed.await.unwrap().unwrap();
    start.elapsed().as_secs()
}

fn grpc_connection() -> DuplexStream {
    let (client, server) = duplex(1 << 16);
    let service = tower::service_fn(async |_| Ok::<_, Infallible>(Response::new(Body::empty())));
    let (config, wiring, _) = site();
    let engine = Engine::new(config, wiring).unwrap();

    tokio::spawn(async move {
        connection::serve_http2(server, Slot::default(), Gate::default(), &engine, service).await
    });
    client
}

#[tokio::test(start_paused = true)]
async fn a_grpc_client_that_never_calls_is_dropped() {
    for opening in [&b""[..], b"PRI * HT", HELLO] {
        let mut client = grpc_connection();
        client.write_all(opening).await.unwrap();
        assert_eq!(seconds_until_closed(client).await, 10 + 4);
    }
}

#[tokio::test(start_paused = true)]
async fn a_grpc_client_that_answers_no_ping_is_dropped() {
    let mut client = grpc_connection();
    client.write_all(&[HELLO, REQUEST].concat()).await.unwrap();
    assert_eq!(seconds_until_closed(client).await, 30 + 20);
}

#[tokio::test(start_paused = true)]
async fn a_live_grpc_client_stays_until_ten_minutes_after_its_last_call() {
    use hyper_util::rt::{TokioExecutor, TokioIo};
    let stream = TokioIo::new(grpc_connection());
    let handshake = hyper::client::conn::http2::handshake(TokioExecutor::new(), stream);
    let (mut sender, connection) = handshake.await.unwrap();
    let connection = tokio::spawn(connection);

    for pause in [0, 590, 590] {
        sleep(Duration::from_secs(pause)).await;
        let request = Request::post("http://localhost/").body(Body::empty());
        sender.send_request(request.unwrap()).await.unwrap();
    }
    let last_call = Instant::now();
    connection.await.unwrap().unwrap();

    assert_eq!(last_call.elapsed().as_secs(), 600);
}

#[tokio::test(start_paused = true)]
async fn the_settings_announce_the_limits_on_streams_and_headers() {
    let mut client = grpc_connection();
    let mut head = [0; 9];
    client.read_exact(&mut head).await.unwrap();
    let mut settings = vec![0; head[2].into()];
    client.read_exact(&mut settings).await.unwrap();
    let (settings, _) = settings.as_chunks();
    assert!(settings.contains(&[0, 3, 0, 0, 0, 128]));
    assert!(settings.contains(&[0, 6, 0, 0, 128, 0]));
}

#[tokio::test(start_paused = true)]
async fn a_request_that_never_arrives_in_full_gets_an_answer() {
    let start = Instant::now();
    let Ok(answer) = Gate::default().pass(pending()).await;
    let status = Status::from_header_map(answer.headers()).unwrap();
    assert_eq!(status.code(), Code::DeadlineExceeded);
    assert_eq!(start.elapsed().as_secs(), 15);
}

#[tokio::test(start_paused = true)]
async fn a_closed_gate_runs_no_rpc() {
    let gate = Gate::default();
    gate.close().await;
    let Ok(answer) = gate.pass(async { panic!("it ran") }).await;
    let status = Status::from_header_map(answer.headers()).unwrap();
    assert_eq!(status.code(), Code::Unavailable);
}

#[tokio::test(start_paused = true)]
async fn silence_ends_a_tls_handshake_and_an_http_request() {
    let directory = TempDir::new().unwrap();
    let pem = directory.path().join("all.pem");
    let identity = rcgen::generate_simple_self_signed([]).unwrap();
    fs::write(
        &pem,
        identity.cert.pem() + &identity.signing_key.serialize_pem(),
    )
    .unwrap();
    let (running, _) = running(Some(TlsFiles {
        certificate: pem.clone(),
        key: pem.clone(),
        client_ca: pem,
    }))
    .await;

    for port in [&running.grpc_address, &running.http_address] {
        let stream = TcpStream::connect(port.to_string()).await.unwrap();
        // The clock may jump to the next timer before a socket's news is read.
        let seconds = seconds_until_closed(stream).await;
        assert!((8..=14).contains(&seconds), "closed after {seconds} s");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stuck_client_and_a_silent_cloud_together_hold_the_exit_under_25_s() {
    let (running, cloud) = running(None).await;
    running.engine.refresh(Default::default()).await.unwrap();
    cloud.inject("POST /servers", Fault::LateReply(Duration::from_secs(3600)));
    let order = running
        .engine
        .increase(Default::default(), "general", NonZeroU32::MIN);
    order.await.unwrap();
    tokio::spawn(running.gate.clone().pass(pending()));
    tokio::task::yield_now().await;

    let signalled = Instant::now();
    running.until(async {}).await.unwrap();

    assert_eq!(signalled.elapsed(), Duration::from_millis(23_500));
    assert!(signalled.elapsed() < grace_period_in_the_chart());
}

fn grace_period_in_the_chart() -> Duration {
    let template = include_str!("../../charts/davit/templates/deployment.yaml");
    let (_, rest) = template
        .split_once("terminationGracePeriodSeconds: ")
        .unwrap();
    let seconds = rest.lines().next().unwrap();
    Duration::from_secs(seconds.parse().unwrap())
}

#[tokio::test(start_paused = true)]
async fn the_paths_of_the_charts_probes_are_served() {
    let helpers = include_str!("../../charts/davit/templates/_helpers.tpl");
    let probe = regex_lite::Regex::new(r"path: (\S+), port: http\}").unwrap();
    let paths: Vec<String> = probe
        .captures_iter(helpers)
        .map(|captures| captures[1].to_owned())
        .collect();
    assert_eq!(paths.len(), 2);

    let (running, _) = running(None).await;
    running.engine.refresh(Default::default()).await.unwrap();
    let router = super::http::router(running.engine.clone(), running.telemetry.clone());

    for path in paths {
        let request = Request::get(&path).body(Body::empty()).unwrap();
        let Ok(response) = router.clone().oneshot(request).await;
        assert!(response.status().is_success(), "{path}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_the_reconciler_ends_the_server_with_an_error() {
    let (running, cloud) = running(None).await;
    cloud.choose_faults(|_| panic!("planted"));
    let error = running.until(sleep(Duration::from_secs(60))).await;
    assert!(format!("{:#}", error.unwrap_err()).contains("planted"));
}

#[tokio::test(start_paused = true)]
async fn a_throttle_counts_what_it_leaves_out() {
    let throttle = Throttle::default();
    let admitted = [(); 3].map(|()| throttle.admit());
    assert_eq!(admitted, [Some(0), None, None]);
    sleep(Duration::from_secs(10)).await;
    assert_eq!([throttle.admit(), throttle.admit()], [Some(2), None]);
}

type Log = Arc<Mutex<Vec<String>>>;

/// Notes each version that is applied and each error that is reported.
fn follow(source: Source<String>) -> (Log, watch::Sender<()>) {
    let log = Log::default();
    let ask = watch::Sender::new(());

    let versions = log.clone();
    let errors = log.clone();
    let apply = move |version| {
        versions.lock().push(version);
        Ok(())
    };
    let record = move |result: Result<(), String>| errors.lock().extend(result.err());
    tokio::spawn(source.follow("test", ask.subscribe(), apply, record));
    (log, ask)
}

#[tokio::test(start_paused = true)]
async fn a_bad_version_is_reported_once_unless_asked_again() {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("file");
    fs::write(&path, "good").unwrap();
    let watched = path.clone();
    let (source, _) = Source::open(move |inputs| {
        anyhow::ensure!(inputs.read(&watched).unwrap() == b"good", "bad:\n  very");
        Ok("good".to_owned())
    })
    .unwrap();
    let (log, ask) = follow(source);
    let a_while = || sleep(Duration::from_secs(30));

    a_while().await;
    fs::write(&path, "bad").unwrap();
    a_while().await;
    assert_eq!(*log.lock(), ["bad: very"]);
    ask.send_replace(());
    a_while().await;
    fs::write(&path, "good").unwrap();
    a_while().await;
    assert_eq!(*log.lock(), ["bad: very", "bad: very", "good"]);
}

#[tokio::test(start_paused = true)]
async fn a_swap_between_two_reads_never_gives_a_mixed_version() {
    for second_file in ["a", "b"] {
        let directory = TempDir::new().unwrap();
        let root = directory.path().to_owned();
        let write = move |text: &str| {
            let files = ["a", "b"].map(|name| fs::write(root.join(name), text));
            assert!(files.iter().all(Result::is_ok));
        };
        write("0");

        let root = directory.path().to_owned();
        let loads = AtomicUsize::new(0);
        let (source, first) = Source::open(move |inputs| {
            let read = |name| String::from_utf8(inputs.read(&root.join(name)).unwrap()).unwrap();
            let before = read("a");
            // At the start, and at the first reload.
            match loads.fetch_add(1, Ordering::Relaxed) {
                0 => write("1"),
                2 => write("2"),
                _ => {}
            }
            Ok(before + &read(second_file))
        })
        .unwrap();
        assert_eq!(first, "11");

        let (log, ask) = follow(source);
        ask.send_replace(());
        sleep(Duration::from_secs(30)).await;
        assert_eq!(*log.lock(), ["22"]);
    }
}
