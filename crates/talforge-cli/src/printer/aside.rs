//! A printer for one of several projects, which keeps its output so that it is not mixed with that of the others.

use std::sync::{Arc, Mutex, MutexGuard};

use talforge_project::Project;
use tracing::level_filters::LevelFilter;

use super::{Printer, lock};

pub(super) struct Aside {
    kept: Mutex<Kept>,
    /// The printer of the process, through which the log goes.
    parent: Arc<Printer>,
}

/// What would have gone to standard output and to standard error, with the project's secrets masked.
#[derive(Default, PartialEq)]
pub struct Kept {
    pub result: String,
    pub messages: String,
}

impl Aside {
    pub(super) fn kept(&self) -> MutexGuard<'_, Kept> {
        lock(&self.kept)
    }

    /// Only if there is a log: otherwise what is secret in one project would be masked in all.
    pub(super) fn teach_the_log(&self, project: &Arc<Project>) {
        if LevelFilter::current() != LevelFilter::OFF {
            self.parent.learn(project);
        }
    }
}

impl Printer {
    pub fn aside(self: &Arc<Self>) -> Self {
        let aside = Aside { kept: Mutex::default(), parent: self.clone() };
        Self { aside: Some(aside), ..Self::new(self.is_json, self.is_verbose) }
    }

    /// Hands over what a printer from [`Self::aside`] has kept.
    pub fn take_kept(&self) -> Kept {
        self.aside.as_ref().map(|aside| std::mem::take(&mut *aside.kept())).unwrap_or_default()
    }

    /// The project that was loaded last.
    pub fn project(&self) -> Option<Arc<Project>> {
        lock(&self.secrets).projects.last().cloned()
    }
}
