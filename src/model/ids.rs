//! Names and ids, each with a type of its own so that one cannot be passed for another.

use std::borrow::Borrow;

use derive_more::{AsRef, Debug, Deref, Display};
use serde::{Deserialize, Serialize};

use super::Text;

macro_rules! ids {
    ($(#[$about:meta] $id:ident,)*) => {$(
        #[$about]
        #[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        #[derive(AsRef, Debug, Deref, Display)]
        #[as_ref(str)]
        #[debug("{_0:?}")]
        #[deref(forward)]
        pub struct $id(Text);

        impl<T: Into<Text>> From<T> for $id {
            fn from(text: T) -> Self {
                Self(text.into())
            }
        }

        impl $id {
            pub fn text(&self) -> Text {
                self.0.clone()
            }
        }

        impl Borrow<str> for $id {
            fn borrow(&self) -> &str {
                self
            }
        }
    )*};
}

ids! {
    /// A key under `clouds` in the config.
    CloudName,
    /// A node group's name in the config, which is also in its machines' ownership labels.
    GroupName,
    /// The id under which the autoscaler knows one type and location of a group.
    MemberId,
    /// The cloud's id of a machine, in lower case.
    MachineId,
    /// A machine's host name.
    MachineName,
}

/// Identifies a machine or an order within this process. Later ones have higher keys.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(pub u64);
