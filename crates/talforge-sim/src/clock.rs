//! Simulated time. Durations are written as on a real machine, in seconds, and scaled here.

use std::time::Duration;

use tokio::time::Instant;

pub struct Clock {
    speed: f64,
    /// Every wait is over at once.
    pub rushing: bool,
    now: Instant,
    next_due: Option<Instant>,
}

/// Measures how long a condition has held without a break.
#[derive(Default)]
pub struct Hold(Option<Instant>);

impl Clock {
    pub fn new(speed: f64) -> Self {
        Self { speed, rushing: false, now: Instant::now(), next_due: None }
    }

    /// Starts a round, in which every wait that is not over asks to be woken again.
    pub fn tick(&mut self) {
        (self.now, self.next_due) = (Instant::now(), None);
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.next_due
    }

    pub fn scale(&self, seconds: u16) -> Duration {
        Duration::from_secs(seconds.into()).div_f64(self.speed)
    }

    pub fn passed(&mut self, moment: Instant) -> bool {
        if moment > self.now {
            self.next_due = Some(self.next_due.map_or(moment, |due| due.min(moment)));
        }
        moment <= self.now
    }

    /// True once, when `condition` has held for `seconds`.
    pub fn held(&mut self, hold: &mut Hold, condition: bool, seconds: u16) -> bool {
        let over = condition && (self.rushing || self.passed(*hold.0.get_or_insert(self.now + self.scale(seconds))));
        if over || !condition {
            hold.0 = None;
        }
        over
    }
}
