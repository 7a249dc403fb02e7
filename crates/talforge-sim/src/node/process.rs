//! A kubelet or a static pod, which follows its config with a delay.

use crate::clock::{Clock, Hold};
use crate::config::Workload;

const NOTICING: u16 = 2;
const STARTING: u16 = 5;

#[derive(Default)]
pub struct Process {
    wanted: Option<Workload>,
    /// Counts the changes of its config in this boot, as the version of a resource does.
    pub version: u64,
    /// The image and the config version that it was started with.
    pub running: Option<(String, u64)>,
    pub ready: bool,
    noticing: Hold,
    starting: Hold,
}

impl Process {
    pub fn want(&mut self, workload: Option<Workload>) {
        if self.wanted != workload {
            self.wanted = workload;
            self.version += 1;
        }
    }

    pub fn wanted_image(&self) -> Option<&str> {
        self.wanted.as_ref().map(|workload| workload.image.as_str())
    }

    /// Returns whether anything changed.
    pub fn follow(&mut self, clock: &mut Clock, may_run: bool, may_be_ready: bool) -> bool {
        let wanted = self.wanted.as_ref().filter(|_| may_run);
        let stale = wanted.is_some() && self.running.as_ref().is_none_or(|(_, version)| *version != self.version);
        if clock.held(&mut self.noticing, stale, NOTICING) || (wanted.is_none() && self.running.is_some()) {
            self.running = wanted.map(|workload| (workload.image.clone(), self.version));
            (self.ready, self.starting) = (false, Hold::default());
            return true;
        }
        let can_be_ready = self.running.is_some() && may_be_ready;
        let ready =
            clock.held(&mut self.starting, can_be_ready && !self.ready, STARTING) || (can_be_ready && self.ready);
        std::mem::replace(&mut self.ready, ready) != ready
    }
}
