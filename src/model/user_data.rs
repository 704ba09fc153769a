//! The interface to a group's user data, which a machine runs at its first boot. The `userdata`
//! module implements it.

use std::sync::Arc;

use derive_more::{Debug, Deref};
use secrecy::SecretString;

use super::{Class, CloudError, Distribution, Group, Inherited, NodeIp, Offer, Text};

/// Produces a group's user data. An error says why that is impossible, and never holds a secret.
pub trait UserDataSource: Send + Sync {
    fn bytes(&self, subject: &Subject<'_>) -> Result<Arc<[u8]>, String>;

    /// The user data as text for a reader, with secrets hidden. It needs no credentials.
    fn masked(&self, subject: &Subject<'_>) -> Result<String, String>;

    /// The fingerprint that a machine created now would be labelled with.
    fn fingerprint(&self, group: &Group, offer: &Offer) -> Option<Text>;

    /// User data as large as any machine of the group will get, for checking limits on load.
    fn sample(&self, group: &Group) -> Arc<[u8]>;

    /// Whether the user data depends on the machine and its offer.
    fn is_rendered(&self) -> bool;

    /// The cluster's distribution, if each machine needs its own [`JoinCredentials`].
    fn needs_credentials(&self) -> Option<Distribution> {
        None
    }

    /// The labels, taints and kubelet settings that a Node gets from the user data itself.
    fn inherited(&self) -> Inherited {
        Inherited::default()
    }

    /// The addresses that the Node is told to advertise. Empty if the user data does not choose
    /// any, or if the user wrote it.
    fn node_ip(&self) -> &[NodeIp] {
        &[]
    }

    /// `None` unless the user data comes from a `join` section.
    fn join_needs(&self) -> Option<JoinNeeds> {
        None
    }
}

/// What a machine needs from its image and its network in order to join the cluster.
pub struct JoinNeeds {
    pub distribution: Distribution,
    /// As `host:port`.
    pub endpoint: String,
    /// The release that the machine downloads from the internet, if any.
    pub release: Option<String>,
    /// The user's commands may install or start anything.
    pub has_pre_commands: bool,
    /// The user data sets its own default route.
    pub has_route: bool,
    pub has_controller_manager: bool,
}

/// A group's source of user data. The default is that of a pool, whose machines get theirs from the
/// cloud.
#[derive(Clone, Debug, Deref)]
#[debug("UserData(..)")]
#[deref(forward)]
pub struct UserData(pub Arc<dyn UserDataSource>);

struct NoUserData;

/// User data for one machine. It holds secrets, so its `Debug` shows nothing.
#[derive(Clone, Debug, Default)]
#[debug("Rendered(..)")]
pub struct Rendered {
    pub bytes: Arc<[u8]>,
    /// The same for all machines of a member until the config changes. A valid label value.
    pub fingerprint: Text,
}

/// The machine that user data is made for.
pub struct Subject<'a> {
    pub name: &'a str,
    pub group: &'a Group,
    pub offer: &'a Offer,
    /// Required by `render` where the group [needs them](UserData::needs_credentials).
    pub credentials: Option<&'a JoinCredentials>,
}

/// A bootstrap token for one machine, and the CA hashes with which that machine verifies the cluster.
#[derive(Clone, Debug)]
pub struct JoinCredentials {
    pub token: SecretString,
    /// Each as `sha256:<hex>`, hashed as the distribution does it. Configured hashes override these.
    pub ca_cert_hashes: Vec<String>,
}

impl UserData {
    pub fn render(&self, subject: &Subject<'_>) -> Result<Rendered, CloudError> {
        let fingerprint = self.fingerprint(subject.group, subject.offer);
        let bytes = self
            .bytes(subject)
            .map_err(|cause| invalid(subject, cause))?;
        Ok(Rendered {
            bytes,
            fingerprint: fingerprint.unwrap_or_default(),
        })
    }

    pub fn preview(&self, subject: &Subject<'_>) -> Result<String, CloudError> {
        self.masked(subject)
            .map_err(|cause| invalid(subject, cause))
    }
}

impl UserDataSource for NoUserData {
    fn bytes(&self, _: &Subject<'_>) -> Result<Arc<[u8]>, String> {
        Ok(Arc::default())
    }

    fn masked(&self, _: &Subject<'_>) -> Result<String, String> {
        Ok(String::new())
    }

    fn fingerprint(&self, _: &Group, _: &Offer) -> Option<Text> {
        None
    }

    fn sample(&self, _: &Group) -> Arc<[u8]> {
        Arc::default()
    }

    fn is_rendered(&self) -> bool {
        false
    }
}

impl Default for UserData {
    fn default() -> Self {
        Self(Arc::new(NoUserData))
    }
}

fn invalid(subject: &Subject<'_>, cause: String) -> CloudError {
    let group = &subject.group.name;
    CloudError::new(
        Class::Invalid,
        format!("user data of group {group}: {cause}"),
    )
}
