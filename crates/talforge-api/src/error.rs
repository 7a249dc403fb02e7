//! What can go wrong with a call, told apart by what it says about the machine.

use tonic::Code;

use crate::Address;

// The reasons of failed certificate checks that callers tell apart.
pub(crate) const WRONG_FINGERPRINT: &str = "its fingerprint is";
pub(crate) const CLOCK_ADVICE: &str = "check the clocks on both sides";
pub(crate) const NOT_NAMED: &str = "its certificate does not name this address";
pub(crate) const REFUSED_OURS: &str = "it refused our client certificate";

/// Preconditions that Talos reports like those of a machine that is still starting, but that no wait fulfils.
const NEVER_MET: [&str; 6] = [
    "is not supported in",
    "only be performed on a control plane",
    "on worker nodes",
    "is not installed",
    "system disk not found",
    "config is not set",
];

/// What etcd says during an election, or while a member starts or stops. Talos passes it on with the code `Unknown`.
const ETCD_IN_FLUX: [&str; 9] = [
    "etcdserver: no leader",
    "etcdserver: not leader",
    "etcdserver: leader changed",
    "etcdserver: request timed out",
    "etcdserver: unhealthy cluster",
    "etcdserver: re-configuration failed due to not enough started members",
    "etcdserver: too many requests",
    "etcdserver: server stopped",
    "etcdserver: rpc not supported for learner",
];

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Off, rebooting or cut off. Nothing follows about the machine's state.
    #[error("{address} does not answer: {reason}")]
    Silent {
        address: Address,
        reason: String,
        /// The request may have arrived, and may have been acted on.
        sent: bool,
    },
    /// The machine has no config. This is the only error after which an unauthenticated call is in order.
    #[error("{address} is in maintenance mode")]
    Maintenance { address: Address },
    /// A maintenance client reached a machine that asks for a client certificate. Nothing was sent.
    #[error("{address} is not in maintenance mode: it already has a config")]
    Configured { address: Address },
    /// One side does not trust the other.
    #[error("{address} failed the certificate check: {reason}")]
    Certificate { address: Address, reason: String },
    #[error("{address} refused {method}: {message}")]
    Refused { address: Address, method: &'static str, code: Code, message: String },
    #[error("{address} gave an answer that cannot be read: {reason}")]
    Malformed { address: Address, reason: String },
}

impl Error {
    pub fn is_silent(&self) -> bool {
        matches!(self, Self::Silent { .. })
    }

    /// The gRPC status of a refusal.
    pub fn code(&self) -> Option<Code> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }

    /// Whether this is how a machine can look on its way to health, so that the same call may work later.
    pub fn may_pass(&self) -> bool {
        match self {
            Self::Silent { .. } | Self::Maintenance { .. } | Self::Configured { .. } => true,
            // A machine that goes down cuts its answers short.
            Self::Malformed { .. } => true,
            // A machine issues its certificate anew once its clock is set, and when its addresses change.
            Self::Certificate { reason, .. } => {
                let passing = [NOT_NAMED, REFUSED_OURS, "x509: certificate is valid for"];
                self.is_about_clocks() || mentions(reason, &passing)
            }
            Self::Refused { code: Code::Unavailable | Code::DeadlineExceeded | Code::Cancelled, .. } => true,
            Self::Refused { code: Code::FailedPrecondition, message, .. } => !mentions(message, &NEVER_MET),
            Self::Refused { method, message, .. } => {
                let etcd_is_away = mentions(message, &["context deadline exceeded", "connection refused"]);
                mentions(message, &ETCD_IN_FLUX)
                    || method.starts_with("Etcd") && etcd_is_away
                    || message.contains("not allowed during unattended install")
            }
        }
    }

    /// Whether Talos refused a config only because it cannot take that change while it runs.
    pub fn needs_reboot(&self) -> bool {
        matches!(self, Self::Refused { message, .. } if message.contains("can't be applied in immediate mode"))
    }

    /// Whether a machine in maintenance mode showed another key than the one that was expected.
    pub fn is_wrong_fingerprint(&self) -> bool {
        matches!(self, Self::Certificate { reason, .. } if reason.starts_with(WRONG_FINGERPRINT))
    }

    /// Whether a certificate is not valid yet or any more.
    pub(crate) fn is_about_clocks(&self) -> bool {
        let signs = [CLOCK_ADVICE, "has expired or is not yet valid", "CertificateExpired"];
        matches!(self, Self::Certificate { reason, .. } if mentions(reason, &signs))
    }

    /// The failure of a question that comes before a change, which has therefore not been sent.
    pub(crate) fn before_sending(self) -> Self {
        match self {
            Self::Silent { address, reason, .. } => Self::Silent { address, reason, sent: false },
            other => other,
        }
    }
}

