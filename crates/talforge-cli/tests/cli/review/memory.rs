//! The memory that a large encrypted manifest takes.

#![cfg(target_os = "linux")]

use super::{lab, write_encrypted};
use crate::support::{Output, Sandbox};

/// In MiB, as GNU time reports it.
fn peak(lab: &Sandbox, command: &str) -> usize {
    let mut time = lab.program("time");
    time.args(["--format=%M", "--output=../peak", env!("CARGO_BIN_EXE_talforge")]).args(command.split(' '));
    Output::of(&mut time).ok();
    lab.read("../peak").trim().parse::<usize>().unwrap() >> 10
}

#[test]
#[ignore = "needs GNU time"]
fn real_memory_for_five_megabytes_of_secrets_stays_within_its_bound() {
    let lab = lab("");
    // A debug build is larger by itself, so what counts is the growth. A release build starts at 16 MiB.
    let empty = peak(&lab, "validate");
    let write = |value: &str| {
        let object = |number: usize| {
            let head =
                format!("apiVersion: v1\nkind: Secret\nmetadata:\n  name: object-{number:06}\n  namespace: default");
            format!("---\n{head}\ndata:\n  key: {value}{number:027}\n").replace('\n', "\n        ")
        };
        let objects: String = (0..40_000).map(object).collect();
        let fragment = format!("cluster:\n  inlineManifests:\n    - name: a\n      contents: |\n        {objects}\n");
        write_encrypted(&lab, "fragments/controlplane/large.yaml", &fragment);
    };
    write("a");
    lab.commit();
    write("b");
    for command in ["validate", "render --out out", "explain -n cp-1", "diff HEAD"] {
        let growth = peak(&lab, command) - empty;
        assert!(growth < 100 - 16, "{command} takes {growth} MiB more");
    }
}
