//! One davit process. Dropping it is a crash.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::ready;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::pods::Tap;
use super::scenario::OTHER_PROJECTS_TOKEN;
use super::world::Clouds;
use crate::config::Config;
use crate::engine::{Engine, Observer, Wiring};
use crate::fleet::{Event, EventKind};
use crate::grpc::Service;

pub struct Replica {
    pub service: Service,
    pub reconciler: AbortOnDropHandle<()>,
    pub log: Arc<Log>,
    pub frozen_until: Arc<Mutex<Instant>>,
}

/// What happened, if anyone is going to read it.
#[derive(Clone)]
pub struct Trace {
    start: Instant,
    lines: Option<Arc<Mutex<Vec<String>>>>,
}

pub struct Log {
    /// A machine has returned to its group, after its room may have been given to another.
    pub undeleted: AtomicBool,
    number: usize,
    trace: Trace,
}

impl Replica {
    pub fn start(number: usize, config: Config, clouds: &Clouds, trace: &Trace, seed: u64) -> Self {
        let hetzner = Arc::new(Tap(clouds.hetzner.clone(), clouds.pods.clone()));
        let cloudstack = Arc::new(Tap(clouds.cloudstack.clone(), clouds.pods.clone()));
        let other_project = Arc::new(clouds.other_project.clone());
        let log = Arc::new(Log {
            undeleted: false.into(),
            number,
            trace: trace.clone(),
        });
        let mut wiring = Wiring {
            clock: clouds.clock,
            seed,
            connector: Arc::new(move |name, account| match &**name {
                _ if account.credentials() == [OTHER_PROJECTS_TOKEN] => Ok(other_project.clone()),
                "hetzner" => Ok(hetzner.clone()),
                _ => Ok(cloudstack.clone()),
            }),
            observers: vec![log.clone()],
            issuer: None,
            witness: None,
        };
        let controllers = clouds.kubernetes.attach(&config.cluster, &mut wiring);
        let engine = Engine::new(config, wiring).unwrap();
        let running = Arc::clone(&engine);
        let process = async move {
            let jobs = controllers.start(&running).await;
            futures::future::join(running.run(Default::default()), jobs).await;
        };
        let frozen_until = Arc::new(Mutex::new(Instant::now()));
        let reconciler = tokio::spawn(unless_frozen(Arc::clone(&frozen_until), process));
        Self {
            service: Service(engine),
            reconciler: AbortOnDropHandle::new(reconciler),
            log,
            frozen_until,
        }
    }

    pub fn thaws_at(&self) -> Option<Instant> {
        Some(*self.frozen_until.lock()).filter(|until| Instant::now() < *until)
    }
}

async fn unless_frozen(until: Arc<Mutex<Instant>>, process: impl Future<Output = ()>) {
    let (mut process, mut thaw) = (pin!(process), pin!(sleep_until(Instant::now())));
    poll_fn(|context| {
        let until = *until.lock();
        if Instant::now() < until {
            thaw.as_mut().reset(until);
            ready!(thaw.as_mut().poll(context));
        }
        process.as_mut().poll(context)
    })
    .await;
}

impl Trace {
    pub fn new(kept: bool) -> Self {
        Self {
            start: Instant::now(),
            lines: kept.then(Arc::default),
        }
    }

    pub fn note(&self, text: std::fmt::Arguments<'_>) {
        if let Some(lines) = &self.lines {
            lines
                .lock()
                .push(format!("{:8.2} {text}", self.start.elapsed().as_secs_f64()));
        }
    }

    pub fn take(&self) -> Vec<String> {
        self.lines
            .iter()
            .flat_map(|lines| std::mem::take(&mut *lines.lock()))
            .collect()
    }
}

impl Observer for Log {
    fn observe(&self, Event { subject, kind }: &Event) {
        let undeleted = matches!(kind, EventKind::DeleteFailed(_));
        self.undeleted.fetch_or(undeleted, Ordering::Relaxed);
        let (number, [_, _, member, machine]) = (self.number, subject.labels());
        self.trace
            .note(format_args!("davit {number}: {member} {machine} {kind}"));
    }
}
