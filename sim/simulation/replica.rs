//! One davit process. Dropping it is a crash.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::task::{Poll, ready};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::pods::Tap;
use super::scenario::OTHER_PROJECTS_TOKEN;
use super::situations::Situation;
use super::trace::Trace;
use super::world::Clouds;
use crate::config::Config;
use crate::engine::{Engine, Observer, Wiring};
use crate::fleet::{Event, EventKind};
use crate::grpc::Service;

/// A process that wakes this often with no time passing is in a busy loop.
const MOST_POLLS_AT_ONE_MOMENT: u32 = 20_000;

pub struct Replica {
    pub service: Service,
    pub reconciler: AbortOnDropHandle<()>,
    pub log: Arc<Log>,
    pub frozen_until: Arc<Mutex<Instant>>,
}

pub struct Log {
    failed_deletes: AtomicU32,
    stalls: AtomicU32,
    number: usize,
    trace: Trace,
}

impl Replica {
    pub fn start(number: usize, config: Config, clouds: &Clouds, trace: &Trace, seed: u64) -> Self {
        let hetzner = Arc::new(Tap::new(&clouds.hetzner, clouds, seed));
        let cloudstack = Arc::new(Tap::new(&clouds.cloudstack, clouds, seed));
        let other_project = Arc::new(clouds.other_project.clone());
        let log = Arc::new(Log {
            failed_deletes: 0.into(),
            stalls: 0.into(),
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
            node_reader: None,
        };
        let controllers = clouds.kubernetes.attach(&config.cluster, &mut wiring);
        let engine = Engine::new(config, wiring).unwrap();
        let running = Arc::clone(&engine);
        let process = async move {
            let jobs = controllers.start(&running).await;
            futures::future::join(running.run(Default::default()), jobs).await;
        };
        let frozen_until = Arc::new(Mutex::new(Instant::now()));
        let process = unless_busy(process);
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

/// Ends a process that keeps waking itself, since the paused clock moves only when all tasks wait.
async fn unless_busy(process: impl Future<Output = ()>) {
    let mut process = pin!(process);
    let mut moment = Instant::now();
    let mut polls = 0;

    poll_fn(|context| {
        let now = Instant::now();
        if now > moment {
            moment = now;
            polls = 0;
        }

        polls += 1;
        if polls > MOST_POLLS_AT_ONE_MOMENT {
            return Poll::Ready(());
        }
        process.as_mut().poll(context)
    })
    .await;
}

impl Log {
    /// Returns how many machines have come back to their groups since the last call.
    pub fn take_failed_deletes(&self) -> u32 {
        self.failed_deletes.swap(0, Ordering::Relaxed)
    }
}

impl Observer for Log {
    fn observe(&self, Event { subject, kind }: &Event) {
        match kind {
            EventKind::DeleteFailed(_) => {
                self.failed_deletes.fetch_add(1, Ordering::Relaxed);
            }
            EventKind::Stalled { .. } => {
                let earlier = self.stalls.fetch_add(1, Ordering::Relaxed);
                if earlier > 0 {
                    self.trace.record(Situation::StallsTwice);
                }
            }
            _ => {}
        }

        let (number, [_, _, member, machine]) = (self.number, subject.labels());
        self.trace
            .note(format_args!("davit {number}: {member} {machine} {kind}"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_process_that_keeps_waking_itself_is_ended() {
    unless_busy(async {
        loop {
            tokio::task::yield_now().await;
        }
    })
    .await;
}