pub(crate) fn mentions(text: &str, phrases: &[&str]) -> bool {
    phrases.iter().any(|phrase| text.contains(phrase))
}

/// An address, a fingerprint or credentials that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidInput(pub(crate) String);

/// What a machine said, on one line, without the config that Talos quotes unredacted in some messages and without
/// anything that could steer a terminal.
pub(crate) fn printable(message: &str) -> String {
    const LONGEST: usize = 2000;
    let quotes = ["\ndiff:", "\nConfig diff:", "unknown keys found during decoding"];
    let cut = quotes.iter().filter_map(|quote| Some((message.find(quote)?, quote))).min();
    let kept = match cut {
        Some((at, quote)) if quote.starts_with('\n') => &message[..at],
        Some((at, quote)) => &message[..at + quote.len()],
        None => message,
    };
    let words: Vec<_> = kept.split(|c: char| c.is_whitespace() || c.is_control()).filter(|w| !w.is_empty()).collect();
    words.join(" ").chars().take(LONGEST).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refused(method: &'static str, code: Code, message: &str) -> Error {
        Error::Refused { address: "cp".parse().unwrap(), method, code, message: printable(message) }
    }

    #[test]
    fn a_refusal_is_tried_again_only_if_time_can_change_it() {
        use Code::*;
        for (method, code, message, may_pass) in [
            ("EtcdMemberList", Unknown, "etcdserver: no leader", true),
            ("EtcdLeaveCluster", Unknown, "failed to remove member 1: etcdserver: unhealthy cluster", true),
            ("EtcdRemoveMemberByID", Unknown, "etcdserver: leader changed", true),
            ("EtcdRemoveMemberByID", Unknown, "etcdserver: member not found", false),
            ("EtcdAlarmList", DeadlineExceeded, "context deadline exceeded", true),
            ("EtcdSnapshot", Unknown, "failed to create etcd client: context deadline exceeded", true),
            ("EtcdStatus", Unimplemented, "etcd status is only available on control plane nodes", false),
            ("Bootstrap", FailedPrecondition, "time is not in sync yet", true),
            ("Bootstrap", Unknown, "bootstrap is not allowed during unattended install (phase: installing)", true),
            ("Bootstrap", FailedPrecondition, "bootstrap can only be performed on a control plane node", false),
            ("Reboot", FailedPrecondition, "method is not supported in container mode", false),
            ("Upgrade", FailedPrecondition, "another installation/upgrade is already in progress", true),
            ("Upgrade", FailedPrecondition, "machine is not installed", false),
            ("Pull", Unknown, "failed to pull image: dial tcp 10.5.0.1:5000: connect: connection refused", false),
            ("Read", PermissionDenied, "not authorized", false),
        ] {
            assert_eq!(refused(method, code, message).may_pass(), may_pass, "{message}");
        }
    }

    #[test]
    fn a_certificate_may_pass_if_the_machine_will_issue_it_anew() {
        let failed = |reason: &str| Error::Certificate { address: "cp".parse().unwrap(), reason: reason.to_owned() };
        let verdicts = |error: Error| (error.may_pass(), error.is_about_clocks(), error.is_wrong_fingerprint());
        assert_eq!(verdicts(failed(&format!("it has expired; {CLOCK_ADVICE}"))), (true, true, false));
        assert_eq!(verdicts(failed("x509: certificate has expired or is not yet valid")), (true, true, false));
        assert_eq!(verdicts(failed(NOT_NAMED)), (true, false, false));
        assert_eq!(verdicts(failed("x509: certificate signed by unknown authority")), (false, false, false));
        assert_eq!(verdicts(failed(&format!("{WRONG_FINGERPRINT} a, not b"))), (false, false, true));
    }

    #[test]
    fn a_change_that_needs_a_reboot_is_told_from_an_invalid_one() {
        let apply = |message| refused("ApplyConfiguration", Code::InvalidArgument, message).needs_reboot();
        assert!(apply("this config change can't be applied in immediate mode\ndiff:\n-a\n+b"));
        assert!(!apply("error decoding document /v1alpha1/ (line 1): missing kind"));
    }

    #[test]
    fn quoted_config_and_control_characters_are_dropped() {
        assert_eq!(printable("not in immediate mode\ndiff:\n-token: old\n+token: new"), "not in immediate mode");
        assert_eq!(
            printable("failed: unknown keys found during decoding:\nmachine:\n  tokn: secret"),
            "failed: unknown keys found during decoding"
        );
        assert_eq!(printable("2 errors:\n\t* a\x1b[2J\n\t* b\n"), "2 errors: * a [2J * b");
    }
}
