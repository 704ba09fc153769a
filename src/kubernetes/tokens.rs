//! Creates a short-lived bootstrap token for each machine, and deletes it once it is not needed.
//!
//! davit has no permission to read Secrets. A token's id is therefore derived from the machine's
//! name, so that davit can still delete it after a restart. Every token also expires, in case
//! nothing deletes it.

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

use super::api::{Api, ApiError, Result, Token};
use super::discovery::{bundle_hash, ca_cert_hashes};
use super::job::{Context, Job};
use super::link::{Link, ignore_if_gone};
use super::permission::Permission;
use crate::clock::Clock;
use crate::engine::{Engine, Issuer, Observer};
use crate::fleet::{Event, EventKind, InheritedMachine, OrderProgress};
use crate::model::{CloudError, Distribution, JoinCredentials, MachineName, Text};

/// How long a token stays after its Node has registered. The kubelet has its own certificate by
/// then, but kubeadm's last steps still use the token.
const GRACE_AFTER_JOINING: Duration = Duration::from_secs(30);
/// How long after a token has expired davit still tries to delete it.
const GIVE_UP_AFTER: Duration = Duration::from_secs(24 * 3600);
/// The CA's hashes are cached for this long, so that one read serves a whole batch of orders.
const HASHES_LIFETIME: Duration = Duration::from_secs(60);
const ID_CHARS: usize = 6;
const SECRET_CHARS: usize = 16;

pub struct Tokens {
    link: Arc<Link>,
    clock: Clock,
    /// Each token's secret is derived from this key and the machine's name.
    key: hmac::Key,
    cluster: Text,
    cached_hashes: Mutex<Option<CachedHashes>>,
    /// The token of each machine. It is recorded before it is created, because the API server's
    /// reply may be lost.
    records: Mutex<BTreeMap<MachineName, Record>>,
}

struct CachedHashes {
    distribution: Distribution,
    hashes: Vec<String>,
    read_at: Instant,
}

struct Record {
    expires: Timestamp,
    stage: Stage,
    /// Whether davit has gone on standby since it recorded the token. A standby forgets its orders,
    /// even one whose machine is about to appear and will need the token.
    has_seen_standby: bool,
}

enum Stage {
    /// The token may or may not exist.
    Unconfirmed,
    /// The token exists, and its machine was given these hashes of the CA.
    Created(Vec<String>),
    /// The record stays until the token would have expired, so that davit does not delete it again.
    Deleted,
}

impl Record {
    fn new(expires: Timestamp) -> Self {
        Self {
            expires,
            stage: Stage::Unconfirmed,
            has_seen_standby: false,
        }
    }

    fn should_be_deleted(&self, fate: OrderProgress, now: Timestamp) -> bool {
        if matches!(self.stage, Stage::Deleted) {
            return false;
        }

        let is_needed = match fate {
            OrderProgress::Awaited => true,
            OrderProgress::Joined(at) => at.elapsed() < GRACE_AFTER_JOINING,
            OrderProgress::Unfilled => self.has_seen_standby,
            OrderProgress::Ended => false,
        };
        !is_needed || self.expires <= now
    }

    fn is_worth_keeping(&self, now: Timestamp) -> bool {
        match self.stage {
            Stage::Deleted => now < self.expires,
            Stage::Unconfirmed | Stage::Created(_) => now < later(self.expires, GIVE_UP_AFTER),
        }
    }
}

/// Generates the key for [`Tokens`]. Whoever knows it can compute every join token.
pub fn random_key() -> anyhow::Result<hmac::Key> {
    hmac::Key::generate(hmac::HMAC_SHA256, &SystemRandom::new()).map_err(|_| {
        anyhow::anyhow!("cannot get random numbers for join tokens from the operating system")
    })
}

