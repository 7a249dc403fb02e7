//! Pacing the looks of one wait, and deciding when it ends.

use std::time::Duration;

use tokio::time::Instant;

use super::{Error, Machine};
use crate::{Outlook, Poll};

const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// What one look at the machine gives.
pub(super) enum Progress<T> {
    Done(T),
    Waiting(String),
    Hopeless(String),
}

impl From<Outlook> for Progress<()> {
    fn from(outlook: Outlook) -> Self {
        match outlook {
            Outlook::Reached => Self::Done(()),
            Outlook::Waiting(reason) => Self::Waiting(reason),
            Outlook::Hopeless(reason) => Self::Hopeless(reason),
        }
    }
}

pub(super) struct Wait<'a> {
    machine: &'a Machine,
    poll: Poll,
    /// Since when every look has failed the certificate check.
    distrusted_since: Option<Instant>,
}

impl<'a> Wait<'a> {
    pub fn new(machine: &'a Machine) -> Self {
        Self { machine, poll: Poll::new(machine.timeout, LONGEST_PAUSE), distrusted_since: None }
    }

    /// Takes the result of a look. Gives nothing, after a pause, if it is time for another.
    pub async fn after<T>(&mut self, look: Result<Progress<T>, Error>) -> Result<Option<T>, Error> {
        let Machine { address, timeout, grace, .. } = self.machine;
        let distrusted_since = self.distrusted_since.take();
        let reason = match look {
            Ok(Progress::Done(result)) => return Ok(Some(result)),
            Ok(Progress::Waiting(reason)) => reason,
            Ok(Progress::Hopeless(reason)) => return Err(Error::Stuck { address: address.clone(), reason }),
            Err(Error::Call(error @ crate::Error::Certificate { .. })) if error.may_pass() => {
                let since = self.distrusted_since.insert(distrusted_since.unwrap_or_else(Instant::now));
                // A clock is set whenever a time server answers, but new addresses are named at once.
                if self.poll.is_over() || !error.is_about_clocks() && since.elapsed() >= *grace {
                    return Err(error.into());
                }
                error.to_string()
            }
            Err(Error::Call(error)) if error.may_pass() => error.to_string(),
            Err(error) => return Err(error),
        };
        if !self.poll.pause().await {
            return Err(Error::Timeout { address: address.clone(), waited: *timeout, reason });
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Credentials;
    use crate::error::{CLOCK_ADVICE, NOT_NAMED};

    #[tokio::test]
    async fn a_wrong_clock_is_waited_for_longest_and_a_strangers_certificate_not_at_all() {
        let credentials = Credentials::admin(&talforge_secrets::bundle::quick()).unwrap();
        let patient = Machine::new("cp".parse().unwrap(), credentials);
        let graceless = Machine { grace: Duration::ZERO, ..patient.clone() };
        let out_of_time = Machine { timeout: Duration::ZERO, ..patient.clone() };
        for (machine, reason, goes_on) in [
            (&graceless, CLOCK_ADVICE, true),
            (&out_of_time, CLOCK_ADVICE, false),
            (&patient, NOT_NAMED, true),
            (&graceless, NOT_NAMED, false),
            (&patient, "it is not signed by this cluster's CA", false),
        ] {
            let error = crate::Error::Certificate { address: machine.address.clone(), reason: reason.to_owned() };
            let mut wait = Wait::new(machine);
            match wait.after::<()>(Err(error.clone().into())).await {
                Ok(None) => assert!(goes_on, "{reason}"),
                ended => assert!(!goes_on && matches!(ended, Err(Error::Call(same)) if same == error), "{reason}"),
            }
        }
    }
}
