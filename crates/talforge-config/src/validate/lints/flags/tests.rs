//! The wording of findings, and the lists against real programs. validate/tests/flags.txt has the other cases.

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::Arc;

use insta::assert_snapshot;

use super::gates::Gate;
use super::lists::{ADMISSION_PLUGINS, Names, Release};
use super::programs::{API_SERVER, CONTROLLER_MANAGER, KUBELET, Program, SCHEDULER};
use crate::validate::{Machine, lint};
use crate::{Config, Diagnostic, Mode, Source};

fn findings(source: &Arc<Source>, talos: &str) -> Vec<Diagnostic> {
    let config = Config::load(source, &talos.parse().unwrap()).unwrap();
    let is_ours = |finding: &Diagnostic| super::LINTS[0].rules.iter().any(|rule| rule.code == finding.code);
    lint(&config, Mode::Container, Machine::default()).into_iter().filter(is_ours).collect()
}

fn described(source: &Arc<Source>, talos: &str) -> String {
    let describe =
        |found: Diagnostic| format!("{:?}: {}\n  {}\n", found.severity, found.message, found.help.as_deref().unwrap());
    findings(source, talos).into_iter().map(describe).collect()
}

#[test]
fn findings_say_what_became_of_a_name() {
    let config = "
machine:
  type: controlplane
  kubelet:
    extraArgs: {--v: '2', cert-dir: a, max-pods: many}
    extraConfig: {logging: {formt: text}, featureGates: {NodeSwop: true}, imageGCHighThresholdPercent: 70}
cluster:
  apiServer:
    extraArgs:
      cloud-provider: external
      enable-admission-plugins: AlwaysPullImage
      feature-gates: UserNamespacesPodSecurityStandards=true,NativeHistograms=true,DynamicResourceAllocation=false
      token-auth-file: /var/tokens
  scheduler:
    image: scheduler:v1.35.99
    extraArgs: {feature-gates: ClusterTrustBundleProjection=true, tls-cert-file: /a, bind-adress: a}
  etcd:
    extraArgs: {listen-metrics-url: a}
";
    assert_snapshot!(described(&Source::new("config", config), "v1.12.6"), @r"
    Error: `machine.kubelet.extraArgs.--v` starts with a dash
      Talos adds the dashes; write `v`
    Error: `cluster.apiServer.extraArgs.cloud-provider` is no flag of kube-apiserver v1.35
      it was removed in v1.33; take it out
    Warning: `cluster.scheduler.extraArgs.bind-adress` is no flag of kube-scheduler v1.35 up to v1.35.12, the last that talforge knows
      did you mean `bind-address`?
    Error: `cluster.etcd.extraArgs.listen-metrics-url` is no flag of etcd v3.6
      did you mean `listen-metrics-urls`?
    Error: `machine.kubelet.extraArgs.cert-dir` is refused by Talos v1.12
      Talos keeps this flag to itself, and does not start or update the program; remove it
    Error: `machine.kubelet.extraArgs.max-pods` must be a whole number, with no unit
      the program exits on a value that it cannot read
    Error: `cluster.apiServer.extraArgs.token-auth-file` names a file that the pod of kube-apiserver does not mount
      mount the file with the component's `extraVolumes`, which only the legacy document has
    Warning: `cluster.scheduler.extraArgs.tls-cert-file` names a file that the pod of kube-scheduler does not mount
      mount the file with the component's `extraVolumes`, which only the legacy document has
    Error: `machine.kubelet.extraConfig.featureGates.NodeSwop` sets `NodeSwop`, which is no feature gate of kubelet v1.35
      did you mean `NodeSwap`?
    Error: `cluster.apiServer.extraArgs.feature-gates` sets `DynamicResourceAllocation`, which kube-apiserver v1.35 locks to true
      the program exits on this; take it out
    Error: `cluster.apiServer.extraArgs.feature-gates` sets `NativeHistograms`, which is no feature gate of kube-apiserver v1.35
      it was added in v1.36
    Error: `cluster.apiServer.extraArgs.feature-gates` sets `UserNamespacesPodSecurityStandards`, which is no feature gate of kube-apiserver v1.35
      it was removed in v1.35; take it out
    Error: `cluster.scheduler.extraArgs.feature-gates` leaves `ClusterTrustBundleProjection` on and `ClusterTrustBundle` off, but the first needs the second
      the program exits on this; set both alike
    Error: `machine.kubelet.extraConfig.logging.formt` is unknown to Talos v1.12, which has the fields of kubelet v1.35
      did you mean `format`?
    Error: `machine.kubelet.extraConfig.imageGCHighThresholdPercent` leaves the low threshold, 80 by default, at or above the high one, 85 by default
      the kubelet exits on this; set both fields
    Error: `cluster.apiServer.extraArgs.enable-admission-plugins` names `AlwaysPullImage`, which is no admission plugin of Kubernetes v1.35
      did you mean `AlwaysPullImages`?
    ");
}

#[test]
fn a_name_from_a_secret_is_not_printed() {
    let config = "{machine: {type: worker, kubelet: {extraArgs: {feature-gates: hunter2=true}}}}";
    assert!(described(&Source::new("config", config), "v1.13.9").contains("hunter2"));
    let secret = described(&Source::secret("config", config), "v1.13.9");
    assert!(secret.contains("no feature gate") && !secret.contains("hunter2"), "{secret}");
}

#[test]
fn an_authorization_file_of_one_s_own_works_on_no_release() {
    let config = "{machine: {type: controlplane}, cluster: {apiServer: {extraArgs: {authorization-config: a}}}}";
    let codes = ["v1.8.4", "v1.9.6"].map(|talos| findings(&Source::new("config", config), talos)[0].code.unwrap());
    assert_eq!(codes.map(|code| code.name()), ["flag-conflict", "denied-flag"]);
}

#[test]
fn etcd_has_gates_of_its_own() {
    let found = |gate: &str| {
        let config = "{machine: {type: controlplane}, cluster: {etcd: {extraArgs: {feature-gates: GATE=true}}}}";
        findings(&Source::new("config", config.replace("GATE", gate)), "v1.13.9").len()
    };
    assert_eq!((found("StopGRPCServiceOnDefrag"), found("WatchList")), (0, 1));
}

/// What a program prints before it exits. With these arguments none gets as far as serving or dialling.
fn run(program: &Program, arguments: &[&str]) -> String {
    let folder = tempfile::tempdir().unwrap();
    let done = Command::new(program.name()).args(arguments).current_dir(&folder).output().expect("the program");
    String::from_utf8([done.stdout, done.stderr].concat()).unwrap()
}

fn release_of(program: &Program) -> Release {
    run(program, &["--version"]).split_whitespace().find_map(|word| word.parse().ok()).unwrap()
}

fn names(list: Names) -> BTreeSet<&'static str> {
    list.all().map(|(name, _)| name).collect()
}

