//! Names and ids, each with a type of its own so that one cannot be passed for another.

use std::borrow::Borrow;
use std::fmt;
use std::ops::Deref;

use serde::{Deserialize, Serialize};

use super::Text;

macro_rules! ids {
    ($(#[$about:meta] $id:ident,)*) => {$(
        #[$about]
        #[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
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

        impl Deref for $id {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl AsRef<str> for $id {
            fn as_ref(&self) -> &str {
                self
            }
        }

        impl Borrow<str> for $id {
            fn borrow(&self) -> &str {
                self
            }
        }

        impl fmt::Display for $id {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(&self.0, f)
            }
        }

        impl fmt::Debug for $id {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(&self.0, f)
            }
        }
    )*};
}

ids! {
    /// A key under `clouds` in the config.
    CloudName,
    /// A node group's name in the config, which its machines are marked with.
    GroupName,
    /// The id under which the autoscaler knows one type and location of a group.
    MemberId,
    /// The cloud's id of a machine, in lower case.
    MachineId,
    /// A machine's host name.
    MachineName,
}
