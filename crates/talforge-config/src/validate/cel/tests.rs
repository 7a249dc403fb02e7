use super::*;
use crate::Version;

fn fault_on(minor: u32, environment: Environment, text: &str) -> Option<String> {
    fault(text, environment, Release::of(&Version::new(1, minor, 0)))
}

#[test]
fn expressions_are_judged_as_each_release_does() {
    let mut wrong = Vec::new();
    for line in include_str!("../tests/expressions.txt").lines().filter(|line| !line.starts_with('#')) {
        let (head, text) = line.split_once(": ").unwrap();
        let (verdict, environment) = head.split_once(' ').unwrap();
        let (environment, first) = match environment {
            "disk" => (Environment::Disk, 8),
            "volume" => (Environment::Volume, 11),
            "link" => (Environment::Link, 12),
            "trigger" => (Environment::OomTrigger, 12),
            "ranking" => (Environment::OomRanking, 12),
            _ => (Environment::Member, 14),
        };
        for minor in first..=14 {
            let is_valid = verdict.starts_with('+') == (minor >= verdict[1..].parse().unwrap_or(0));
            let found = fault_on(minor, environment, text);
            if found.is_none() != is_valid {
                wrong.push(format!("v1.{minor} {line}: {found:?}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn faults_say_what_to_change() {
    let texts = ["disk.size > 100", "disk.devPath == ''", "disk.transport == nvme", "disk.model", "disk.size > 1GB"];
    insta::assert_snapshot!(texts.map(|text| fault_on(14, Environment::Disk, text).unwrap()).join("\n"), @r"
    `>` does not take (uint, int); an unsigned number is written `100u`
    a disk has no field `devPath`; did you mean `dev_path`?
    there is no variable `nvme`; text needs quotes
    it gives string, not bool
    its syntax breaks at character 13
    ");
}

#[test]
fn large_expressions_end_in_a_verdict() {
    let judge = |text: String| fault_on(14, Environment::Disk, &text);
    assert_eq!(judge(vec!["disk.cdrom"; 5000].join(" || ")), None);
    assert_eq!(judge(format!("{}true{}", "(".repeat(200), ")".repeat(200))), None);
    assert_eq!(judge(format!("[1]{} == []", ".map(a, {a: a})".repeat(100))), None);
    for (open, close) in
        [("(", ")"), ("[", "]"), ("size(", ")"), ("1+", ""), ("", ".a"), ("", "[0]"), ("", ".f()"), ("1?1:", "")]
    {
        assert!(judge(format!("{}1{}", open.repeat(15_000), close.repeat(15_000))).is_some());
    }
    assert!(judge(" ".repeat(MAX_CHARACTERS) + "true").is_some());
}