/// Without etcd's address the API server ends with all that is wrong with its flags.
const NO_ETCD: [&str; 3] = ["--cert-dir=.", "--bind-address=127.0.0.1", "--advertise-address=127.0.0.1"];
const NO_CLUSTER: [&str; 2] = ["--secure-port=0", "--kubeconfig=missing"];

#[test]
#[ignore = "needs Kubernetes's programs"]
fn real_programs_have_the_listed_flags_and_gates() {
    for (program, arguments) in
        [(&API_SERVER, &NO_ETCD[..]), (&CONTROLLER_MANAGER, &NO_CLUSTER), (&SCHEDULER, &NO_CLUSTER), (&KUBELET, &[])]
    {
        let (release, help) = (release_of(program), run(program, &["--help"]));
        let (flags, gates) = (program.flags.of(&release).unwrap(), program.gates.of(&release).unwrap());
        // The log has hidden flags too. A kubelet would start to run the machine, but its help hides none.
        let log = if arguments.is_empty() { String::new() } else { run(program, &[arguments, &["--v=1"]].concat()) };
        let logged = log.split("FLAG: --").skip(1).filter_map(|rest| rest.split('=').next());
        let described = help
            .lines()
            .filter(|line| line.trim_start().starts_with('-'))
            .filter_map(|line| line.get(6..)?.strip_prefix("--")?.split([' ', '[']).next());
        let (real, listed) = (BTreeSet::from_iter(logged.chain(described)), names(flags));
        assert_eq!(Vec::from_iter(real.symmetric_difference(&listed)), [&""; 0], "{}", program.name());

        // Such as `kube:WatchList=true|false (BETA - default=true)`. Stable gates are not shown.
        let shown = help.lines().filter_map(|line| line.trim().trim_start_matches("kube:").split_once("=true|false ("));
        let shown: Vec<_> = shown.filter(|(name, _)| !name.starts_with("All") || name.starts_with("Allow")).collect();
        assert!(shown.len() > 50, "{help}");
        for (name, stage) in shown {
            let is_on = gates.facts(name).map(|facts| Gate::new(facts).is_on);
            // Before v1.35, the controller manager turns this one on for itself.
            let is_overridden = name == "WatchListClient" && is_on.is_some();
            assert!(is_on == Some(stage.contains("default=true")) || is_overridden, "{name}");
        }
    }
}

