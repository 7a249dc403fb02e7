//! Go's `encoding/pem`, which passes over everything that is not a well-formed block.

use super::base64;

/// What stands between a BEGIN line and its END line.
pub struct Block<'a> {
    /// Such as `CERTIFICATE`.
    pub label: &'a str,
    /// It starts with `Name: value` lines. Go's certificate pools skip such a block.
    pub has_headers: bool,
    /// The body, decoded.
    pub bytes: Vec<u8>,
}

/// The well-formed blocks, in order.
pub fn blocks(text: &str) -> Vec<Block<'_>> {
    let mut found = Vec::new();
    let mut open: Option<(&str, Vec<&str>)> = None;
    for line in text.split('\n').map(|line| line.trim_end_matches([' ', '\t', '\r'])) {
        let marker = |start: &str| line.strip_prefix(start).map(|rest| rest.strip_suffix("-----"));
        if let Some(label) = marker("-----BEGIN ") {
            open = label.map(|label| (label, Vec::new()));
        } else if let Some(end) = marker("-----END ") {
            if let Some((label, lines)) = open.take()
                && end == Some(label)
            {
                found.extend(block(label, &lines));
            }
        } else if let Some((_, lines)) = &mut open {
            lines.push(line);
        }
    }
    found
}

fn block<'a>(label: &'a str, lines: &[&str]) -> Option<Block<'a>> {
    let (headers, body) = lines.split_at(lines.iter().take_while(|line| line.contains(':')).count());
    let bytes = base64::decode(&body.concat().replace([' ', '\t'], ""))?;
    Some(Block { label, has_headers: !headers.is_empty(), bytes })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn broken_blocks_and_other_text_are_passed_over() {
        let text = "note\n-----BEGIN A-----\n!!\n-----END A-----\n-----BEGIN B-----\naGk=\n-----END C-----\n\
            -----BEGIN D----- \r\nProc-Type: 4\n\naG k=\r\n-----END D-----";
        let found: Vec<_> =
            blocks(text).into_iter().map(|block| (block.label, block.has_headers, block.bytes)).collect();
        assert_eq!(found, [("D", true, b"hi".to_vec())]);
    }
}
