//! What can go wrong with a call, told apart by what it says about the machine.

use tonic::Code;

use crate::Address;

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
    use super::printable;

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
