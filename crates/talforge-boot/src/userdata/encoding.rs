//! Fits a config into a provider's limit.

use std::io::Write;

use ::base64::Engine as _;
use talforge_config::platform::{Compression, Limit};

use super::{UserData, problem};
use crate::Error;

const SHARES_SHOWN: usize = 5;

/// The standard alphabet, padded, on one line.
pub fn base64(bytes: &[u8]) -> String {
    ::base64::engine::general_purpose::STANDARD.encode(bytes)
}

impl UserData {
    /// The config as the provider keeps it. It stays readable unless only compression makes it fit.
    pub(super) fn payload(&self) -> Result<Vec<u8>, Error> {
        let (plain, facts) = (self.config.as_bytes(), self.platform.facts().user_data);
        let Err(too_large) = self.check_limit(plain.len(), "the config") else { return Ok(plain.to_vec()) };
        let packed = match facts.compression {
            Compression::Gzip => gzip(plain)?,
            Compression::GzipInBase64(needs) if self.talos.as_ref().is_some_and(|talos| talos.has(needs)) => {
                base64(&gzip(plain)?).into()
            }
            _ => return Err(too_large),
        };
        self.check_limit(packed.len(), &format!("the config has {} bytes, and compressed it", plain.len()))?;
        Ok(packed)
    }

    pub(super) fn check_limit(&self, size: usize, subject: &str) -> Result<(), Error> {
        let (size, limit, counted) = match self.platform.facts().user_data.limit {
            None => return Ok(()),
            Some(Limit::BeforeBase64(limit)) => (size, limit, ""),
            Some(Limit::AfterBase64(limit)) => (size.div_ceil(3) * 4, limit, " in base64"),
        };
        if size <= limit {
            return Ok(());
        }
        let platform = self.platform;
        let mut message =
            format!("{subject} takes {size} bytes{counted}, over {platform}'s limit of {limit} for user data");
        if !self.shares.is_empty() {
            message += "\nthe largest parts of the config are:";
            for share in self.shares.iter().take(SHARES_SHOWN) {
                message += &format!("\n{:>9} bytes  {}", share.bytes, share.source);
            }
        }
        Err(problem(message).help("move large manifests and files out of the config, and fetch them by URL").into())
    }
}

/// The header has no time or name, so the same config gives the same bytes.
fn gzip(bytes: &[u8]) -> std::io::Result<Vec<u8>> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    encoder.write_all(bytes)?;
    encoder.finish()
}
