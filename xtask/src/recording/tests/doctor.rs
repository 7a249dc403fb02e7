//! What `doctor` makes of the answers of real nodes that were broken on purpose, and `validate` of what broke them.

use std::time::{Duration, UNIX_EPOCH};

use serde_json::{Value, json};
use talforge_api::doctor::examine;
use talforge_config::{Config, Diagnostic, Redactor};
use talforge_project::{Options, Project};
use talforge_secrets::bundle;

use super::parse::parse;
use super::replay::Replay;
use crate::outages::{ALL, Outage};
use crate::recording::examination_path;
use crate::recording::timeline::{Answer, Moment};

/// As the end-to-end suite has it.
const PROJECT: &str = "\
name: e2e
endpoint: https://10.5.0.11:6443
talos: v1.13.9
contract: v1.13
kubernetes: v1.33.4
disk: /dev/vda
nodes:
  - {name: cp-1, role: controlplane, address: 10.5.0.11}
  - {name: worker-1, role: worker, address: 10.5.0.21}
";

fn node(outage: &Outage) -> &'static str {
    if outage.is_on_control_plane { "cp-1" } else { "worker-1" }
}

fn project(outage: &Outage) -> Project {
    let files = [
        ("talforge.yaml".to_owned(), PROJECT.to_owned()),
        ("secrets.yaml".to_owned(), bundle::to_yaml(&bundle::quick())),
        (format!("fragments/node/{}/{}.yaml", node(outage), outage.name), outage.fragment.to_owned()),
    ];
    Project::from_files(files.into_iter().map(|(path, text)| (path.into(), text.into())).collect(), Options::default())
        .unwrap()
}

/// The Unix time, and what the node answered then.
fn recorded(name: &str) -> (u64, Moment) {
    parse(&fs_err::read_to_string(examination_path(name)).unwrap()).unwrap().0.remove(0)
}

async fn findings((second, moment): &(u64, Moment), config: Option<&Config>) -> Vec<Diagnostic> {
    let found = examine(&Replay::start(moment).await.client, UNIX_EPOCH + Duration::from_secs(*second)).await.unwrap();
    found.into_iter().map(|finding| finding.diagnostic(config, &Redactor::default())).collect()
}

fn is_at(finding: &Diagnostic, outage: &Outage) -> bool {
    finding.location.as_ref().is_some_and(|at| at.source.name().contains(outage.name) && at.line() == Some(outage.line))
}

#[tokio::test]
async fn a_well_node_has_no_finding() {
    for name in ["well-control-plane", "well-worker"] {
        assert_eq!(findings(&recorded(name), None).await, [], "{name}");
    }
}

#[tokio::test]
async fn a_new_cluster_is_told_what_it_waits_for() {
    for (name, code) in [("not-bootstrapped", "etcd-not-joined"), ("no-cni", "no-cni")] {
        let found = findings(&recorded(name), None).await;
        assert_eq!(Vec::from_iter(found.iter().flat_map(|finding| finding.code).map(|code| code.name())), [code]);
    }
}

#[tokio::test]
async fn each_outage_is_named_with_its_line() {
    let mut told = String::new();
    for outage in ALL.iter().filter(|outage| !outage.silences()) {
        let project = project(outage);
        let config = project.render(&[project.node(node(outage)).unwrap()]).unwrap().items.remove(0).config;
        let found = findings(&recorded(outage.name), Some(&config)).await;
        let is_the_cause =
            |finding: &&Diagnostic| finding.is_error() && finding.code.is_some_and(|code| code.name() == outage.cause);
        let cause = found.iter().filter(is_the_cause).find(|finding| is_at(finding, outage));
        told += &format!("{}\n\n", cause.unwrap_or_else(|| panic!("{}: {found:#?}", outage.name)));
    }
    insta::assert_snapshot!(told);
}

#[test]
fn validate_warns_of_each_outage_that_a_config_shows() {
    for outage in ALL {
        let Some(lint) = outage.lint else { continue };
        let project = project(outage);
        let found = project.review(&project.nodes.iter().collect::<Vec<_>>()).findings;
        let finding = found.iter().find(|finding| finding.code.is_some_and(|code| code.name() == lint));
        let finding = finding.unwrap_or_else(|| panic!("{}: {found}", outage.name));
        assert!(!outage.silences() || is_at(finding, outage), "{}: {finding}", outage.name);
    }
}

/// No real node has shown these causes. The answers are a well worker's, with one of them written by hand.
#[tokio::test]
async fn made_up_answers_give_the_other_causes() {
    let mount = |available: u64| json!({"1": {"2": [{"1": "/dev/vda6", "2": 10_000_000_000_u64, "3": available, "4": "/var"}]}});
    let waiting = vec![
        json!({"1": "ext-tailscale", "2": "Waiting"}),
        json!({"3": {"1": {"1": "Waiting for extension service config", "2": "Waiting"}}}),
    ];
    let cases: [(&str, Vec<Value>); 3] =
        [("mounts", vec![mount(500_000_000)]), ("mounts", vec![mount(4096)]), ("services", waiting)];
    let mut told = String::new();
    for (question, parts) in cases {
        let (second, mut moment) = recorded("well-worker");
        moment.answers.insert(question, Answer::Parts(parts));
        for finding in findings(&(second, moment), None).await {
            told += &format!("{}[{}]: {}\n", finding.severity, finding.code.unwrap(), finding.message);
        }
    }
    insta::assert_snapshot!(told, @r"
    warning[disk-full]: /var has 500 MB free of 10 GB
    error[disk-full]: /var has 4.1 kB free of 10 GB
    error[extension-unconfigured]: ext-tailscale cannot start: it waits for the ExtensionServiceConfig `tailscale`
    ");
}
