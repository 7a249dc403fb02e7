//! The last guard before a recording is written: no value of the secrets bundle may show in it.

use anyhow::{Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use talforge_config::Secrets;

use super::message;
use super::timeline::{Answer, Timeline};

/// A shorter piece, such as a token's public id, could match by chance.
const SHORTEST: usize = 12;

pub fn check(timeline: &Timeline, secrets: &Secrets) -> Result<()> {
    let mut shown = timeline.to_string().into_bytes();
    // The text may spell bytes as hex, or as the fields of a message that they happen to form.
    let answers = timeline.0.iter().flat_map(|(_, moment)| moment.answers.values());
    let parts = answers.flat_map(|answer| if let Answer::Parts(parts) = answer { parts.as_slice() } else { &[] });
    for part in parts.collect::<std::collections::HashSet<_>>() {
        shown.extend(message::write(part)?);
    }
    let shown = hex::encode(shown);
    for part in secrets.parts() {
        let leaks =
            pieces(part.text).iter().flat_map(|piece| encodings(piece)).any(|form| shown.contains(&hex::encode(form)));
        ensure!(!leaks, "the recording holds `{}` of the secrets bundle", part.path);
    }
    Ok(())
}

/// The lines of a PEM or the halves of a token, and the bytes that they stand for.
fn pieces(value: &str) -> Vec<Vec<u8>> {
    let texts = value.split(['\n', '.']).filter(|text| !text.starts_with("-----"));
    let both = texts.flat_map(|text| [text.into(), STANDARD.decode(text).unwrap_or_default()]);
    both.filter(|piece: &Vec<u8>| piece.len() >= SHORTEST).collect()
}

fn encodings(piece: &[u8]) -> Vec<Vec<u8>> {
    let mut forms = vec![piece.to_vec(), hex::encode(piece).into(), hex::encode_upper(piece).into()];
    // Inside a longer value, base64's groups of three bytes may start at any of the piece's first three.
    for start in 0..3 {
        let groups = piece[start..].as_chunks::<3>().0.as_flattened();
        forms.extend([STANDARD_NO_PAD.encode(groups).into(), URL_SAFE_NO_PAD.encode(groups).into()]);
    }
    forms
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::recording::timeline::{Mode, Moment};

    fn with(part: Value) -> Timeline {
        let answers = [("hostname", Answer::Parts(vec![json!({"1": part})]))].into();
        Timeline(vec![(0, Moment { mode: Mode::Configured, answers })])
    }

    #[test]
    fn a_secret_is_found_in_any_encoding() {
        let secrets = talforge_secrets::bundle::quick();
        check(&with("cp-1".into()), &secrets).unwrap();

        let token = secrets.trustd_token.split_once('.').unwrap().1;
        let key = STANDARD.decode(&secrets.secretbox_secret).unwrap();
        for (path, part) in [
            ("trustdinfo.token", json!(format!("bad token {token}"))),
            ("trustdinfo.token", json!(STANDARD.encode(format!("a: {token}")))),
            ("trustdinfo.token", json!(STANDARD.encode(format!("ab: {token}")))),
            ("secrets.secretboxencryptionsecret", json!({"hex": hex::encode(&key)})),
            ("secrets.secretboxencryptionsecret", json!(hex::encode_upper(&key))),
            ("certs.os.key", json!(secrets.os.key)),
            ("certs.os.key", json!(STANDARD.encode(&secrets.os.key))),
        ] {
            let error = check(&with(part), &secrets).unwrap_err();
            assert_eq!(error.to_string(), format!("the recording holds `{path}` of the secrets bundle"));
        }
    }
}
