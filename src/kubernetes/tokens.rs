//! A short-lived bootstrap token for each machine.
//!
//! davit may not read Secrets. A token's id therefore follows from the machine's name, which lets
//! the next process remove it, and every token expires in case none does.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use parking_lot::Mutex;
use ring::rand::SystemRandom;
use ring::{digest, hmac};
use secrecy::ExposeSecret;
use tokio::time::Instant;

use super::api::{Failure, Result, Token};
use super::discovery::{bundle_hash, ca_cert_hashes};
use super::link::{Link, Right, unless_gone};
use super::{Context, Job};
use crate::clock::Clock;
use crate::engine::{Engine, Issuer, Observer};
use crate::fleet::{Event, EventKind, Fate};
use crate::model::{CloudError, Distribution, JoinCredentials, MachineName, Text};

/// A kubelet registers with a certificate of its own, and this is for kubeadm's last steps.
const AFTER_JOINING: Duration = Duration::from_secs(30);
/// How long after its expiry the removal of a token is still tried.
const GIVE_UP_AFTER: Duration = Duration::from_secs(24 * 3600);
/// One read of the cluster's CA serves a whole batch of orders.
const HASHES_LAST: Duration = Duration::from_secs(60);
const ID_CHARS: usize = 6;
const SECRET_CHARS: usize = 16;

pub struct Tokens {
    link: Arc<Link>,
    clock: Clock,
    key: hmac::Key,
    cluster: Text,
    hashes: Mutex<Option<(Distribution, Vec<String>, Instant)>>,
    /// By machine name. A token is entered before it is asked for, since the reply may be lost.
    ledger: Mutex<BTreeMap<MachineName, Record>>,
}

struct Record {
    expires: Timestamp,
    stage: Stage,
    /// A standby forgets its orders, even one whose machine is about to appear.
    has_seen_standby: bool,
}

enum Stage {
    /// The token may exist.
    Unconfirmed,
    /// It exists, and its machine was given these hashes.
    Made(Vec<String>),
    /// Remembered until it would have expired, so that it is not removed over and over.
    Removed,
}

impl Record {
    fn new(expires: Timestamp) -> Self {
        Self {
            expires,
            stage: Stage::Unconfirmed,
            has_seen_standby: false,
        }
    }

    fn is_spent(&self, fate: Fate, calendar: Timestamp) -> bool {
        let is_needed = match fate {
            Fate::Awaited => true,
            Fate::Joined(at) => at.elapsed() < AFTER_JOINING,
            Fate::Unfilled => self.has_seen_standby,
            Fate::Ended => false,
        };
        !matches!(self.stage, Stage::Removed) && (!is_needed || self.expires <= calendar)
    }

    fn is_worth_keeping(&self, calendar: Timestamp) -> bool {
        match self.stage {
            Stage::Removed => calendar < self.expires,
            _ => calendar < later(self.expires, GIVE_UP_AFTER),
        }
    }
}

/// Join tokens are as secret as this key.
pub fn random_key() -> anyhow::Result<hmac::Key> {
    hmac::Key::generate(hmac::HMAC_SHA256, &SystemRandom::new())
        .map_err(|_| anyhow::anyhow!("the system gives no random numbers"))
}

impl Tokens {
    pub fn new(link: Arc<Link>, clock: Clock, key: hmac::Key, cluster: &str) -> Self {
        Self {
            link,
            clock,
            key,
            cluster: cluster.into(),
            hashes: Mutex::default(),
            ledger: Mutex::default(),
        }
    }

    pub fn id_for(&self, machine: &str) -> String {
        let name = format!("{}/{machine}", self.cluster);
        let hash = digest::digest(&digest::SHA256, name.as_bytes());
        base36(hash.as_ref(), ID_CHARS)
    }

    fn token_for(&self, machine: &str, distribution: Distribution, expires: Timestamp) -> Token {
        let tag = hmac::sign(&self.key, machine.as_bytes());
        Token {
            id: self.id_for(machine),
            secret: base36(tag.as_ref(), SECRET_CHARS).into(),
            distribution,
            expires,
            machine: machine.to_owned(),
        }
    }

    /// Empty if the cluster publishes none, in which case the config has to.
    async fn hashes(&self, distribution: Distribution) -> Result<Vec<String>, CloudError> {
        if let Some((known_for, hashes, read_at)) = self.hashes.lock().clone()
            && known_for == distribution
            && read_at.elapsed() < HASHES_LAST
        {
            return Ok(hashes);
        }

        let (right, read) = if distribution == Distribution::Kubeadm {
            let right = Right::READ_CLUSTER_INFO;
            let kubeconfig = self.link.call(right, |api| api.cluster_info()).await;
            (right, kubeconfig.map(|text| ca_cert_hashes(&text)))
        } else {
            let right = Right::READ_ROOT_CA;
            let bundle = self.link.call(right, |api| api.root_ca()).await;
            (right, bundle.map(|text| Vec::from_iter(bundle_hash(&text))))
        };
        let hashes = match read {
            Ok(hashes) => hashes,
            Err(Failure::Missing) => Vec::new(),
            Err(failure) => return Err(right.explain(&failure)),
        };

        *self.hashes.lock() = Some((distribution, hashes.clone(), Instant::now()));
        Ok(hashes)
    }

