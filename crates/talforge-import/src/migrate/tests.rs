//! Migrations of whole projects on disk.

use std::fs;
use std::path::PathBuf;

use talforge_project::Options;
use talforge_secrets::{bundle, files};

use super::*;

const NODES: &str =
    "nodes:\n  - {name: cp, role: controlplane, groups: [rack]}\n  - name: w\n    role: worker\n    groups: [rack]\n";

struct Lab(tempfile::TempDir);

impl Lab {
    /// A control plane and a worker on Talos v1.14.1. Fragments are named from `fragments/`.
    fn new(contract: &str, settings: &str, fragments: &[(&str, &str)]) -> Self {
        let lab = Self(tempfile::tempdir().unwrap());
        let head = "format: 1\nname: lab\nendpoint: https://lab.example:6443\ntalos: v1.14.1\nkubernetes: v1.35.0\n";
        lab.write(
            "talforge.yaml",
            &format!("{head}contract: {contract} # pinned\ngroups: {{rack: {{}}}}\n{settings}\n{NODES}"),
        );
        lab.write("secrets.yaml", &bundle::to_yaml(&bundle::quick()));
        fragments.iter().for_each(|(name, text)| lab.write(&format!("fragments/{name}"), text));
        lab
    }

    fn with(fragments: &[(&str, &str)]) -> Self {
        Self::new("v1.13", "disk: /dev/sda", fragments)
    }

    fn dir(&self) -> PathBuf {
        self.0.path().join("project")
    }

    fn write(&self, path: &str, text: &str) {
        files::write_atomic(&self.dir().join(path), text).unwrap();
    }

    fn try_plan(&self, contract: &str, names: &[&str], links: bool) -> Result<Plan, Diagnostics> {
        let project = Project::load(self.dir(), Options::default())?;
        let nodes: Vec<_> =
            project.nodes.iter().filter(|node| names.is_empty() || names.contains(&&*node.name)).collect();
        plan(&project, &Request { contract: contract.parse().unwrap(), nodes: &nodes, links })
    }

    /// The notes, and each file that was written or removed, but for those that `skip` names.
    fn migrate(&self, contract: &str, names: &[&str], skip: &[&str]) -> String {
        let plan = self.try_plan(contract, names, false).unwrap_or_else(|errors| panic!("{errors}"));
        plan.write().unwrap();
        let shown =
            plan.changes.iter().filter(|change| !skip.iter().any(|part| change.path.to_string_lossy().contains(part)));
        let file = |change: &Change| {
            let text = fs::read_to_string(self.dir().join(&change.path)).unwrap_or_else(|_| "(removed)\n".into());
            format!("== {}\n{text}", change.path.display())
        };
        shown.map(file).collect::<String>() + &plan.notes.to_string()
    }

    fn to_newest(&self) -> String {
        self.migrate("v1.14", &[], &["00-before", "talforge.yaml"])
    }

    fn render(&self, name: &str) -> String {
        let project = Project::load(self.dir(), Options::default()).unwrap();
        let node = project.nodes.iter().find(|node| node.name == name).unwrap();
        project.render(&[node]).unwrap().items[0].config.to_yaml()
    }
}

#[test]
fn every_new_default_is_cancelled_with_a_comment() {
    insta::assert_snapshot!(Lab::new("v1.3", "disk: /dev/sda", &[]).migrate("v1.14", &[], &[]), @"");
}

#[test]
fn any_contract_moves_to_any_later_one() {
    let fragment =
        "machine: {network: {nameservers: [10.0.0.1]}, nodeLabels: {a: b}}\ncluster: {proxy: {disabled: true}}\n";
    for from in Contract::all().step_by(4) {
        for to in Contract::all().filter(|to| *to > from && (to.minor % 3 == 0 || to.minor > 11)) {
            let lab = Lab::new(&from.to_string(), "disk: /dev/sda", &[("all/a.yaml", fragment)]);
            assert!(!lab.migrate(&to.to_string(), &[], &[]).contains("stays in the legacy"), "{from} to {to}");
            assert!(lab.render("w").contains("hostname: w"));
        }
    }
}

