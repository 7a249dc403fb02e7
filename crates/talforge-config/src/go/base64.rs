//! Go's standard base64, which skips line breaks and ignores spare bits.

use base64::Engine;
use base64::engine::general_purpose::{GeneralPurpose, GeneralPurposeConfig};

const ENGINE: GeneralPurpose =
    GeneralPurpose::new(&base64::alphabet::STANDARD, GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true));

/// Padding is required, and spaces are not skipped.
pub fn decode(text: &str) -> Option<Vec<u8>> {
    if text.contains(['\r', '\n']) {
        ENGINE.decode(text.replace(['\r', '\n'], "")).ok()
    } else {
        ENGINE.decode(text).ok()
    }
}

/// With padding, on one line.
pub fn encode(bytes: impl AsRef<[u8]>) -> String {
    ENGINE.encode(bytes)
}
