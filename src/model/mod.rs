//! The plain data types that every layer shares: groups, machines, offers, quantities and so on.
//! Nothing here depends on a particular cloud or wire format.

mod controls;
mod device;
mod drift;
mod error;
mod group;
mod ids;
mod image;
mod join;
mod kubelet;
mod limits;
mod machine;
pub mod names;
mod node;
mod offer;
mod peers;
mod quantity;
mod ranking;
mod replacement;
mod requirements;
mod tariff;
mod template;
mod user_data;

pub use controls::{Controls, Pause, Reservation};
pub use device::{Attribute, Devices};
pub use drift::{Attachment, Drift, LaunchConfig};
pub use error::{Class, CloudError};
pub use group::{Group, Holds, Options, Pair, Prices, ScheduledMinimum, Strategy};
pub use ids::{CloudName, GroupName, Key, MachineId, MachineName, MemberId};
pub use image::{ImageChoice, nearest};
pub use join::{Distribution, NodeIp, is_public};
pub use kubelet::Kubelet;
pub use limits::{Limits, Size, affordable};
pub use machine::{Billing, Claim, Dialect, Machine, Named, Phase};
pub use node::{Effect, Gpu, Inherited, KNOWN_STARTUP_TAINTS, NodeSpec, Taint, is_role_label};
pub use offer::{Arch, Image, Offer, Retirement, Shape};
pub use peers::Peers;
pub use quantity::{Amount, Quantity};
pub use ranking::{Contender, Ranking};
pub use replacement::{Policy, Reason, Share, Window};
pub use requirements::{
    Candidate, MAX_GROUP_MEMBERS, MAX_MEMBERS, Requirements, Selection, member_allowance,
};
pub use tariff::Tariff;
pub use template::{Breakdown, Observed, Template};
pub use user_data::{JoinCredentials, JoinNeeds, Rendered, Subject, UserData, UserDataSource};

/// A string that is cheap to clone, because indexes, plans and reports share names and ids.
pub type Text = std::sync::Arc<str>;
