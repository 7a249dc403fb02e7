//! The parts of templates that no node uses at the time of the move.

use talforge_config::Code;

use super::Lab;

const VARS: &str = "vars: {yes: true, no: false, none: [], one: [a], empty: ''}";

/// Each warning as its line and message.
fn doubts(template: &str) -> String {
    let disk = if template.contains("install:") { "" } else { "disk: /dev/sda\n" };
    let plan = Lab::new("v1.11", &format!("{disk}{VARS}"), &[("all/a.yaml.j2", template)]).try_plan("v1.14", &[], true);
    let notes = plan.unwrap_or_else(|errors| panic!("{errors}")).notes;
    let doubts = notes.iter().filter(|note| note.is(Code::MIGRATE_BRANCH));
    doubts.map(|note| format!("{}: {}\n", note.location.as_ref().unwrap().line().unwrap(), note.message)).collect()
}

#[test]
fn branches_that_move_line_by_line_need_no_warning() {
    let template = "\
{% set zone = 'a' %}
machine:
  sysctls:
  {% if vars.no %}
    a.b: '{{ zone }}'
  {% elif vars.yes %}
    a.b: '2'
  {% else %}
    a.c: '3'
  {% endif %}
  network:
    hostname: {{ node.name }}
    extraHostEntries:
      - {ip: 10.0.0.1, aliases: [a]}
    {% for host in vars.none %}
      - ip: {{ host.ip }}
        aliases: [{{ host.name }}]
    {% endfor %}
  time:
    servers:
    {% for server in vars.one %}
      - {{ server }}
    {% endfor %}
";
    assert_eq!(doubts(template), "");
}

#[test]
fn a_template_that_gives_nothing_today_is_moved_too() {
    let template = "{% if vars.no %}\nmachine:\n  nodeLabels: {a: b}\n{% endif %}\n";
    insta::assert_snapshot!(Lab::new("v1.13", &format!("disk: /dev/sda\n{VARS}"), &[("all/a.yaml.j2", template)]).to_newest(), @r"
    == fragments/all/a.yaml.j2
    {% if vars.no %}
    ---
    apiVersion: v1alpha1
    kind: KubeNodeConfig
    labels: {a: b}
    {% endif %}
    ");
}

#[test]
fn a_branch_that_another_swallows_gets_a_warning() {
    let template = "\
{# Two
lines. #}
machine:
  install:
    {% if vars.no %}
    disk: /dev/vdq
    {% endif %}
    {% if vars.yes %}
    diskSelector: {serial: S1}
    {% endif %}
";
    insta::assert_snapshot!(doubts(template), @"6: the new form of this line is wrong for a choice of branches that no node makes today");
}

#[test]
fn a_flag_that_differs_between_branches_gets_a_warning() {
    let template = "\
machine:
  features:
    kubePrism:
      port: 7000
      {% if vars.yes %}
      enabled: true
      {% else %}
      enabled: false
      {% endif %}
";
    insta::assert_snapshot!(doubts(template), @r"
    4: the new form of this line is wrong for a choice of branches that no node makes today
    8: this line stays in the legacy form, though the rest of its section moves
    ");
}

#[test]
fn a_setting_with_no_new_form_gets_a_warning() {
    let template = "\
machine:
  kubelet:
    clusterDNS: [10.96.0.9]
    {% if vars.no %}
    extraMounts: [{destination: /var/a, type: bind, source: /var/a}]
    {% endif %}
";
    insta::assert_snapshot!(doubts(template), @"5: this line stays in the legacy form, though the rest of its section moves");
}

#[test]
fn a_value_that_decides_the_new_form_gets_a_warning() {
    let template = "\
machine:
  network:
    interfaces:
      - interface: eth0
        mtu: 1500
        dhcp: {{ vars.no }}
        {% if vars.no %}
        addresses: ['{{ vars.address }}']
        {% endif %}
";
    insta::assert_snapshot!(doubts(template), @r"
    6: the new form leaves out what this line computes
    8: the new form of this line depends on a value that no node has today
    ");
}

#[test]
fn a_set_in_a_branch_and_a_loop_of_documents_with_one_name_get_warnings() {
    let template = "\
{% set zone = 'a' %}
{% if vars.no %}
{% set zone = 'b' %}
{% endif %}
machine:
  nodeLabels: {zone: '{{ zone }}'}
cluster:
  extraManifests:
  {% for name in vars.none %}
    - https://lab.example/{{ name }}/install.yaml
  {% endfor %}
";
    insta::assert_snapshot!(doubts(template), @r"
    3: the new form may run this `set` in another order, or not at all
    9: each round of this loop would give its document the same name
    10: the new form of this line depends on a value that no node has today
    ");
}

#[test]
fn a_branch_that_cannot_be_checked_gets_a_warning() {
    let operations = "\
- {op: add, path: /machine/sysctls, value: {a.b: '1'}}
{% if vars.no %}
- {op: add, path: /machine/sysfs, value: {a.b: '2'}}
{% endif %}
";
    let with_macro = "\
{% macro label() %}b{% endmacro %}
{% if vars.no %}
machine: {nodeLabels: {a: '{{ label() }}'}}
{% endif %}
";
    insta::assert_snapshot!(doubts(operations) + &doubts(with_macro), @r"
    2: no node takes this branch today, so its new form could not be checked
    2: no node takes this branch today, and it is not moved, since its template cannot be taken apart
    ");
}

#[test]
fn a_template_that_picks_a_path_or_a_selector_moves_with_both() {
    let template = "\
machine:
  install:
    {%- if vars.yes %}
    disk: \"/dev/{{ vars.one[0] }}\"
    {%- else %}
    diskSelector:
      serial: \"{{ vars.one[0] }}\"
    {%- endif %}
";
    assert_eq!(doubts(template), "");
    insta::assert_snapshot!(Lab::new("v1.13", VARS, &[("all/a.yaml.j2", template)]).to_newest(), @r#"
    == fragments/all/a.yaml.j2
    apiVersion: v1alpha1
    kind: UnattendedInstallConfig
    provisioning:
      wipe: false
      diskSelector:
    {%- if vars.yes %}
        match: disk.dev_path == "/dev/{{ vars.one[0] }}"
    {%- else %}
        match: glob("{{ vars.one[0] }}", disk.serial) && disk.transport != "" && !disk.readonly && !disk.cdrom
    {% endif %}
    "#);
}
