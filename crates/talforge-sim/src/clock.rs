//! Simulated time. Durations are written as on a real machine, in seconds, and scaled here.
//!
//! Nothing here sleeps. Each round of settling asks again whether a wait is over, and the clock remembers the earliest
//! one that is not, so that one timer serves the whole world.

use std::time::Duration;

use tokio::time::Instant;

/// A client races against Talos's long timeouts, and does not get faster with the machines.
const TOP_SPEED_OF_TIMEOUTS: f64 = 30.0;

pub struct Clock {
    speed: f64,
    /// Set while machines are provisioned: every [`Self::held`] is over at once. The other waits take their time.
    pub rushing: bool,
    /// Time passes only by [`Self::step_towards`].
    pub stopped: bool,
    now: Instant,
    next_due: Option<Instant>,
}

/// Measures how long a condition has held without a break.
#[derive(Default)]
pub struct Hold(Option<Instant>);

impl Clock {
    pub fn new(speed: f64) -> Self {
        Self { speed, rushing: false, stopped: false, now: Instant::now(), next_due: None }
    }

    /// The time as a caller sees it. Waits are measured against the time of the last [`Self::tick`].
    pub fn now(&self) -> Instant {
        if self.stopped { self.now } else { Instant::now() }
    }

    /// Reads the time. It then stands until the world has settled, or what repeats would never let it.
    pub fn tick(&mut self) {
        self.now = self.now();
    }

    /// Starts a round, in which every wait that is not over asks to be woken again.
    pub fn begin_round(&mut self) {
        self.next_due = None;
    }

    /// When the next wait will be over by itself.
    pub fn next_due(&self) -> Option<Instant> {
        if self.stopped { None } else { self.next_due }
    }

    /// Moves a stopped clock to the end of the next wait, or to `end` if that comes first.
    pub fn step_towards(&mut self, end: Instant) {
        self.now = self.next_due.map_or(end, |due| due.min(end));
    }

    /// How long something lasts here that takes a real machine this long.
    pub fn scale(&self, seconds: u16) -> Duration {
        self.scale_duration(Duration::from_secs(seconds.into()))
    }

    pub fn scale_duration(&self, duration: Duration) -> Duration {
        duration.div_f64(self.speed)
    }

    /// The end of a time that a client has named, and so is measured as the client does.
    pub fn after(&self, duration: Duration) -> Instant {
        self.now() + if self.stopped { self.scale_duration(duration) } else { duration }
    }

    /// If the moment is still to come, the world is settled again when it has.
    pub fn passed(&mut self, moment: Instant) -> bool {
        if moment > self.now {
            self.next_due = Some(self.next_due.map_or(moment, |due| due.min(moment)));
        }
        moment <= self.now
    }

    /// True once, when `condition` has held for `seconds`.
    pub fn held(&mut self, hold: &mut Hold, condition: bool, seconds: u16) -> bool {
        if self.rushing {
            hold.0 = None;
            return condition;
        }
        self.measure(hold, condition, self.scale(seconds))
    }

    /// As [`Self::held`], for a wait in a loop that may never end, and so cannot be rushed.
    pub fn recurs(&mut self, hold: &mut Hold, condition: bool, seconds: u16) -> bool {
        self.measure(hold, condition, self.scale(seconds))
    }

    /// As [`Self::held`], for a timeout after which Talos gives up.
    pub fn expired(&mut self, hold: &mut Hold, condition: bool, seconds: u16) -> bool {
        let speed = if self.stopped { self.speed } else { self.speed.min(TOP_SPEED_OF_TIMEOUTS) };
        self.measure(hold, condition, Duration::from_secs(seconds.into()).div_f64(speed))
    }

    // A hold that is over starts anew, so that the next step of a sequence can use it again.
    fn measure(&mut self, hold: &mut Hold, condition: bool, duration: Duration) -> bool {
        let over = condition && self.passed(*hold.0.get_or_insert(self.now + duration));
        if over || !condition {
            hold.0 = None;
        }
        over
    }
}