    async fn create(&self, token: &Token, hashes: &[String]) -> Result<()> {
        let machine = token.machine.as_str();
        let record = Record::new(token.expires);
        let is_first = self.ledger.lock().insert(machine.into(), record).is_none();
        let created = (self.link).call(Right::CREATE_SECRETS, |api| api.create_token(token));
        let result = match created.await {
            // The earlier try has landed after all.
            Err(Failure::Conflict) if !is_first => Ok(()),
            result => result,
        };
        let mut ledger = self.ledger.lock();
        match (&result, ledger.get_mut(machine)) {
            (Ok(()), Some(record)) => record.stage = Stage::Made(hashes.to_vec()),
            (Err(Failure::Unreachable(_)), _) => {}
            // Whatever has that id is someone else's.
            _ if is_first => drop(ledger.remove(machine)),
            _ => {}
        }
        result
    }

    /// Enters the tokens of an earlier process, and returns the machines whose token is spent.
    fn review(&self, engine: &Engine) -> Vec<MachineName> {
        // The engine hands out events as it answers, so the ledger is not locked meanwhile.
        let (joiners, calendar) = (engine.inherited_joiners(), self.clock.now());
        let mut machines: Vec<MachineName> = {
            let mut ledger = self.ledger.lock();
            ledger.retain(|_, record| record.is_worth_keeping(calendar));
            for joiner in joiners {
                let expires = expiry(joiner.created, joiner.provision_time);
                if calendar < expires {
                    ledger.entry(joiner.name).or_insert(Record::new(expires));
                }
            }
            ledger.keys().cloned().collect()
        };
        machines.retain(|machine| {
            let fate = engine.fate_of(machine);
            (self.ledger.lock().get(machine)).is_some_and(|it| it.is_spent(fate, calendar))
        });
        machines
    }
}

#[async_trait]
impl Issuer for Tokens {
    async fn issue(
        &self,
        machine: &str,
        distribution: Distribution,
        valid_for: Duration,
    ) -> std::result::Result<JoinCredentials, CloudError> {
        let expires = expiry(self.clock.now(), valid_for);
        let token = self.token_for(machine, distribution, expires);
        let given = match self.ledger.lock().get(machine).map(|record| &record.stage) {
            Some(Stage::Made(hashes)) => Some(hashes.clone()),
            _ => None,
        };
        let ca_cert_hashes = match given {
            Some(hashes) => hashes,
            None => {
                let hashes = self.hashes(distribution).await?;
                let created = self.create(&token, &hashes).await;
                created.map_err(|why| Right::CREATE_SECRETS.explain(&why))?;
                hashes
            }
        };
        Ok(JoinCredentials {
            token: format!("{}.{}", token.id, token.secret.expose_secret()).into(),
            ca_cert_hashes,
        })
    }
}

impl Observer for Tokens {
    fn observe(&self, event: &Event) {
        if matches!(event.kind, EventKind::Standby) {
            for record in self.ledger.lock().values_mut() {
                record.has_seen_standby = true;
            }
        }
    }
}

#[async_trait]
impl Job for Arc<Tokens> {
    async fn turn(&mut self, context: &Context) -> Result<()> {
        for machine in self.review(&context.engine) {
            if !context.is_active() {
                break;
            }
            let id = self.id_for(&machine);
            let deleted = (self.link).call(Right::DELETE_SECRETS, |api| api.delete_token(&id));
            unless_gone(deleted.await)?;
            tracing::debug!(machine = &*machine, "its join token is removed");
            if let Some(record) = self.ledger.lock().get_mut(&machine) {
                record.stage = Stage::Removed;
            }
        }
        Ok(())
    }
}

/// An order is retried for one provision time, and its machine then has another in which to join.
fn expiry(start: Timestamp, provision_time: Duration) -> Timestamp {
    later(start, provision_time.saturating_mul(2))
}

fn later(time: Timestamp, by: Duration) -> Timestamp {
    time.checked_add(by).unwrap_or(Timestamp::MAX)
}

/// Lower-case letters and digits, as a bootstrap token has them.
fn base36(random: &[u8], chars: usize) -> String {
    let head = random.first_chunk().copied().unwrap_or_default();
    let rests = std::iter::successors(Some(u128::from_be_bytes(head)), |rest| Some(rest / 36));
    let digits = rests.filter_map(|rest| char::from_digit((rest % 36) as u32, 36));
    digits.take(chars).collect()
}
