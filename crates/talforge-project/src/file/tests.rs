use crate::fixture::{VERSIONS, load};
use crate::{BuiltIn, Firmware, Libvirt, Project};

fn project(settings: &str) -> Project {
    load(&format!("{VERSIONS}{settings}"), &[]).unwrap_or_else(|errors| panic!("{errors}"))
}

#[test]
fn the_narrowest_setting_wins_and_of_groups_the_last() {
    let project = project(
        "disk: /dev/top\nignore: [a]\ngroups: {x: {disk: /dev/x, ignore: [b]}, y: {disk: /dev/y}}\nnodes:\n\
         - {name: a, role: worker}\n- {name: b, role: worker, groups: [x, y]}\n\
         - {name: c, role: worker, groups: [y, x]}\n- {name: d, role: worker, groups: x, disk: false}\n",
    );
    let disks: Vec<_> = project.nodes.iter().map(|node| node.settings.disk.value()).collect();
    assert_eq!(disks, [Some("/dev/top"), Some("/dev/y"), Some("/dev/x"), None]);
    assert_eq!(project.nodes[3].settings.disk, BuiltIn::Off);
    assert_eq!(project.nodes[1].settings.ignore, ["b"]);
    assert_eq!(project.nodes[1].location_of("disk").to_string(), "talforge.yaml:8");
}

#[test]
fn values_are_read_as_people_write_them() {
    let project = project(
        "nodes:\n- &first\n  name: 101\n  role: Control-Plane\n  talos: 1.10.9\n  contract: 1.10\n  \
         mac: 52-54-00-AB-00-11\n  address: ' 10.0.0.1 '\n  secureboot: yes\n  hostname: 'no'\n\
         - {<<: *first, name: '007', mac: 525400000012, via: 101}\n",
    );
    let [first, second] = &project.nodes[..] else { panic!() };
    assert_eq!((first.name.as_str(), first.role.as_str(), first.hostname()), ("101", "controlplane", Some("no")));
    assert_eq!(second.settings.contract.to_string(), "v1.10");
    assert_eq!(
        [&first.mac, &second.mac].map(|mac| mac.as_deref().unwrap()),
        ["52:54:00:ab:00:11", "52:54:00:00:00:12"]
    );
    assert_eq!(second.settings.via[0].to_string(), "10.0.0.1");
    assert!(second.settings.secureboot);
}

#[test]
fn libvirt_merges_by_key() {
    let project = project(
        "libvirt: {cpus: 2, memory: 2GiB}\nnodes:\n- {name: a, role: worker, libvirt: {cpus: 4, firmware: uefi}}\n\
         - {name: b, role: worker, libvirt: false}\n",
    );
    let expected =
        Libvirt { cpus: Some(4), memory: Some(2 << 30), firmware: Some(Firmware::Uefi), ..Libvirt::default() };
    assert_eq!(project.nodes[0].settings.libvirt, Some(expected));
    assert_eq!(project.nodes[1].settings.libvirt, None);
}

#[test]
fn an_image_gets_the_release_as_its_tag() {
    for (image, installer) in [
        ("reg:5000/installer", "reg:5000/installer:v1.12.6"),
        ("reg/installer:v1.12.6", "reg/installer:v1.12.6"),
        ("reg/installer@sha256:00", "reg/installer:v1.12.6@sha256:00"),
    ] {
        let project = project(&format!("nodes: [{{name: a, role: worker, image: '{image}'}}]"));
        assert_eq!(project.nodes[0].settings.installer().as_deref(), Some(installer));
    }
}

#[test]
fn pruning_has_to_be_asked_for_in_so_many_words() {
    let with = |manifests: &str| format!("{manifests}\nnodes: [{{name: a, role: worker}}]\n");
    assert!(project(&with("manifests: {prune: true}")).prune_manifests);
    for off in ["", "manifests: {}", "manifests: {prune: false}"] {
        assert!(!project(&with(off)).prune_manifests, "{off}");
    }
    for (wrong, message) in [
        ("manifests: true", "`manifests` is a map of keys"),
        ("manifests: {prun: true}", "`manifests` has no key `prun`"),
        ("manifests: {prune: all}", "`prune` takes true or false"),
    ] {
        let errors = load(&format!("{VERSIONS}{}", with(wrong)), &[]).err().unwrap().to_string();
        assert!(errors.contains(message), "{errors}");
    }
}