#[test]
#[ignore = "needs kube-apiserver"]
fn real_kube_apiserver_takes_every_listed_gate_and_refuses_what_the_lints_do() {
    let release = release_of(&API_SERVER);
    let gates = API_SERVER.gates.of(&release).unwrap();
    let gates_at = |flips_locked: bool| {
        let gates = gates.all().map(|(name, facts)| (name, Gate::new(facts)));
        let settings = gates.map(|(name, gate)| format!("{name}={}", gate.is_on != (flips_locked && gate.is_locked)));
        settings.collect::<Vec<_>>().join(",")
    };
    let plugins = Vec::from_iter(names(ADMISSION_PLUGINS.of(&release).unwrap())).join(",");
    let (defaults, flipped) = (gates_at(false), gates_at(true));
    let locked = gates.all().filter(|(_, facts)| Gate::new(facts).is_locked).count();
    // The flags, the server's complaint, and how often it makes it.
    let cases: [(&[_], _, _); 11] = [
        (&[("feature-gates", defaults.as_str())], "feature gate:", 0),
        (&[("feature-gates", &flipped)], "feature is locked", locked),
        (&[("feature-gates", "EphemeralContainers=true")], "unrecognized feature gate", 1),
        (&[("feature-gates", "WatchList")], "missing bool value", 1),
        (&[("enable-admission-plugins", &plugins)], "is unknown", 0),
        (&[("enable-admission-plugins", "PodSecurityPolicy")], "is unknown", 1),
        (&[("disable-admission-plugins", "NodeRestriction")], "overlapped", 1),
        (&[("admission-control", "AlwaysAdmit")], "mutually exclusive", 1),
        (&[("authentication-config", "a"), ("oidc-client-id", "b")], "mutually exclusive", 1),
        (&[("oidc-client-id", "b")], "specified together", 1),
        (&[("event_ttl", "1d")], "invalid argument", 1),
    ];
    for (flags, complaint, count) in cases {
        let given: Vec<String> = flags.iter().map(|(name, value)| format!("--{name}={value}")).collect();
        let talos = ["--enable-admission-plugins=NodeRestriction"];
        let said =
            run(&API_SERVER, &[&NO_ETCD[..], &talos, &Vec::from_iter(given.iter().map(String::as_str))].concat());
        assert_eq!(said.matches(complaint).count(), count, "{flags:?}: {said}");
        assert!(count > 0 || said.contains("--etcd-servers must be specified"), "{said}");

        let arguments = serde_json::Map::from_iter(flags.iter().map(|&(name, value)| (name.into(), value.into())));
        let server = serde_json::json!({"image": format!("server:{release}"), "extraArgs": arguments});
        let config = serde_json::json!({"machine": {"type": "controlplane"}, "cluster": {"apiServer": server}});
        let found = findings(&Source::new("config", config.to_string()), "v1.13.9");
        assert_eq!(found.is_empty(), count == 0, "{flags:?}");
    }
}
