//! The states that are left out when the simulator is compared with a real node.

use std::sync::LazyLock;

use crate::workspace;

static TABLE: LazyLock<String> =
    LazyLock::new(|| fs_err::read_to_string(workspace::path("xtask/recordings/exceptions.txt")).unwrap());

/// `recording` is `RELEASE/NAME`.
pub fn cover(recording: &str, fact: &str, state: &str) -> bool {
    let timeline = recording.rsplit('/').next().unwrap_or(recording);
    let rows = TABLE.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    rows.map(|row| row.split(" | ").collect::<Vec<_>>()).any(|row| {
        let [timelines, facts, states] = row[..] else { panic!("{row:?} is not an exception") };
        let matches = |(cell, text): (&str, &str)| cell == "*" || cell.split("; ").any(|one| one == text);
        let is_meant = matches((timelines, timeline)) || matches((timelines, recording));
        is_meant && matches((facts, fact)) && matches((states, state))
    })
}