#[test]
fn comments_follow_their_settings_and_control_plane_documents_go_apart() {
    let fragment = "\
# For every node.
machine:
  certSANs: [lab.example] # stays
  # The kubelet.
  kubelet:
    # renovate: datasource=docker
    image: ghcr.io/siderolabs/kubelet:v1.35.1
    disableManifestsDirectory: true # always so
    nodeIP:
      validSubnets: ['10.0.0.0/24']
  network:
    nameservers:
      - 10.0.0.1 # the router
  kernel:
    modules:
      # for storage
      - name: nbd
cluster:
  allowSchedulingOnControlPlanes: true # small cluster
  network:
    cni: {name: none} # Cilium
  proxy:
    disabled: true
";
    let lab = Lab::with(&[
        ("all/base.yaml", fragment),
        ("controlplane/api.yaml", "cluster: {apiServer: {certSANs: [api]}}\n"),
    ]);
    insta::assert_snapshot!(lab.to_newest(), @"");
}

#[test]
fn a_mixed_group_gets_a_template_and_a_worker_loses_what_did_nothing() {
    let manifest = "cluster:\n  scheduler: {extraArgs: {x: '{{ y }}'}}\n";
    let lab =
        Lab::with(&[("group/rack/a.yaml", manifest), ("worker/b.yaml", "cluster: {coreDNS: {disabled: true}}\n")]);
    insta::assert_snapshot!(lab.to_newest(), @"");
    assert!(lab.render("cp").contains("x: '{{ y }}'"));
}

#[test]
fn what_has_no_equivalent_keeps_its_section_for_the_nodes_that_share_it() {
    let mounts = "machine:\n  kubelet:\n    extraMounts: [{destination: /var/a, type: bind, source: /var/a}]\n    registerWithFQDN: true\n";
    let oidc = "cluster: {apiServer: {extraArgs: {oidc-client-id: lab}}}\n";
    let lab = Lab::with(&[("worker/mounts.yaml", mounts), ("controlplane/oidc.yaml", oidc)]);
    insta::assert_snapshot!(lab.to_newest(), @"");
    assert!(lab.render("cp").contains("kind: KubeletConfig"));
}

#[test]
fn json6902_becomes_merge_patches() {
    let operations = "\
# Old style.
- op: remove
  path: /cluster/apiServer/admissionControl
# Only these.
- {op: replace, path: /cluster/apiServer/certSANs, value: [api]}
- {op: add, path: /machine/features/hostDNS, value: {enabled: true}}
- {op: add, path: /machine/certSANs/-, value: talos}
";
    let lab = Lab::new("v1.11", "disk: /dev/sda", &[("controlplane/ops.yaml", operations)]);
    insta::assert_snapshot!(lab.to_newest(), @"");
}

#[test]
fn templates_keep_their_expressions_and_blocks() {
    let template = "\
{# Set per node. #}
{% set zone = vars.zone %}
machine:
  network:
    hostname: {{ node.name }}.{{ zone }}
    extraHostEntries:
    {% for other in nodes %}
      - ip: 10.0.0.{{ loop.index }}
        aliases: [{{ other.name }}]
    {% endfor %}
  nodeLabels:
  {% if node.role == 'worker' %}
    work: \"{{ zone }}\"
  {% else %}
    rest: 'yes'
  {% endif %}
";
    let lab = Lab::new("v1.11", "disk: /dev/sda\nvars: {zone: north}", &[("all/a.yaml.j2", template)]);
    insta::assert_snapshot!(lab.to_newest(), @"");
    assert!(lab.render("w").contains("hostname: w.north"));
}

#[test]
fn a_template_that_cannot_be_taken_apart_keeps_its_sections() {
    let lab = Lab::new(
        "v1.13",
        "disk: /dev/sda\nvars: {k: {clusterDNS: [10.96.0.9]}}",
        &[("all/a.yaml.j2", "machine: {{ {'kubelet': vars.k} }}\n")],
    );
    assert!(lab.to_newest().contains("`machine.kubelet` stays"));
    assert!(lab.render("w").contains("10.96.0.9"));
}

#[test]
fn some_nodes_move_first_behind_a_guarded_pair_and_the_rest_later() {
    let lab = Lab::with(&[("all/a.yaml", "# Labels.\nmachine:\n  nodeLabels: {a: b}\n")]);
    let before = lab.render("cp");
    insta::assert_snapshot!(lab.migrate("v1.14", &["w"], &[]), @"");
    assert_eq!(lab.render("cp"), before);
    let worker = lab.render("w");
    insta::assert_snapshot!(lab.migrate("v1.14", &[], &["talforge.yaml"]), @"");
    assert_eq!(lab.render("w"), worker);
    assert!(lab.try_plan("v1.14", &[], false).unwrap().changes.is_empty());
}

