//! [`Target`]'s steps, for programs that are not async.

use crate::{Error, ErrorKind, MachineConfig, Target};
use talforge_config::Code;

/// A [`Target`] whose steps block. Each runs on a thread of its own, so it also works inside an async runtime.
#[derive(Clone, Debug)]
pub struct BlockingTarget(pub(crate) Target);

impl BlockingTarget {
    /// See [`Target::apply`].
    pub fn apply(&self, config: &MachineConfig) -> Result<Vec<String>, Error> {
        block_on(self.0.apply(config))
    }

    /// See [`Target::bootstrap`].
    pub fn bootstrap(&self, others: &[&str]) -> Result<bool, Error> {
        block_on(self.0.bootstrap(others))
    }

    /// See [`Target::wait_ready`].
    pub fn wait_ready(&self) -> Result<(), Error> {
        block_on(self.0.wait_ready())
    }

    /// See [`Target::wait_registered`].
    pub fn wait_registered(&self) -> Result<(), Error> {
        block_on(self.0.wait_registered())
    }

    /// See [`Target::kubeconfig`].
    pub fn kubeconfig(&self) -> Result<String, Error> {
        block_on(self.0.kubeconfig())
    }
}

fn block_on<T: Send>(step: impl Future<Output = Result<T, Error>> + Send) -> Result<T, Error> {
    let no_runtime = |error| {
        Error::new(Code::RUNTIME, format!("cannot start the async runtime: {error}")).with_kind(ErrorKind::System)
    };
    let run = || tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(no_runtime)?.block_on(step);
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, run).map_err(no_runtime)?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
