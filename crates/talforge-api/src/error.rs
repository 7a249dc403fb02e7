//! What can go wrong with a call, told apart by what it says about the machine.

use tonic::Code;

use crate::Address;

/// Preconditions that Talos reports like those of a machine that is still starting, but that no wait fulfils.
// Talos and etcd tell these cases apart only in words, so their words are all there is to go by.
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

/// What a call gives.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a call failed. What it says of the machine decides what is safe to do next.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its fields are")]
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
    Certificate { address: Address, fault: CertificateFault, reason: String },
    #[error("{address} refused {method}: {message}")]
    Refused { address: Address, method: &'static str, code: Code, message: String },
    #[error("{address} gave an answer that cannot be read: {reason}")]
    Malformed { address: Address, reason: String },
    /// A file on this side failed in the middle of a call.
    #[error("cannot {doing}: {reason}")]
    Local { doing: &'static str, reason: String },
}

/// What is wrong with a certificate, as far as that decides whether to wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CertificateFault {
    /// One of them is not valid yet or any more. A machine issues its certificate anew once its clock is set.
    Clock,
    /// It lacks the address that was dialled. A machine issues it anew when its addresses change.
    NotNamed,
    /// The machine refused ours, as it does while its clock is before that certificate's start.
    RefusedOurs,
    /// A machine in maintenance mode showed another key than the one that was expected.
    WrongFingerprint,
    /// Waiting does not cure it: another cluster's CA, for one.
    Other,
}

impl CertificateFault {
    /// A control plane that forwards a call tells of its own failed check only in words.
    pub(crate) fn in_words_of_go(message: &str) -> Self {
        if message.contains("has expired or is not yet valid") {
            Self::Clock
        } else if message.contains("x509: certificate is valid for") {
            Self::NotNamed
        } else {
            Self::Other
        }
    }
}

impl Error {
    /// Whether nothing answered. The request may still have arrived.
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

    /// Whether the caller's roles are too weak. That says nothing about the machine.
    pub fn is_denied(&self) -> bool {
        self.code() == Some(Code::PermissionDenied)
    }

    /// Whether a file or folder that was asked for does not exist.
    pub fn is_missing_file(&self) -> bool {
        matches!(self, Self::Refused { message, .. } if message.contains("no such file or directory"))
    }

    /// Whether this is how a machine can look on its way to health, so that the same call may work later.
    pub fn may_pass(&self) -> bool {
        match self {
            Self::Silent { .. } | Self::Maintenance { .. } | Self::Configured { .. } => true,
            // A machine that goes down cuts its answers short.
            Self::Malformed { .. } => true,
            Self::Certificate { fault, .. } => {
                matches!(fault, CertificateFault::Clock | CertificateFault::NotNamed | CertificateFault::RefusedOurs)
            }
            Self::Local { .. } => false,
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

    pub(crate) fn local(doing: &'static str, error: &std::io::Error) -> Self {
        Self::Local { doing, reason: error.to_string() }
    }

    /// The failure of a question that comes before a change, which has therefore not been sent.
    pub(crate) fn before_sending(self) -> Self {
        match self {
            Self::Silent { address, reason, .. } => Self::Silent { address, reason, sent: false },
            other => other,
        }
    }
}

/// An error's message, and then those of its causes, joined by colons.
pub fn with_causes(error: &dyn std::error::Error) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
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
        let may_pass = |words_of_go: &str| {
            let fault = CertificateFault::in_words_of_go(words_of_go);
            Error::Certificate { address: "cp".parse().unwrap(), fault, reason: String::new() }.may_pass()
        };
        assert!(may_pass("x509: certificate has expired or is not yet valid"));
        assert!(may_pass("x509: certificate is valid for 10.0.0.1, not 10.0.0.2"));
        assert!(!may_pass("x509: certificate signed by unknown authority"));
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
