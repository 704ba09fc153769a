//! Code shared by the test crates that run outside programs.

mod control_plane;
mod pki;
mod process;
mod storage;
mod wait;

pub use control_plane::{ControlPlane, Options, POD_NETWORK_SOCKET};
pub use pki::{Authority, Identity};
pub use process::{Output, Process, free_port, run, run_with_input};
pub use storage::Storage;
pub use wait::{PATIENCE, eventually, eventually_within};
