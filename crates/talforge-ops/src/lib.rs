//! Whole operations on a project's machines: open, lock, plan, approve, execute.
//!
//! Each is a method of [`Ops`]. None prints or reads a terminal: what happens goes to a [`Sink`], and what needs a yes
//! goes to an [`Approver`]. So the order of the safety steps is the same for every front end.
//!
//! This crate is internal to talforge. Other programs use the `talforge` crate.

mod change;
mod consent;
mod doctor;
mod error;
mod event;
mod host;
mod import;
mod logs;
mod rotation;
mod serve;
mod session;
mod snapshot;
mod up;
mod vm;

use std::path::PathBuf;
use std::sync::Arc;

use talforge_boot::Store;
use talforge_config::{Diagnostic, Diagnostics, Lock};
use talforge_project::Project;

pub use self::change::{Ending, Operation, Outcome, Terms};
pub use self::consent::{Answer, Approver, Consent};
pub use self::error::{Error, Result, diagnostics_of};
pub use self::event::{Event, Sink};
pub use self::import::RunningNodes;
pub use self::logs::LogRequest;
pub use self::serve::{Listener, Prepared, Serving};
pub use self::session::Scope;
pub use self::snapshot::{SavedSnapshot, SnapshotDestination, SnapshotEncryption};
pub use self::vm::VirtualMachine;

/// A project's folder, and whoever works on it.
#[derive(Clone)]
pub struct Ops {
    /// Where `talforge.yaml` is.
    pub dir: PathBuf,
    /// Where images come from. It has no lock file: that of the project is used.
    pub store: talforge_boot::Options,
    /// Sees each plan, and says whether it may run.
    pub approver: Arc<dyn Approver>,
    /// Hears of everything else.
    pub sink: Sink,
}

impl Ops {
    /// Reads the project anew, and gives it to the sink before anything is said that could quote its secrets.
    pub fn load(&self, options: talforge_project::Options) -> std::result::Result<Arc<Project>, Diagnostics> {
        let project = Arc::new(Project::load(&self.dir, options)?);
        self.tell(Event::Loaded(&project));
        Ok(project)
    }

    /// A store with these options that reports to the sink.
    pub fn open_store(&self, options: talforge_boot::Options) -> Result<Store> {
        let sink = self.sink.clone();
        Ok(Store::open(options, Arc::new(move |event| sink(Event::Image(event))))?)
    }

    fn project(&self) -> Result<Arc<Project>> {
        Ok(self.load(talforge_project::Options::default())?)
    }

    /// Opened only when it is needed, so that a bad cache or CA file stops no command that fetches nothing.
    fn store(&self) -> Result<Store> {
        self.open_store(talforge_boot::Options { lock: Some(self.dir.join(Lock::FILE_NAME)), ..self.store.clone() })
    }

    fn tell(&self, event: Event) {
        (self.sink)(event);
    }

    fn note(&self, line: impl AsRef<str>) {
        self.tell(Event::Note(line.as_ref()));
    }

    fn report(&self, findings: &[Diagnostic]) {
        self.tell(Event::Findings(findings));
    }
}
