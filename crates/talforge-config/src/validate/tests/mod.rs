//! Runs the cases in the text files beside this one.

mod paths;

use std::process::Command;

use super::*;
use crate::{Contract, Patch, Source, Version, yaml};

struct Case {
    line: &'static str,
    code: &'static str,
    options: Vec<&'static str>,
    patches: Vec<String>,
}

/// With the authorizers that it needs.
const API_SERVER: &str = "KubeAPIServerConfig {} + KubeAuthorizerConfig {name: node, type: Node} + \
    KubeAuthorizerConfig {name: rbac, type: RBAC}";

fn cases(file: &'static str) -> impl Iterator<Item = Case> {
    file.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).map(|line| {
        let (head, body) = line.split_once(": ").unwrap();
        let mut options = head.split(' ');
        let body = body.replace("API_SERVER", API_SERVER);
        Case {
            line,
            code: options.next().unwrap(),
            options: options.collect(),
            patches: body.split(" + ").map(patch).collect(),
        }
    })
}

fn patch(short: &str) -> String {
    let quoted = |pem: &str| yaml::quote(pem).to_string();
    let words = [
        ("GONE", "{$patch: delete}".to_owned()),
        ("SCHEMATIC", "0".repeat(64)),
        ("STATIC", "addresses: [{address: 10.0.0.2/24}], routes: [{gateway: 10.0.0.1}]".to_owned()),
        ("KEY32", "A".repeat(43) + "="),
        (
            "POD_SECURITY",
            "apiVersion: pod-security.admission.config.k8s.io/v1, kind: PodSecurityConfiguration".to_owned(),
        ),
        ("PINNED", format!("'ab@sha256:{}'", "0".repeat(64))),
        ("256KIB", "a".repeat(if short.contains("256KIB") { 256 << 10 } else { 0 })),
        ("CERTIFICATE", quoted(include_str!("certificate.pem"))),
        ("HOLLOW_PEM", quoted("-----BEGIN CERTIFICATE-----\nYQ==\n-----END CERTIFICATE-----\n")),
        ("SEC1_KEY", quoted(include_str!("sec1.pem"))),
        ("PKCS8_KEY", quoted(include_str!("pkcs8.pem"))),
    ];
    let text = words.iter().fold(short.to_owned(), |text, (word, meaning)| text.replace(word, meaning));
    if text.starts_with('{') {
        return text;
    }
    match text.split_once(' ') {
        Some(("DEVICES", devices)) => format!("{{machine: {{network: {{interfaces: {devices}}}}}}}"),
        Some(("MANIFEST", text)) => format!("{{cluster: {{inlineManifests: [{{name: a, contents: {text}}}]}}}}"),
        Some((kind, fields)) => format!("{{apiVersion: v1alpha1, kind: {kind}, {}", &fields[1..]),
        None => text,
    }
}

impl Case {
    fn has(&self, option: &str) -> bool {
        self.options.contains(&option)
    }

    /// The items of an option such as `with=a,b`.
    fn list(&self, key: &str) -> Option<impl Iterator<Item = &'static str>> {
        self.options.iter().find_map(|option| option.strip_prefix(key)).map(|items| items.split_terminator(','))
    }

    fn platform(&self) -> Option<Platform> {
        self.options.iter().find_map(|option| option.parse().ok())
    }

    fn mode(&self) -> Mode {
        let named = self.options.iter().find_map(|option| option.parse().ok());
        named.unwrap_or_else(|| self.platform().unwrap_or_default().facts().mode)
    }

    fn fires_on(&self, release: &Version) -> bool {
        let (first, last) = self.options.iter().find_map(|option| option.split_once("..")).unwrap_or_default();
        self.code != "-" && (first.parse().unwrap_or(0)..=last.parse().unwrap_or(99)).contains(&release.minor)
    }

    /// None if the release does not know the patch's kinds or fields.
    fn config(&self, release: &Version) -> Option<Config> {
        let identity =
            if self.has("worker") { "worker, ca: {crt: YQ==}" } else { "controlplane, ca: {crt: YQ==, key: YQ==}" };
        let base = format!(
            "version: v1alpha1\nmachine: {{type: {identity}, install: {{disk: /dev/sda}}}}\n\
             cluster: {{controlPlane: {{endpoint: 'https://a:6443'}}}}"
        );
        let mut config = Config::load(&Source::new("base", base), release).unwrap();
        let kubernetes = crate::compatibility::of(release)?.default_kubernetes.to_string();
        for text in &self.patches {
            let text = text.replace("SUPPORTED", &kubernetes);
            config.apply(&Patch::parse(&Source::new("patch", text), release).ok()?).ok()?;
        }
        Some(config)
    }
}