#[test]
fn a_schematic_may_be_a_template() {
    let template = "customization:\n  extraKernelArgs: [console={{ vars.console }}]\n";
    let settings = "schematic: s.yaml.j2\nvars: {console: tty0}\nnodes:\n- {name: a, role: worker}\n\
        - {name: b, role: worker, vars: {console: ttyS0}}\n";
    let project = load(&format!("{VERSIONS}{settings}"), &[("s.yaml.j2", template)]).unwrap();
    let arguments: Vec<_> = project.nodes.iter().map(|node| node.settings.schematic.kernel_args().join(" ")).collect();
    assert_eq!(arguments, ["console=tty0", "console=ttyS0"]);
}

#[test]
fn every_mistake_is_reported_at_once() {
    let settings = "\
talos: v1.12
contract: v1.99
disc: /dev/sda
mac: 52:54:00:00:00:11
secretVars: gone.yaml
vars: {a: 1, a: 2}
groups:
  pi: {arch: arm, libvirt: {memory: 4096}, talos: v1.11.6, contract: v1.12, kubernetes: v1.34.1}
nodes:
  - {name: ../x, role: worker, kubernetes: v1.34.1}
  - {name: a, role: boss, address: 10.0.0.1/24, groups: [pi, pie]}
  - {name: A, pool: true, uuid: 12, role: worker, role: worker, hostname: true}
  - cp-1
";
    insta::assert_snapshot!(load(settings, &[]).unwrap_err(), @r"
    talforge.yaml:1: `kubernetes` is not set, and has no default (node A)
      help: set it at the top, in a group or on the node, such as `kubernetes: v1.35.4`
    talforge.yaml:3: `talos`: `v1.12` is not a release; write it in full, like v1.14.1
    talforge.yaml:4: `contract`: talforge does not know contract v1.99; it has v1.3 to v1.14
    talforge.yaml:5: talforge.yaml has no key `disc`
      help: did you mean `disk`?
    talforge.yaml:6: talforge.yaml has no key `mac`
      help: `mac` stands only on a node
    talforge.yaml:7: cannot read gone.yaml: entity not found
    talforge.yaml:8: `a` is given twice
      talforge.yaml:8: first here
    talforge.yaml:10: `arch`: unknown architecture `arm`: did you mean `arm64`?
    talforge.yaml:10: `memory`: expected a size with its unit, such as 4GiB
    talforge.yaml:10: contract v1.12 is ahead of Talos v1.11.6, which cannot read that layout (node a)
      talforge.yaml:10: the release
      help: raise `talos`, or set `contract: v1.11` beside it
    talforge.yaml:12: `name`: `../x` cannot be a name; use up to 240 letters, digits, `-`, `_` and `.`, from a letter or digit
    talforge.yaml:13: `role`: `boss` is not a role; use controlplane or worker (node a)
    talforge.yaml:13: `address`: expected a host or host:port, such as 10.0.0.11, cp-1.example.com:50000 or [fd00::11]:50000 (node a)
    talforge.yaml:13: the project has no group `pie` (node a)
      help: did you mean `pi`?
    talforge.yaml:14: `role` is given twice (node A)
      talforge.yaml:14: first here
    talforge.yaml:14: `uuid`: expected a UUID of 32 hexadecimal digits (node A)
    talforge.yaml:14: a pool stands for many machines, so it has no `uuid` (node A)
    talforge.yaml:14: `hostname` takes a value or false; leave it out for the default (node A)
    talforge.yaml:14: two nodes are named `A` (node A)
      talforge.yaml:13: the other one
    talforge.yaml:15: a node is a map of keys, not text
    ");
}

#[test]
fn folders_that_reach_no_node_are_errors_in_the_last_root() {
    let folders = [
        "lib/node/other",
        "lib/group/other",
        "lib/workers",
        "own/node/cp1",
        "own/group/gpu",
        "own/platform/awz",
        "own",
    ];
    let files = folders.map(|folder| format!("{folder}/x.yaml"));
    let settings = "fragments: [lib, own, gone]\ndisk: /dev/sda\nnodes: [{name: cp-1, role: controlplane}]";
    let errors = |settings: &str| {
        load(&format!("{VERSIONS}{settings}"), &files.each_ref().map(|file| (file.as_str(), "")))
            .unwrap_err()
            .to_string()
    };
    assert!(errors(settings).contains("talforge.yaml:6: cannot read gone"));
    insta::assert_snapshot!(errors(&settings.replace(", gone", "")), @r"
    lib/workers is no layer
      help: did you mean `worker`?
    own/x.yaml is in no layer
      help: move it into a folder such as own/all/
    own/group/gpu: the project has no group `gpu`
    own/node/cp1: the project has no node `cp1`
      help: did you mean `cp-1`?
    own/platform/awz: Talos has no platform `awz`
      help: did you mean `aws`?
    ");
}

#[test]
fn the_schema_has_the_keys_that_the_reader_takes() {
    let schema = super::schema();
    let node = &schema["properties"]["nodes"]["items"]["properties"];
    let keys = node.as_object().unwrap().keys().filter(|key| !["name", "role"].contains(&key.as_str()));
    let entry: String = keys.map(|key| format!(", {key}: null")).collect();
    assert_eq!(project(&format!("nodes: [{{name: a, role: worker{entry}}}]")).nodes.len(), 1);
    assert!(node["platform"]["enum"].as_array().unwrap().contains(&"digital-ocean".into()));
}

#[test]
fn a_selector_is_labels_on_a_pool() {
    let pool = project("nodes: [{name: a, role: worker, pool: true, selector: {a.io/spot: true, role: ''}}]");
    assert_eq!(serde_json::json!(pool.nodes[0].selector), serde_json::json!({"a.io/spot": "true", "role": ""}));
    for (entry, error) in [
        ("selector: {a: b}", "only a pool has a `selector`"),
        ("pool: true, selector: {}", "one or more labels"),
        ("pool: true, selector: a=b", "one or more labels"),
        ("pool: true, selector: {a=b: c}", "names of labels"),
        ("pool: true, selector: {matchLabels: {a: b}}", "a label's value"),
        ("pool: true, selector: {a: null}", "a label's value"),
        ("pool: true, selector: {a: b, a: c}", "given twice"),
    ] {
        let errors = load(&format!("{VERSIONS}nodes: [{{name: a, role: worker, {entry}}}]"), &[]).unwrap_err();
        assert!(errors.to_string().contains(error), "{entry}: {errors}");
    }
}

#[test]
fn a_share_is_of_the_workers_with_the_same_line_and_turn() {
    let workers = |group: &str, count| -> String {
        (0..count).map(|number| format!("- {{name: {group}{number}, role: worker, groups: {group}}}\n")).collect()
    };
    let project = project(&format!(
        "maxUnavailable: 25%\nrollout: {{order: [ceph]}}\ngroups: {{ceph: , rest: , own: {{maxUnavailable: 50 %, drain: false}}}}\n\
         nodes:\n- {{name: cp, role: controlplane}}\n{}{}{}",
        workers("ceph", 3),
        workers("rest", 11),
        workers("own", 6),
    ));
    let settings = ["ceph0", "rest0", "own0"].map(|name| &project.node(name).unwrap().settings);
    assert_eq!(settings.map(|settings| (settings.max_unavailable, settings.drain)), [(1, true), (2, true), (3, false)]);
}

#[test]
fn a_health_check_of_tuppr_is_a_gate() {
    let project = project(
        "nodes: [{name: cp, role: controlplane}]
rollout:
  soak: 90m
  gates:
    - apiVersion: apps/v1
      kind: Deployment
      description: all of it is up
      labelSelector:
        matchLabels: {app.kubernetes.io/part-of: shop}
        matchExpressions: [{key: tier, operator: NotIn, values: [a, 2]}, {key: paused, operator: DoesNotExist}]
      expr: |-
        status.readyReplicas ==
          status.replicas
    - run: [sleep, 1, '', ' a']
",
    );
    insta::assert_snapshot!(serde_json::json!(project.policy().unwrap()), @r#"{"soak":"1h30m","gates":[{"apiVersion":"apps/v1","kind":"Deployment","labelSelector":"tier notin (a,2),!paused,app.kubernetes.io/part-of=shop","expr":"status.readyReplicas ==\n  status.replicas","timeout":"10m"},{"run":["sleep","1",""," a"],"timeout":"10m"}]}"#);
}

#[test]
fn every_mistake_in_rollout_has_its_line() {
    let text = "nodes: [{name: cp, role: controlplane, groups: ceph, maxUnavailable: 101%}]
rollout:
  order: [cehp, ceph, ceph]
  soak: 5
  windows:
    - {start: '0 2 * *', duration: 0s}
    - {start: '0 2 30 2 *', duration: 1h, timezone: Paris}
    - {start: '61 2 * * *'}
  gates:
    - {apiVersion: ../v1, kind: Node, expr: 'status.ready =', namespace: a/b}
    - {run: [a], kind: Node}
    - {apiVersion: v1, kind: Node, expr: 'true', labelSelector: {app: a}}
    - {apiVersion: v1, kind: Node, expr: 'true', labelSelector: {matchExpressions: [{key: a, operator: In}]}}
    - ~
  hooks:
    afterBootstrap: [{run: helmfile sync}, {run: [a], groups: [ceph]}]
    beforeReboot: {run: [a]}
    afterReboots: []
groups: {ceph: {}}
";
    let errors = load(&format!("{VERSIONS}{text}"), &[]).err().unwrap();
    insta::assert_snapshot!(errors, @r"
    talforge.yaml:6: `maxUnavailable`: expected a whole number from 1 up, or a share such as 25% (node cp)
    talforge.yaml:8: the project has no group `cehp`
      help: did you mean `ceph`?
    talforge.yaml:8: the group `ceph` is listed twice
    talforge.yaml:9: `soak`: expected a time in h, m or s of at most a year, such as 90s or 1h30m
    talforge.yaml:11: `start`: expected cron's minute, hour, day, month and weekday, such as `0 2 * * SUN`
    talforge.yaml:11: `duration`: expected more than no time
    talforge.yaml:12: `timezone`: expected a time zone, such as Europe/Paris or UTC
    talforge.yaml:12: `start`: that day never comes
    talforge.yaml:13: `duration` is missing
      help: add it, such as `duration: 4h`
    talforge.yaml:13: `start`: expected cron's minute, hour, day, month and weekday, such as `0 2 * * SUN`
    talforge.yaml:15: `apiVersion`: expected a group and a version, such as v1 or apps/v1
    talforge.yaml:15: `namespace`: expected only letters, digits, `-`, `_` and `.`
    talforge.yaml:15: `expr`: its syntax breaks at character 14
    talforge.yaml:16: a gate with `run` takes no `kind`
    talforge.yaml:17: a label selector has no key `app`
      help: the choices are matchExpressions, matchLabels
    talforge.yaml:18: `In` and `NotIn` take `values` that are label values, and the other operators take none
    talforge.yaml:19: `apiVersion` is missing
      help: add it, such as `apiVersion: ceph.rook.io/v1`
    talforge.yaml:19: `kind` is missing
      help: add it, such as `kind: CephCluster`
    talforge.yaml:19: `expr` is missing
      help: add it, such as `expr: status.ceph.health == 'HEALTH_OK'`
    talforge.yaml:21: `run` is a list of a program and its arguments, such as [helmfile, sync]; no shell reads it
    talforge.yaml:21: a hook has no key `groups`
      help: the choices are run, timeout
    talforge.yaml:22: `beforeReboot` is a list, not a map
    talforge.yaml:23: `hooks` has no key `afterReboots`
      help: did you mean `afterReboot`?
    ");
}
