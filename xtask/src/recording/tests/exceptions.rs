//! The states that are left out when the simulator is compared with a real node.

use std::sync::LazyLock;

use crate::workspace;

static TABLE: LazyLock<String> =
    LazyLock::new(|| fs_err::read_to_string(workspace::path("xtask/recordings/exceptions.txt")).unwrap());

pub fn cover(timeline: &str, fact: &str, state: &str) -> bool {
    let rows = TABLE.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    rows.map(|row| row.split(" | ").collect::<Vec<_>>()).any(|row| {
        let [timelines, facts, states] = row[..] else { panic!("{row:?} is not an exception") };
        let matches = |(cell, text): (&str, &str)| cell == "*" || cell.split("; ").any(|one| one == text);
        [(timelines, timeline), (facts, fact), (states, state)].into_iter().all(matches)
    })
}
