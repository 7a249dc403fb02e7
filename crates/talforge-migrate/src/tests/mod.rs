//! Migrations of whole projects on disk.

mod branches;

use std::fs;
use std::path::PathBuf;

use talforge_project::Options;
use talforge_secrets::bundle;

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
        talforge_fs::write_atomic(&self.dir().join(path), text).unwrap();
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
        let file = |change: &FileChange| {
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
    insta::assert_snapshot!(Lab::new("v1.3", "disk: /dev/sda", &[]).migrate("v1.14", &[], &[]), @r#"
    == fragments/all/00-before-v1.14.yaml
    # Cancels defaults that came with the move to contract v1.14. Remove a part to take its default.

    machine:
      features:
        # New clusters have XFS project quotas.
        diskQuotaSupport: false
    ---
    apiVersion: v1alpha1
    kind: FilesystemTrimConfig
    # New clusters trim their file systems every week.
    $patch: delete
    ---
    apiVersion: v1alpha1
    kind: KubePrismConfig
    # New clusters reach the API server through KubePrism.
    $patch: delete
    ---
    apiVersion: v1alpha1
    kind: ResolverConfig
    hostDNS:
      # New clusters run a caching DNS resolver on the host.
      enabled: false
      # In new clusters CoreDNS asks the host's resolver.
      forwardKubeDNSToHost: false
    ---
    apiVersion: v1alpha1
    kind: SecurityProfileConfig
    # New clusters isolate workloads from the host.
    $patch: delete
    ---
    apiVersion: v1alpha1
    kind: VolumeConfig
    name: EPHEMERAL
    mount:
      # New clusters mount /var with nosuid and nodev.
      secure: false
    == fragments/controlplane/00-before-v1.14.yaml.j2
    # Cancels defaults that came with the move to contract v1.14. Remove a part to take its default.

    apiVersion: v1alpha1
    kind: KubeAPIServerConfig
    # New clusters do not list the endpoint's host here.
    certExtraSANs: ["{{ cluster.host }}"]
    # New clusters probe the API server's health. That needs anonymous requests, so change both together.
    startupProbes: false
    ---
    apiVersion: v1alpha1
    kind: KubeAuthenticationConfig
    configuration:
      anonymous:
        # In new clusters anyone may ask the API server for its health.
        enabled: false
    ---
    apiVersion: v1alpha1
    kind: KubeNodeConfig
    labels:
      # New clusters keep control planes out of external load balancers.
      node.kubernetes.io/exclude-from-external-load-balancers: {$patch: delete}
    == talforge.yaml
    format: 1
    name: lab
    endpoint: https://lab.example:6443
    talos: v1.14.1
    kubernetes: v1.35.0
    contract: v1.14 # pinned
    groups: {rack: {}}
    disk: /dev/sda
    nodes:
      - {name: cp, role: controlplane, groups: [rack]}
      - name: w
        role: worker
        groups: [rack]
    from its next upgrade, a node that boots with GRUB takes its kernel arguments from the image alone (node cp and 1 more)
      help: put them in the schematic, or set `machine.install.grubUseUKICmdline: false` to keep the legacy install section
    "#);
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
    insta::assert_snapshot!(lab.to_newest(), @r"
    == fragments/all/base.yaml
    # For every node.
    machine:
      certSANs: [lab.example] # stays
    ---
    apiVersion: v1alpha1
    kind: ResolverConfig
    nameservers:
      - address: 10.0.0.1 # the router
    ---
    # for storage
    apiVersion: v1alpha1
    kind: KernelModuleConfig
    name: nbd
    ---
    apiVersion: v1alpha1
    kind: KubeNodeConfig
    nodeIP:
      # disableManifestsDirectory: always so
      validSubnets: ['10.0.0.0/24']
    ---
    # The kubelet.
    apiVersion: v1alpha1
    kind: KubeletConfig
    # renovate: datasource=docker
    image: ghcr.io/siderolabs/kubelet:v1.35.1
    == fragments/controlplane/00-base.yaml
    # For every node.
    apiVersion: v1alpha1
    kind: KubeFlannelCNIConfig
    # cni: Cilium
    $patch: delete
    ---
    apiVersion: v1alpha1
    kind: KubeNodeConfig
    taints:
      node-role.kubernetes.io/control-plane: # small cluster
        $patch: delete
    ---
    apiVersion: v1alpha1
    kind: KubeProxyConfig
    enabled: false
    == fragments/controlplane/api.yaml
    apiVersion: v1alpha1
    kind: KubeAPIServerConfig
    certExtraSANs: [api]
    ");
}

#[test]
fn a_mixed_group_gets_a_template_and_a_worker_loses_what_did_nothing() {
    let manifest = "cluster:\n  scheduler: {extraArgs: {x: '{{ y }}'}}\n";
    let lab =
        Lab::with(&[("group/rack/a.yaml", manifest), ("worker/b.yaml", "cluster: {coreDNS: {disabled: true}}\n")]);
    insta::assert_snapshot!(lab.to_newest(), @r#"
    == fragments/group/rack/a.controlplane.yaml.j2
    {% if node.role == "controlplane" %}
    {% raw %}
    apiVersion: v1alpha1
    kind: KubeSchedulerConfig
    extraArgs: {x: '{{ y }}'}
    {% endraw %}
    {% endif %}
    == fragments/group/rack/a.yaml
    (removed)
    == fragments/worker/b.yaml
    (removed)
    fragments/worker/b.yaml:1: `cluster.coreDNS` is left out: it does nothing on a worker, and its document is refused there
    "#);
    assert!(lab.render("cp").contains("x: '{{ y }}'"));
}

#[test]
fn what_has_no_equivalent_keeps_its_section_for_the_nodes_that_share_it() {
    let mounts = "machine:\n  kubelet:\n    extraMounts: [{destination: /var/a, type: bind, source: /var/a}]\n    registerWithFQDN: true\n";
    let oidc = "cluster: {apiServer: {extraArgs: {oidc-client-id: lab}}}\n";
    let lab = Lab::with(&[("worker/mounts.yaml", mounts), ("controlplane/oidc.yaml", oidc)]);
    insta::assert_snapshot!(lab.to_newest(), @r#"
    == fragments/controlplane/00-legacy-api-server.yaml.j2
    # Keeps the api-server settings in the legacy document, which holds more than their document can.

    cluster:
      apiServer:
        image: "registry.k8s.io/kube-apiserver:{{ node.kubernetes }}"
    ---
    apiVersion: v1alpha1
    kind: KubeAPIServerConfig
    # It cannot stand beside the legacy form.
    $patch: delete
    ---
    apiVersion: v1alpha1
    kind: KubeAuthenticationConfig
    # It cannot stand beside the legacy form.
    $patch: delete
    == fragments/worker/00-legacy-kubelet.yaml.j2
    # Keeps the kubelet settings in the legacy document, which holds more than their document can.

    machine:
      kubelet:
        defaultRuntimeSeccompProfileEnabled: true
        disableManifestsDirectory: true
        image: "ghcr.io/siderolabs/kubelet:{{ node.kubernetes }}"
    ---
    apiVersion: v1alpha1
    kind: KubeletConfig
    # It cannot stand beside the legacy form.
    $patch: delete
    == fragments/worker/mounts.yaml
    machine:
      kubelet:
        extraMounts: [{destination: /var/a, type: bind, source: /var/a}]
    ---
    apiVersion: v1alpha1
    kind: KubeNodeConfig
    registerWithFQDN: true
    fragments/controlplane/oidc.yaml:1: `cluster.apiServer` stays in the legacy document: its document would be refused (KubeAPIServerConfig: `extraArgs.oidc-client-id` is not allowed; a KubeAuthenticationConfig document takes its place) (node cp)
      help: Talos supports that, and the node behaves as before
    fragments/worker/mounts.yaml:3: `machine.kubelet` stays in the legacy document: `machine.kubelet.extraMounts` has no equivalent in the new layout (node w)
      help: Talos supports that, and the node behaves as before
    "#);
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
    insta::assert_snapshot!(lab.to_newest(), @r"
    == fragments/controlplane/ops.yaml
    # Old style.
    machine:
      certSANs:
        - talos
    ---
    apiVersion: v1alpha1
    kind: KubeAdmissionControlConfig
    name: PodSecurity
    $patch: delete
    ---
    apiVersion: v1alpha1
    kind: ResolverConfig
    hostDNS: {enabled: true, forwardKubeDNSToHost: {$patch: delete}}
    ---
    apiVersion: v1alpha1
    kind: KubeAPIServerConfig
    # Only these.
    certExtraSANs: [api]
    from its next upgrade, a node that boots with GRUB takes its kernel arguments from the image alone (node cp and 1 more)
      help: put them in the schematic, or set `machine.install.grubUseUKICmdline: false` to keep the legacy install section
    ");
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
    insta::assert_snapshot!(lab.to_newest(), @r#"
    == fragments/all/a.yaml.j2
    {# Set per node. #}
    {% set zone = vars.zone %}
    apiVersion: v1alpha1
    kind: HostnameConfig
    auto: "off"
    hostname: {{ node.name }}.{{ zone }}
    {% for other in nodes %}
    ---
    apiVersion: v1alpha1
    kind: StaticHostConfig
    name: 10.0.0.{{ loop.index }}
    hostnames: [{{ other.name }}]
    {% endfor %}
    ---
    apiVersion: v1alpha1
    kind: KubeNodeConfig
    labels:
    {% if node.role == 'worker' %}
      work: "{{ zone }}"
    {% else %}
      rest: 'yes'
    {% endif %}
    from its next upgrade, a node that boots with GRUB takes its kernel arguments from the image alone (node cp and 1 more)
      help: put them in the schematic, or set `machine.install.grubUseUKICmdline: false` to keep the legacy install section
    "#);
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
    insta::assert_snapshot!(lab.migrate("v1.14", &["w"], &[]), @r"
    == fragments/all/a.v1.14.yaml
    # talforge: when multidoc-kubernetes
    # Labels.
    apiVersion: v1alpha1
    kind: KubeNodeConfig
    labels: {a: b}
    == fragments/all/a.yaml
    # talforge: unless multidoc-kubernetes
    # Labels.
    machine:
      nodeLabels: {a: b}
    == fragments/worker/00-before-v1.14.yaml
    # talforge: when multidoc-kubernetes
    # Cancels defaults that came with the move to contract v1.14. Remove a part to take its default.

    apiVersion: v1alpha1
    kind: FilesystemTrimConfig
    # New clusters trim their file systems every week.
    $patch: delete
    ---
    apiVersion: v1alpha1
    kind: SecurityProfileConfig
    # New clusters isolate workloads from the host.
    $patch: delete
    ---
    apiVersion: v1alpha1
    kind: VolumeConfig
    name: EPHEMERAL
    mount:
      # New clusters mount /var with nosuid and nodev.
      secure: false
    == talforge.yaml
    format: 1
    name: lab
    endpoint: https://lab.example:6443
    talos: v1.14.1
    kubernetes: v1.35.0
    contract: v1.13 # pinned
    groups: {rack: {}}
    disk: /dev/sda
    nodes:
      - {name: cp, role: controlplane, groups: [rack]}
      - name: w
        contract: v1.14
        role: worker
        groups: [rack]
    ");
    assert_eq!(lab.render("cp"), before);
    let worker = lab.render("w");
    insta::assert_snapshot!(lab.migrate("v1.14", &[], &["talforge.yaml"]), @r"
    == fragments/controlplane/00-before-v1.14.yaml
    # Cancels defaults that came with the move to contract v1.14. Remove a part to take its default.

    apiVersion: v1alpha1
    kind: FilesystemTrimConfig
    # New clusters trim their file systems every week.
    $patch: delete
    ---
    apiVersion: v1alpha1
    kind: KubeAPIServerConfig
    # New clusters probe the API server's health. That needs anonymous requests, so change both together.
    startupProbes: false
    ---
    apiVersion: v1alpha1
    kind: KubeAuthenticationConfig
    configuration:
      anonymous:
        # In new clusters anyone may ask the API server for its health.
        enabled: false
    ---
    apiVersion: v1alpha1
    kind: SecurityProfileConfig
    # New clusters isolate workloads from the host.
    $patch: delete
    ---
    apiVersion: v1alpha1
    kind: VolumeConfig
    name: EPHEMERAL
    mount:
      # New clusters mount /var with nosuid and nodev.
      secure: false
    ");
    assert_eq!(lab.render("w"), worker);
    assert!(lab.try_plan("v1.14", &[], false).unwrap().changes.is_empty());
}

#[test]
fn a_shared_library_keeps_its_old_form_for_other_clusters() {
    let lab = Lab::new("v1.13", "disk: /dev/sda\nfragments: [../fleet, fragments]", &[("all/.keep", "")]);
    lab.write("../fleet/all/a.json", r#"{"machine": {"sysctls": {"vm.swappiness": "1"}}}"#);
    insta::assert_snapshot!(lab.to_newest(), @r#"
    == ../fleet/all/a.json
    (removed)
    == ../fleet/all/a.v1.14.yaml
    # talforge: when multidoc-kubernetes
    apiVersion: v1alpha1
    kind: SysctlConfig
    params:
      vm.swappiness: "1"
    == ../fleet/all/a.yaml
    # talforge: unless multidoc-kubernetes
    {"machine": {"sysctls": {"vm.swappiness": "1"}}}
    "#);
}

#[test]
fn the_install_disk_is_repeated_and_never_wiped() {
    let fragments = [
        ("all/disk.yaml", "machine: {install: {diskSelector: {size: '>= 1TB', model: 'WD \"*'}}}\n"),
        ("final/image.yaml", "machine: {install: {image: example.com/installer:v1.14.1}}\n"),
    ];
    insta::assert_snapshot!(Lab::new("v1.13", "", &fragments).to_newest(), @r#"
    == fragments/all/disk.yaml
    apiVersion: v1alpha1
    kind: UnattendedInstallConfig
    provisioning:
      diskSelector:
        match: disk.size >= 1000000000000u && glob("WD \"*", disk.model) && disk.transport != "" && !disk.readonly && !disk.cdrom
      wipe: false
    == fragments/final/image.yaml
    apiVersion: v1alpha1
    kind: UnattendedInstallConfig
    provisioning:
      diskSelector:
        match: disk.size >= 1000000000000u && glob("WD \"*", disk.model) && disk.transport != "" && !disk.readonly && !disk.cdrom
      wipe: false
    installer:
      image: example.com/installer:v1.14.1
    "#);
}

#[test]
fn kernel_arguments_keep_the_legacy_install_with_its_built_in_disk() {
    let lab =
        Lab::new("v1.11", "disk: /dev/vda", &[("all/a.yaml", "machine: {install: {extraKernelArgs: [quiet]}}\n")]);
    assert!(lab.to_newest().contains("`machine.install.extraKernelArgs` has no equivalent"));
    assert!(lab.render("w").contains("disk: /dev/vda"));
}

#[test]
fn an_empty_selector_keeps_the_legacy_install_and_is_named_as_the_cause() {
    for install in ["{diskSelector: {}}", "{disk: /dev/sdb, diskSelector: {}}", "{diskSelector: {model: ''}}"] {
        let lab = Lab::new("v1.13", "", &[("all/a.yaml", &format!("machine: {{install: {install}}}\n"))]);
        let report = lab.to_newest();
        assert!(report.contains("an empty `diskSelector` takes any disk"), "{report}");
        assert!(report.contains("fragments/all/a.yaml:1"), "{report}");
        let config = lab.render("w");
        assert!(config.contains("diskSelector: {}") && !config.contains("UnattendedInstallConfig"), "{config}");
    }
}

#[test]
fn automatic_hostnames_stay_as_they_were() {
    let unstable = [("worker/a.yaml", "machine: {features: {stableHostname: false}}\n")];
    let lab = Lab::new("v1.11", "disk: /dev/sda\nhostname: false", &unstable);
    lab.to_newest();
    assert!(lab.render("cp").contains("auto: stable") && !lab.render("w").contains("HostnameConfig"));
}

#[test]
fn a_hostname_document_written_ahead_of_its_contract_stays() {
    let early = [("worker/a.yaml", "apiVersion: v1alpha1\nkind: HostnameConfig\nhostname: early\n")];
    let lab = Lab::new("v1.11", "disk: /dev/sda", &early);
    lab.to_newest();
    assert!(lab.render("w").contains("hostname: early"));
}

#[test]
fn a_second_etcd_key_stops_the_run_rather_than_copy_the_first() {
    let key = "cluster: {aescbcEncryptionSecret: AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=}\n";
    let errors = Lab::with(&[("controlplane/key.yaml", key)]).try_plan("v1.14", &[], false).err().unwrap();
    insta::assert_snapshot!(errors, @r"
    the etcd encryption keys would change, since the new layout needs all of them in one document (node cp)
      fragments/controlplane/key.yaml:1: once moved, the fragments would not give `config.resources` of KubeEtcdEncryptionConfig its value
      help: encrypt the fragment that sets a key, so that the bundle's key may be repeated in it; or remove the setting; or leave this node behind, by picking others with `-n`
    ");
}

#[test]
fn the_projects_own_new_form_is_left_alone_but_may_not_rename_a_node() {
    let own = |body: &str| format!("# talforge: when multidoc-kubernetes\napiVersion: v1alpha1\n{body}");
    let lab = Lab::with(&[("all/trim.yaml", &own("kind: FilesystemTrimConfig\ninterval: 24h\n"))]);
    insta::assert_snapshot!(lab.to_newest(), @"fragments/all/trim.yaml:4: `interval` of FilesystemTrimConfig changes, because the project has a form of its own for this contract (node cp and 1 more)");
    assert!(lab.render("w").contains("interval: 24h"));
    let lab = Lab::with(&[("worker/name.yaml", &own("kind: HostnameConfig\nauto: 'off'\nhostname: other\n"))]);
    assert!(lab.try_plan("v1.14", &[], false).err().unwrap().to_string().contains("the hostname would change"));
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
    insta::assert_snapshot!(errors.join("\n"), @r"
    talforge.yaml:6: a contract only moves forward, and this one is past v1.12 (node cp and 1 more)
    talforge does not know contract v1.99; it has v1.3 to v1.14
    talforge.yaml:4: Talos v1.13.9 cannot read contract v1.14 (node cp and 1 more)
      help: raise `talos` and roll that out first, or pick other nodes with `-n`
    ");
}

/// Accessors that tell the layout itself, or whose answer moves to another accessor.
const LAYOUT_ONLY: [&str; 17] = [
    ".Cluster.Discovery.",
    ".Cluster.SecretboxEncryptionSecret",
    ".DiscoveryServiceConfigs[0].Name",
    ".K8sEtcdEncryptionConfig.",
    ".K8sAPIServerConfig.ExtraVolumes[0]",
    ".K8sAPIServerConfig.InjectDefaultAuthorizers",
    ".K8sAuthorizerConfigs",
    ".K8sAPIServerConfig.UseAuthenticationConfig",
    ".K8sAuthenticationConfig.",
    ".K8sProxyConfig.UseConfigFile",
    ".K8sExternalManifestConfigs[0].Name",
    ".CRICustomizationConfigs[0].Name",
    ".NetworkHostnameConfig.AutoHostname",
    ".Machine.Files",
    ".Machine.Sys",
    ".Machine.Udev.",
    ".Machine.Kernel.",
];

#[test]
#[ignore = "needs Go"]
fn real_talos_reads_the_same_from_a_migrated_config() {
    let module = "module behaviour\ngo 1.26.8\nrequire github.com/siderolabs/talos/pkg/machinery v1.14.1
        replace github.com/cosi-project/runtime => github.com/cosi-project/runtime v1.14.1
        replace github.com/jsimonetti/rtnetlink/v2 => github.com/jsimonetti/rtnetlink/v2 v2.2.1-0.20260317095713-310581b9c6ac\n";
    let lab = Lab::new("v1.6", "", &[("all/a.yaml", include_str!("../../testdata/every-section.yaml"))]);
    lab.write("../go/go.mod", module);
    lab.write("../go/main.go", include_str!("../../testdata/behaviour.go"));
    let answers = || {
        lab.write("../go/config.yaml", &lab.render("cp"));
        let mut go = std::process::Command::new("go");
        let output =
            go.args(["run", "-mod=mod", ".", "config.yaml"]).current_dir(lab.dir().join("../go")).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().lines().map(str::to_owned).collect::<std::collections::BTreeSet<_>>()
    };
    let old = answers();
    assert!(!lab.to_newest().contains("stays in the legacy"));
    let new = answers();
    let only_in = |sign: &str, lines: Vec<&String>| {
        let lines = lines.into_iter().filter(|line| !LAYOUT_ONLY.iter().any(|known| line.starts_with(known)));
        lines.map(|line| format!("{sign} {line}\n")).collect::<String>()
    };
    assert!(old.intersection(&new).count() > 150);
    let key = |lines: &std::collections::BTreeSet<String>, end: &str| {
        Some(lines.iter().find_map(|line| line.split_once(end))?.1.to_owned())
    };
    assert_eq!(
        key(&old, "SecretboxEncryptionSecret = ").unwrap(),
        key(&new, "[secretbox][keys][0][secret] = ").unwrap()
    );
    insta::assert_snapshot!(only_in("-", old.difference(&new).collect()) + &only_in("+", new.difference(&old).collect()), @r#"
    - .Machine.Env has http_proxy
    - .Machine.Env[http_proxy] = "http://proxy.example"
    - .Machine.Install.DiskMatchExpression = "disk.size > 100000000000u && glob(\"S1*\", disk.serial) && disk.transport != \"\" &&\n!disk.rotational && !disk.readonly && !disk.cdrom"
    - .Machine.Install.Image = "example.com/installer:v1.14.1"
    + .Environment.Variables has http_proxy
    + .Environment.Variables[http_proxy] = "http://proxy.example"
    + .UnattendedInstallConfig.InstallerImage = "example.com/installer:v1.14.1"
    + .UnattendedInstallConfig.VolumeSelector = "disk.size > 100000000000u && glob(\"S1*\", disk.serial) && !disk.rotational && disk.transport != \"\" && !disk.readonly && !disk.cdrom"
    + .Volumes.ByName(EPHEMERAL).Encryption.Keys[0].Slot = "1"
    + .Volumes.ByName(EPHEMERAL).Encryption.Keys[0].TPM.PCRs[0] = "7"
    + .Volumes.ByName(EPHEMERAL).Encryption.Keys[0].TPM.PubKeyPCRs[0] = "11"
    + .Volumes.ByName(EPHEMERAL).Encryption.Keys[0].TPM.String = "tpm"
    + .Volumes.ByName(EPHEMERAL).Encryption.Provider = "luks2"
    + .Volumes.ByName(EPHEMERAL).Name = "EPHEMERAL"
    "#);
}

#[test]
fn every_section_has_a_document_to_go_to() {
    let lab = Lab::new("v1.11", "", &[("all/a.yaml", include_str!("../../testdata/every-section.yaml"))]);
    assert!(!lab.to_newest().contains("stays in the legacy"));
    let rest = fs::read_to_string(lab.dir().join("fragments/all/a.yaml")).unwrap();
    insta::assert_snapshot!(rest.split("---").next().unwrap(), @r"
    machine:
      files:
        - {path: /var/lab, op: create, permissions: 0o600, content: stays}
    ");
}
