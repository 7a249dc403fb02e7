//! Pacing the looks of one wait, and deciding when it ends.

use std::time::Duration;

use tokio::time::Instant;

use super::{Driver, Error};
use crate::{CertificateFault, Outlook, Poll};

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
            Outlook::Waiting(awaited) => Self::Waiting(awaited.to_string()),
            Outlook::Hopeless(reason) => Self::Hopeless(reason),
        }
    }
}

pub(super) struct Wait<'a> {
    machine: &'a Driver,
    poll: Poll,
    /// Since when every look has failed the certificate check.
    distrusted_since: Option<Instant>,
}

impl<'a> Wait<'a> {
    pub fn new(machine: &'a Driver) -> Self {
        Self { machine, poll: Poll::new(machine.timeout, LONGEST_PAUSE), distrusted_since: None }
    }

    /// Takes the result of a look. Gives nothing, after a pause, if it is time for another.
    pub async fn after<T>(&mut self, look: Result<Progress<T>, Error>) -> Result<Option<T>, Error> {
        let Driver { address, timeout, grace, .. } = self.machine;
        let distrusted_since = self.distrusted_since.take();
        let reason = match look {
            Ok(Progress::Done(result)) => return Ok(Some(result)),
            Ok(Progress::Waiting(reason)) => reason,
            Ok(Progress::Hopeless(reason)) => return Err(Error::Stuck { address: address.clone(), reason }),
            Err(Error::Call(error @ crate::Error::Certificate { fault, .. })) if error.may_pass() => {
                let since = self.distrusted_since.insert(distrusted_since.unwrap_or_else(Instant::now));
                // A clock is set whenever a time server answers, but new addresses are named at once.
                if self.poll.is_over() || fault != CertificateFault::Clock && since.elapsed() >= *grace {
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

    #[tokio::test]
    async fn a_wrong_clock_is_waited_for_longest_and_a_strangers_certificate_not_at_all() {
        let credentials = Credentials::admin(&talforge_secrets::bundle::quick()).unwrap();
        let patient = Driver::new("cp".parse().unwrap(), credentials);
        let graceless = Driver { grace: Duration::ZERO, ..patient.clone() };
        let out_of_time = Driver { timeout: Duration::ZERO, ..patient.clone() };
        for (machine, fault, goes_on) in [
            (&graceless, CertificateFault::Clock, true),
            (&out_of_time, CertificateFault::Clock, false),
            (&patient, CertificateFault::NotNamed, true),
            (&graceless, CertificateFault::NotNamed, false),
            (&patient, CertificateFault::Other, false),
        ] {
            let error = crate::Error::Certificate { address: machine.address.clone(), fault, reason: String::new() };
            let mut wait = Wait::new(machine);
            match wait.after::<()>(Err(error.clone().into())).await {
                Ok(None) => assert!(goes_on, "{fault:?}"),
                ended => assert!(!goes_on && matches!(ended, Err(Error::Call(same)) if same == error), "{fault:?}"),
            }
        }
    }
}
