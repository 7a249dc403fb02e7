//! The kubelet, which follows its config with a delay.

use std::time::SystemTime;

use crate::clock::{Clock, Hold};
use crate::config::Workload;

const NOTICING: u16 = 2;
const STARTING: u16 = 5;

/// A resource's content, and its version, which counts its changes in this boot.
#[derive(Default)]
pub struct Versioned<T> {
    pub value: T,
    pub version: u64,
}

impl<T: PartialEq> Versioned<T> {
    pub fn set(&mut self, value: T) {
        if self.version == 0 || self.value != value {
            *self = Self { value, version: self.version + 1 };
        }
    }
}

impl Versioned<Option<Workload>> {
    pub fn image(&self) -> Option<&str> {
        self.value.as_ref().map(|workload| workload.image.as_str())
    }
}

/// It runs a little after a change of `wanted`, and is ready a little after that.
#[derive(Default)]
pub struct Process {
    pub wanted: Versioned<Option<Workload>>,
    /// The image and the config version that it was started with.
    pub running: Option<(String, u64)>,
    pub started: Option<SystemTime>,
    pub ready: bool,
    noticing: Hold,
    starting: Hold,
}

impl Process {
    /// Returns whether anything changed.
    pub fn follow(&mut self, clock: &mut Clock, may_run: bool) -> bool {
        let (image, version) = (if may_run { self.wanted.image() } else { None }, self.wanted.version);
        let stale = image.is_some() && self.running.as_ref().is_none_or(|(_, running)| *running != version);
        if clock.held(&mut self.noticing, stale, NOTICING) || (image.is_none() && self.running.is_some()) {
            self.running = image.map(|image| (image.to_owned(), version));
            self.started = image.map(|_| SystemTime::now());
            (self.ready, self.starting) = (false, Hold::default());
            return true;
        }
        let started = clock.held(&mut self.starting, self.running.is_some() && !self.ready, STARTING);
        self.ready |= started;
        started
    }
}