#[test]
fn a_shared_library_keeps_its_old_form_for_other_clusters() {
    let lab = Lab::new("v1.13", "disk: /dev/sda\nfragments: [../fleet, fragments]", &[("all/.keep", "")]);
    lab.write("../fleet/all/a.json", r#"{"machine": {"sysctls": {"vm.swappiness": "1"}}}"#);
    insta::assert_snapshot!(lab.to_newest(), @"");
}

#[test]
fn the_install_disk_is_repeated_and_never_wiped() {
    let fragments = [
        ("all/disk.yaml", "machine: {install: {diskSelector: {size: '>= 1TB', model: 'WD \"*'}}}\n"),
        ("final/image.yaml", "machine: {install: {image: example.com/installer:v1.14.1}}\n"),
    ];
    insta::assert_snapshot!(Lab::new("v1.13", "", &fragments).to_newest(), @"");
}

#[test]
fn kernel_arguments_keep_the_legacy_install_with_its_built_in_disk() {
    let lab =
        Lab::new("v1.11", "disk: /dev/vda", &[("all/a.yaml", "machine: {install: {extraKernelArgs: [quiet]}}\n")]);
    assert!(lab.to_newest().contains("`machine.install.extraKernelArgs` has no equivalent"));
    assert!(lab.render("w").contains("disk: /dev/vda"));
}

#[test]
fn automatic_hostnames_stay_as_they_were() {
    let unstable = [("worker/a.yaml", "machine: {features: {stableHostname: false}}\n")];
    let lab = Lab::new("v1.11", "disk: /dev/sda\nhostname: false", &unstable);
    lab.to_newest();
    assert!(lab.render("cp").contains("auto: stable") && !lab.render("w").contains("HostnameConfig"));
}

#[test]
fn a_second_etcd_key_stops_the_run_rather_than_copy_the_first() {
    let key = "cluster: {aescbcEncryptionSecret: AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=}\n";
    let errors = Lab::with(&[("controlplane/key.yaml", key)]).try_plan("v1.14", &[], false).err().unwrap();
    insta::assert_snapshot!(errors, @"");
}

#[test]
fn the_projects_own_new_form_is_left_alone_but_may_not_rename_a_node() {
    let own = |body: &str| format!("# talforge: when multidoc-kubernetes\napiVersion: v1alpha1\n{body}");
    let lab = Lab::with(&[("all/trim.yaml", &own("kind: FilesystemTrimConfig\ninterval: 24h\n"))]);
    insta::assert_snapshot!(lab.to_newest(), @"");
    assert!(lab.render("w").contains("interval: 24h"));
    let lab = Lab::with(&[("worker/name.yaml", &own("kind: HostnameConfig\nauto: 'off'\nhostname: other\n"))]);
    assert!(lab.try_plan("v1.14", &[], false).err().unwrap().to_string().contains("keeps the hostname the same"));
}

#[test]
fn interfaces_move_only_on_request() {
    let lab = Lab::with(&[("worker/a.yaml", "machine: {network: {interfaces: [{interface: eth0, dhcp: true}]}}\n")]);
    let diffs = |links| {
        lab.try_plan("v1.14", &[], links).unwrap().changes.iter().map(|change| &*change.diff).collect::<String>()
    };
    assert!(!diffs(false).contains("eth0") && diffs(true).contains("+kind: DHCPv4Config"));
}

#[test]
fn the_diff_shows_no_secret() {
    let fragment = "machine: {registries: {config: {a.example: {auth: {username: me, password: hunter2hunter2}}}}}\n";
    let plan = Lab::with(&[("all/a.yaml", fragment)]).try_plan("v1.14", &[], false).unwrap();
    let diff: String = plan.changes.iter().map(|change| &*change.diff).collect();
    assert!(diff.contains("+password: <redacted>") && !diff.contains("hunter2"), "{diff}");
}

#[test]
fn a_contract_must_be_known_later_and_within_the_release() {
    let lab = Lab::with(&[]);
    let error = |contract| lab.try_plan(contract, &[], false).err().unwrap().to_string();
    let mut errors = vec![error("v1.12"), error("v1.99")];
    lab.write(
        "talforge.yaml",
        &fs::read_to_string(lab.dir().join("talforge.yaml")).unwrap().replace("v1.14.1", "v1.13.9"),
    );
    errors.push(error("v1.14"));
    insta::assert_snapshot!(errors.join("\n"), @"");
}
