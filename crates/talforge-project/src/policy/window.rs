//! Times at which nodes may be disrupted.

use std::fmt;
use std::time::Duration;

use cronexpr::Crontab;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, Zoned};
use serde::Serialize;

/// No clock has been set back or forward by more in recent times.
const LARGEST_CLOCK_CHANGE: SignedDuration = SignedDuration::from_hours(3);

/// It opens by a cron schedule, and stays open for a while.
#[derive(Clone, Serialize)]
pub struct Window {
    start: String,
    #[serde(serialize_with = "super::as_text")]
    duration: Duration,
    timezone: String,
    #[serde(skip)]
    schedule: Crontab,
    #[serde(skip)]
    zone: TimeZone,
}

impl Window {
    pub(crate) fn new((start, schedule): (String, Crontab), duration: Duration, zone: TimeZone) -> Self {
        Self { start, duration, timezone: zone.iana_name().unwrap_or("UTC").to_owned(), schedule, zone }
    }

    /// The schedule runs on a clock that is never changed, for which UTC stands: see [`Self::next_start`].
    pub(crate) fn schedule(text: &str) -> Result<(String, Crontab), &'static str> {
        let expected = "expected cron's minute, hour, day, month and weekday, such as `0 2 * * SUN`";
        if text.split_whitespace().count() != 5 {
            return Err(expected);
        }
        let fields = text.to_uppercase().replace('?', "*");
        let schedule = cronexpr::parse_crontab(&format!("{fields} UTC")).map_err(|_| expected)?;
        schedule.find_next(Timestamp::UNIX_EPOCH).map_err(|_| "that day never comes")?;
        Ok((text.to_owned(), schedule))
    }

    /// It is open at its start, and closed at its end.
    pub fn is_open(&self, now: Timestamp) -> bool {
        let start = now.checked_sub(self.duration).ok().and_then(|earliest| self.next_start(earliest));
        start.is_some_and(|start| start.timestamp() <= now)
    }

    /// The first start after that time.
    ///
    /// Local times are found first and put into the zone afterwards. So a start at two o'clock comes at three in the
    /// night in which two is skipped, and only once in the night that has it twice.
    pub fn next_start(&self, after: Timestamp) -> Option<Zoned> {
        let local = self.zone.to_datetime(after).checked_sub(LARGEST_CLOCK_CHANGE).ok()?;
        let starts = self.schedule.iter_after(TimeZone::UTC.to_timestamp(local).ok()?).ok()?;
        starts
            .map_while(|start| self.zone.to_zoned(start.ok()?.datetime()).ok())
            .find(|start| start.timestamp() > after)
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} from `{}` in {}", super::duration_text(self.duration), self.start, self.timezone)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_open(start: &str, hours: u64, zone: &str, now: &str) -> bool {
        let (duration, zone) = (Duration::from_secs(hours * 3600), TimeZone::get(zone).unwrap());
        Window::new(Window::schedule(start).unwrap(), duration, zone).is_open(now.parse().unwrap())
    }

    #[test]
    fn a_window_follows_the_clock_of_its_zone() {
        for (now, expected) in [
            ("2027-01-03T00:59:59Z", false),
            ("2027-01-03T01:00:00Z", true),
            ("2027-01-03T04:59:59Z", true),
            ("2027-01-03T05:00:00Z", false),
            ("2027-01-04T01:00:00Z", false),
            ("2027-07-04T00:00:00Z", true),
            // Two o'clock is skipped.
            ("2027-03-28T00:59:00Z", false),
            ("2027-03-28T01:00:00Z", true),
            // It comes twice, and the window is four hours long all the same.
            ("2027-10-31T00:00:00Z", true),
            ("2027-10-31T04:00:00Z", false),
        ] {
            assert_eq!(is_open("0 2 * * sun", 4, "Europe/Paris", now), expected, "{now}");
        }
    }

    #[test]
    fn a_window_runs_past_midnight_and_either_kind_of_day_opens_it() {
        assert!(is_open("0 22 ? * 5", 56, "America/New_York", "2027-01-04T10:59:00Z"));
        assert!(!is_open("0 22 ? * 5", 56, "America/New_York", "2027-01-04T11:00:00Z"));
        for (day, expected) in [("03", true), ("15", true), ("16", false)] {
            assert_eq!(is_open("0 0 15 * 0", 1, "UTC", &format!("2027-01-{day}T00:30:00Z")), expected);
        }
        assert!(is_open("* * * * *", 1, "UTC", "2027-01-01T00:00:30Z"));
    }
}
