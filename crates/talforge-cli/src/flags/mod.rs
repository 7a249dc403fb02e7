//! Flags that several commands share.
//!
//! Their structs have no doc comments: clap would show one in place of the command's own description.

mod consent;
mod network_boot;
mod nodes;
mod reach;
mod review;
mod store;
pub mod talosctl;

pub use self::consent::Consent;
pub use self::network_boot::NetworkBoot;
pub use self::nodes::Nodes;
pub use self::reach::{Disruption, Overrides, Patience, Reach, Settling, duration};
pub use self::review::Review;
pub use self::store::StoreArgs;
