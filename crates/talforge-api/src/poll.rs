//! Pacing a loop that looks at something until it is there.

use std::fmt;
use std::time::Duration;

use tokio::time::{Instant, sleep};

/// The pauses of one wait: short ones first, since much is over at once, and then longer ones, up to a limit.
pub struct Poll {
    started: Instant,
    limit: Duration,
    pause: Duration,
    longest_pause: Duration,
}

impl Poll {
    /// A wait that begins now, ends after `limit`, and never leaves more than `longest_pause` between two looks.
    pub fn new(limit: Duration, longest_pause: Duration) -> Self {
        Self { started: Instant::now(), limit, pause: longest_pause / 16, longest_pause }
    }

    /// As [`Self::pause`], but it ends early with `news`. The pauses are then short again, since one change brings others.
    pub async fn pause_until(&mut self, news: impl Future<Output = ()>) -> bool {
        // A booting machine has news all the time, and is busy enough.
        let least = sleep(self.longest_pause / 8);
        tokio::select! {
            biased;
            has_time = self.pause() => return has_time,
            _ = async { tokio::join!(news, least) } => {}
        }
        self.hurry();
        true
    }

    /// Makes the pauses short again, for when the end may be near.
    pub fn hurry(&mut self) {
        self.pause = self.longest_pause / 16;
    }

    /// Whether the time is up.
    pub fn is_over(&self) -> bool {
        self.started.elapsed() >= self.limit
    }

    /// Pauses before the next look, or gives false if the time is up. The last pause ends at the limit, so that
    /// whatever arrives in time is seen.
    pub async fn pause(&mut self) -> bool {
        if self.is_over() {
            return false;
        }
        sleep(self.pause.min(self.limit.saturating_sub(self.started.elapsed()))).await;
        self.pause = (self.pause * 3 / 2).min(self.longest_pause);
        true
    }
}

/// What a wait is still for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Awaited {
    /// A few words that stay the same for as long as this part of the wait lasts, for a line of progress.
    pub doing: String,
    /// The detail, which may differ at each look. It is shown once the wait is long, or has failed. May be empty.
    pub why: String,
}

impl Awaited {
    /// With a detail.
    pub fn new(doing: impl Into<String>, why: impl fmt::Display) -> Self {
        Self { doing: doing.into(), why: why.to_string() }
    }

    /// Without one.
    pub fn plain(doing: impl Into<String>) -> Self {
        Self::new(doing, "")
    }
}

impl fmt::Display for Awaited {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.why.is_empty() { f.write_str(&self.doing) } else { write!(f, "{}: {}", self.doing, self.why) }
    }
}
