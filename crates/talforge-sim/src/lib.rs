//! Simulated Talos machines that speak the real protocol. Internal to talforge: use the `talforge` crate.
//!
//! The machines start in maintenance mode and know only what a real one would: the configs that they are sent.
//! All their state is one `World`, which calls change and which then settles. Listeners, a timer and the
//! kubelets are the only tasks, so an idle machine costs a socket.
//!
//! The simulator is a check on the client and the rollout. So it has its own reader of configs (`config`), its own
//! table of releases (`release`) and its own matching of disks and images: with shared ones, a mistake would be on both
//! sides of a test, and the test would pass. `xtask/recordings` holds the simulator to real nodes.

mod clock;
mod config;
mod drive;
mod error;
mod etcd;
mod fault;
mod image;
mod journal;
mod kubernetes;
mod listener;
mod node;
mod options;
mod rehearsal;
mod release;
mod seeds;
mod simulator;
mod state;
mod talos;
mod tls;
mod world;

pub use error::Error;
pub use fault::Fault;
pub use journal::{Call, Note};
#[cfg(feature = "real-kubernetes")]
pub use kubernetes::RealKubernetes;
pub use options::{Kubernetes, Machine, Options};
pub use rehearsal::{Rehearsal, Start};
pub use seeds::run_seeds;
pub use simulator::{NodeHandle, Simulator};
pub use state::{EtcdState, NodeState};