fn assert_cases(file: &'static str, codes: BTreeSet<Code>, judge: impl Fn(&Case, &Config) -> Vec<Diagnostic>) {
    let mut uncovered: BTreeSet<&str> = codes.into_iter().map(Code::name).collect();
    let mut wrong = Vec::new();
    for case in cases(file) {
        let releases = Contract::all().map(|contract| Version::new(1, contract.minor, 0));
        let configs: Vec<Config> = releases.filter_map(|release| case.config(&release)).collect();
        if configs.is_empty() {
            wrong.push(format!("no release takes {}", case.line));
        }
        for config in configs {
            let found = judge(&case, &config);
            let fires = case.fires_on(config.release());
            let is_wanted = |finding: &Diagnostic| finding.code.map(Code::name) == Some(case.code);
            let is_stray = |finding: &Diagnostic| !is_wanted(finding) && (finding.is_error() || !fires);
            let is_wrongly_graded = |finding: &Diagnostic| {
                is_wanted(finding) && case.has(if finding.is_error() { "warns" } else { "broken" })
            };
            if found.iter().any(is_wrongly_graded) || fires != found.iter().any(is_wanted) || found.iter().any(is_stray)
            {
                wrong.push(format!("{}: {}\n{}", config.release(), case.line, crate::Diagnostics(found)));
            } else if fires {
                uncovered.remove(case.code);
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    assert!(uncovered.is_empty(), "no case gives {uncovered:?}");
}

#[test]
fn every_rule_fires_on_the_releases_that_have_it() {
    assert_cases(include_str!("rules.txt"), rule_codes(), |case, config| validate(config, case.mode()));
}

#[test]
fn every_lint_fires_and_holds_its_fire() {
    assert_cases(
        concat!(
            include_str!("lints.txt"),
            include_str!("flags.txt"),
            include_str!("kubernetes.txt"),
            include_str!("network.txt")
        ),
        lint_codes(),
        |case, config| {
            let mut kernel_args = if case.has("built-in") { vec!["a".to_owned()] } else { Vec::new() };
            kernel_args.extend(case.list("args=").into_iter().flatten().map(str::to_owned));
            let requested =
                |name| Requested { name: format!("siderolabs/{name}"), location: crate::Location::generated() };
            let extensions: Option<Vec<Requested>> = case.list("with=").map(|names| names.map(requested).collect());
            let entry = Location::generated();
            let address = case.options.iter().find_map(|option| Some((option.parse().ok()?, &entry)));
            let machine = Machine {
                platform: case.platform(),
                secureboot: case.has("secureboot"),
                kernel_args: &kernel_args,
                extensions: extensions.as_deref(),
                address,
            };
            lint(config, case.mode(), machine)
        },
    );
}

#[test]
fn a_lint_never_shares_its_code_with_a_rule() {
    assert_eq!(rule_codes().intersection(&lint_codes()).next(), None);
}

#[test]
#[ignore = "needs talosctl"]
fn real_talosctl_gives_the_same_verdicts() {
    let talosctl = |arguments: &[&str]| Command::new("talosctl").args(arguments).output().expect("talosctl");
    let version = String::from_utf8(talosctl(&["version", "--client", "--short"]).stdout).unwrap();
    let release: Version = version.split_whitespace().find_map(|word| word.parse().ok()).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut compared = 0;
    for case in cases(include_str!("rules.txt")) {
        let Some(config) = case.config(&release) else { continue };
        std::fs::write(&file, config.to_yaml()).unwrap();
        let theirs = talosctl(&["validate", "--mode", case.mode().name(), "--config", file.path().to_str().unwrap()]);
        let accepted = !validate(&config, case.mode()).iter().any(Diagnostic::is_error);
        assert_eq!(accepted, theirs.status.success(), "{}\n{}", case.line, String::from_utf8_lossy(&theirs.stderr));
        compared += 1;
    }
    assert!(compared > 150, "only {compared} cases were compared");
}

#[test]
fn a_shared_document_that_has_passed_in_one_config_is_judged_again_where_the_rest_matters() {
    let release: Version = "v1.13.9".parse().unwrap();
    let text = "machine: {type: worker}\n---\napiVersion: v1alpha1\nkind: HostnameConfig\nhostname: one";
    let first = Config::load(&Source::new("config", text), &release).unwrap();
    let has_conflict = |config: &Config| {
        validate(config, Mode::Cloud).iter().any(|finding| finding.code.is_some_and(Code::is_conflict))
    };
    assert!(!has_conflict(&first));

    let mut second = first.clone();
    second
        .apply(&Patch::parse(&Source::new("patch", "machine: {network: {hostname: two}}"), &release).unwrap())
        .unwrap();
    assert!(second.documents()[1].is(&first.documents()[1]));
    assert!(has_conflict(&second) && has_conflict(&second));
}