impl Tokens {
    pub fn new(link: Arc<Link>, clock: Clock, key: hmac::Key, cluster: &str) -> Self {
        Self {
            link,
            clock,
            key,
            cluster: cluster.into(),
            cached_hashes: Mutex::default(),
            records: Mutex::default(),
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

    /// The hashes that the machine was given, if its token has already been created.
    fn hashes_given_to(&self, machine: &str) -> Option<Vec<String>> {
        match &self.records.lock().get(machine)?.stage {
            Stage::Created(hashes) => Some(hashes.clone()),
            Stage::Unconfirmed | Stage::Deleted => None,
        }
    }

    /// The hashes of the cluster's CA. If the cluster publishes none, the config has to provide them.
    async fn ca_hashes(&self, distribution: Distribution) -> Result<Vec<String>, CloudError> {
        if let Some(cached) = &*self.cached_hashes.lock()
            && cached.distribution == distribution
            && cached.read_at.elapsed() < HASHES_LIFETIME
        {
            return Ok(cached.hashes.clone());
        }

        let hashes = self.read_ca_hashes(distribution).await?;
        *self.cached_hashes.lock() = Some(CachedHashes {
            distribution,
            hashes: hashes.clone(),
            read_at: Instant::now(),
        });
        Ok(hashes)
    }

    async fn read_ca_hashes(&self, distribution: Distribution) -> Result<Vec<String>, CloudError> {
        let permission;
        let hashes = if distribution == Distribution::Kubeadm {
            permission = Permission::READ_CLUSTER_INFO;
            let kubeconfig = self.link.call(permission, |api| api.cluster_info()).await;
            kubeconfig.map(|text| ca_cert_hashes(&text))
        } else {
            permission = Permission::READ_ROOT_CA;
            let bundle = self.link.call(permission, |api| api.root_ca()).await;
            bundle.map(|text| Vec::from_iter(bundle_hash(&text)))
        };

        match hashes {
            Ok(hashes) => Ok(hashes),
            Err(ApiError::NotFound) => Ok(Vec::new()),
            Err(error) => Err(permission.explain(&error)),
        }
    }

    async fn create(&self, token: &Token, hashes: &[String]) -> Result<()> {
        let machine = token.machine.as_str();
        let record = Record::new(token.expires);
        let is_retry = self.records.lock().insert(machine.into(), record).is_some();

        let create = |api| Api::create_token(api, token);
        let result = match self.link.call(Permission::CREATE_SECRETS, create).await {
            // The earlier attempt succeeded after all.
            Err(ApiError::Conflict) if is_retry => Ok(()),
            result => result,
        };

        let mut records = self.records.lock();
        match &result {
            Ok(()) => {
                if let Some(record) = records.get_mut(machine) {
                    record.stage = Stage::Created(hashes.to_vec());
                }
            }
            // The first attempt was refused. If a token has this id, it is not davit's to delete.
            Err(error) if !is_retry && !error.is_unreachable() => {
                records.remove(machine);
            }
            Err(_) => {}
        }
        result
    }

    /// Drops old records, adds those for the tokens of an earlier process, and returns the machines
    /// whose tokens should be deleted.
    ///
    /// The records are never locked while the engine is called, because the engine may call
    /// [`Observer::observe`], which locks them too.
    fn tokens_to_delete(&self, engine: &Engine) -> Vec<MachineName> {
        let inherited: Vec<InheritedMachine> = engine.inspect(|fleet| fleet.inherited_machines());
        let now = self.clock.now();

        let mut records = self.records.lock();
        records.retain(|_, record| record.is_worth_keeping(now));
        for joiner in inherited {
            let expires = expiry(joiner.created, joiner.provision_time);
            if now < expires {
                records.entry(joiner.name).or_insert(Record::new(expires));
            }
        }
        let mut machines: Vec<MachineName> = records.keys().cloned().collect();
        drop(records);

        machines.retain(|machine| {
            let fate = engine.inspect(|fleet| fleet.progress_of_order(machine));
            let records = self.records.lock();
            let record = records.get(machine);
            record.is_some_and(|record| record.should_be_deleted(fate, now))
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
    ) -> Result<JoinCredentials, CloudError> {
        let expires = expiry(self.clock.now(), valid_for);
        let token = self.token_for(machine, distribution, expires);

        let ca_cert_hashes = match self.hashes_given_to(machine) {
            Some(hashes) => hashes,
            None => {
                let hashes = self.ca_hashes(distribution).await?;
                let created = self.create(&token, &hashes).await;
                created.map_err(|error| Permission::CREATE_SECRETS.explain(&error))?;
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
            for record in self.records.lock().values_mut() {
                record.has_seen_standby = true;
            }
        }
    }
}

#[async_trait]
impl Job for Arc<Tokens> {
    async fn run(&mut self, context: &Context) -> Result<()> {
        for machine in self.tokens_to_delete(&context.engine) {
            if !context.is_active() {
                break;
            }

            let id = self.id_for(&machine);
            let delete = |api| Api::delete_token(api, &id);
            ignore_if_gone(self.link.call(Permission::DELETE_SECRETS, delete).await)?;
            tracing::debug!(machine = &*machine, "deleted the machine's join token");

            if let Some(record) = self.records.lock().get_mut(&machine) {
                record.stage = Stage::Deleted;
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

/// Turns random bytes into lower-case letters and digits, which is what a bootstrap token consists of.
fn base36(random: &[u8], length: usize) -> String {
    let first_bytes = random.first_chunk().copied().unwrap_or_default();
    let mut number = u128::from_be_bytes(first_bytes);

    let mut text = String::new();
    for _ in 0..length {
        text.extend(char::from_digit((number % 36) as u32, 36));
        number /= 36;
    }
    text
}
