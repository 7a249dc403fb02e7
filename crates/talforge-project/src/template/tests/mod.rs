mod bounds;
mod meaning;
mod plain;

use serde_json::{Value, json};
use talforge_config::{Diagnostic, Source, yaml};

use super::Memo;
use crate::Project;
use crate::fixture::{VERSIONS, load};

const SETTINGS: &str = r#"
secretVars: hidden.yaml
vars: {mtu: 9000, on: true, list: [a, 1], version: 1.10, quoted: "1.10", mode: 0o644, nothing: null, half: 0.50, vlan: 010, net: {a: 1, b: 2}}
groups: {g: {vars: {net: {b: 3}, list: [z]}}}
nodes:
  - {name: cp-1, role: controlplane, address: "10.0.0.11:50001", vars: {text: TEXT}}
  - {name: w-1, role: worker, groups: [g], vars: {net: {c: 4}}}
  - {name: w-2, role: worker}
"#;

fn project(text: &str) -> Project {
    let files = [
        ("hidden.yaml", "token: hunter2-hunter2\npin: 42\n"),
        ("files/manifest.yaml", "a:\r\n  b: '{{ $x }}'\n\nc: 1\n"),
        ("parts/peers.j2", "{% macro last() %}{{ nodes[-1].name }}{% endmacro %}"),
        ("parts/label.j2", "\nzone: {{ vars.zone }}"),
    ];
    load(&format!("{VERSIONS}{}", SETTINGS.replace("TEXT", &json!(text).to_string())), &files).unwrap()
}

fn run(project: &Project, node: usize, template: &str) -> Result<Vec<yaml::Node>, Diagnostic> {
    // The engine knows a template by its name.
    let name = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), template);
    let source = Source::new(format!("{name:x}.j2"), template);
    project.engine.run(&source, &project.nodes[node], &project.nodes).documents
}

fn value(project: &Project, node: usize, template: &str) -> Value {
    let documents = run(project, node, template).unwrap();
    assert_eq!(documents.len(), 1);
    documents[0].to_json()
}

#[test]
fn a_string_stays_text_wherever_it_stands() {
    let texts =
        ["a\nb: c", "x\n---\nkind: y", "true", "0x10", "", " a ", "*x", "a # b", "\"", "'", "\\n", "], [", "{{ 1 }}"];
    for text in texts {
        let template = "whole: {{ vars.text }}\nplain: <{{ vars.text }}>\ndouble: \"{{ vars.text }}\"\n\
            single: '{{ vars.text }}'\nflow: [{{ vars.text }}]\nblock: |-\n  {{ vars.text }}\n# {{ vars.text }}\n\
            keys: { {{ vars.text }}: 1}\n{% macro m(v) %}macro: {{ v }}{% endmacro %}{{ m(vars.text) }}\n";
        let expected = json!({
            "whole": text, "plain": format!("<{text}>"), "double": text, "single": text, "flow": [text],
            "block": text, "keys": {text: 1}, "macro": text,
        });
        assert_eq!(value(&project(text), 0, template), expected);
    }
}

#[test]
fn a_whole_value_keeps_its_type_and_its_spelling() {
    let project = project("");
    let template = "[{{ vars.mtu + 1 }}, '{{ vars.mtu }}', {{ vars.on }}, {{ vars.list }}, {{ vars.nothing }}, \
        v{{ vars.version }}, {{ vars.quoted }}, {{ vars.mode }}, {{ vars.list | tojson }}, 'x={{ vars.net | tojson }}']";
    let expected = json!([9001, "9000", true, ["a", 1], null, "v1.10", "1.10", 420, ["a", 1], r#"x={"a":1,"b":2}"#]);
    assert_eq!(value(&project, 0, template), expected);
    assert_eq!(run(&project, 0, "{{ vars.version }}").unwrap()[0].text(), Some("1.10"));
}

#[test]
fn vars_merge_by_key() {
    assert_eq!(value(&project(""), 1, "[{{ vars.net }}, {{ vars.list }}]"), json!([{"a": 1, "b": 3, "c": 4}, ["z"]]));
}

#[test]
fn templates_see_the_cluster_and_its_nodes() {
    let template = "[{{ cluster.host }}, {{ node.address }}, {{ node.host }}, {{ node.contract }}, \
        {{ caps.multidoc_network }}, {{ caps['unattended-install'] }}, {{ nodes[1].vars.net.c }}, \
        {% for n in nodes if n != node %}{{ n.name }}, {{ n.address is defined }},{% endfor %}]";
    let expected =
        json!(["10.0.0.10", "10.0.0.11:50001", "10.0.0.11", "v1.12", true, false, 4, "w-1", false, "w-2", false]);
    assert_eq!(value(&project(""), 0, template), expected);
}

#[test]
fn a_file_comes_through_unchanged() {
    let project = project("");
    for form in
        ["{{ FILE }}", "|\n    {{ FILE }}", "|\n    {{ FILE | indent(4) }}", "|\n{{ FILE | indent(2, first=true) }}"]
    {
        let template = format!("contents: {}\nnext: 1\n", form.replace("FILE", "file('files/manifest.yaml')"));
        assert_eq!(value(&project, 0, &template)["contents"], "a:\r\n  b: '{{ $x }}'\n\nc: 1\n", "{form}");
    }
}

#[test]
fn places_are_the_templates_own() {
    let project = project("a\nb\nc");
    let template = "list:\n{% for n in range(5) %}\n  - {{ vars.text }}\n{% endfor %}\nlast: 1\n";
    let document = &run(&project, 0, template).unwrap()[0];
    assert!(document.get("list").unwrap().items().iter().all(|item| item.location.line() == Some(3)));
    let last = &document.get("last").unwrap().location;
    assert_eq!((last.line(), last.column()), (Some(5), Some(7)));
    let error = run(&project, 0, &format!("{template}bad: a: b\n")).unwrap_err();
    assert_eq!(error.location.as_ref().unwrap().line(), Some(6));
}

#[test]
fn mistakes_say_what_and_where() {
    let project = project("");
    let message = |template| {
        let error = run(&project, 1, template).unwrap_err();
        let at = error.location.as_ref().unwrap();
        format!(
            "{}: {} [{}] {}",
            at.line().unwrap(),
            error.message,
            error.code.unwrap(),
            error.help.as_deref().unwrap_or("-")
        )
    };
    let templates = [
        "a: 1\nb: {{ vars.mut }}",
        "{% if node.address %}{% endif %}",
        "a: {{ [vars.gone] }}",
        "a: x{{ vars.nothing }}",
        "a: {{ vars.mtu | safe }}",
        "\n{% if %}",
        "{% include 'parts/label.j2' %}",
        "a: {{ file('gone') }}",
        "{% for a in range(9999) %}{% for b in range(9999) %}{{ 'x' * 999 }}{% endfor %}{% endfor %}",
        "{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}",
        "a: {{ 'x' * 99999999 }}",
    ];
    insta::assert_snapshot!(templates.map(message).join("\n"), @r"
    2: `vars.mut` is undefined [template-undefined] did you mean `mtu`?
    1: `node.address` is undefined [template-undefined] set it for this node, or ask `node.address is defined` first
    1: `vars.gone` is undefined [template-undefined] did you mean `on`?
    1: a null value cannot be part of a text [template] give it a value, or write `| default('', true)`
    1: unknown filter: filter safe is unknown [template] a value needs no marking, and text cannot become YAML
    2: syntax error: unexpected end of block [template] -
    2: `vars.zone` is undefined [template-undefined] did you mean `on`?
    1: cannot read gone: entity not found [template] -
    1: this template does more work or prints more than the limit allows [limit] look for a loop that is far longer than it was meant to be
    1: invalid operation: recursion limit exceeded [template-value] -
    1: this template does more work or prints more than the limit allows [limit] look for a loop that is far longer than it was meant to be
    ");
}

#[test]
fn what_is_made_from_a_secret_is_secret() {
    let template = "[{{ vars.token }}, {{ vars.token | upper }}, {{ vars.token | b64encode }}, x{{ vars.token[:4] }}, \
        {{ vars.pin }}, x{{ vars.pin }}, KEY={{ vars.token }}, {{ vars.mtu }}, {{ node.name }}]";
    let document = &run(&project(""), 0, template).unwrap()[0];
    let hidden: Vec<bool> = document.items().iter().map(|item| item.location.source.is_secret()).collect();
    // The seventh holds the secret as it is, which the redactor finds by its text.
    assert_eq!(hidden, [true, true, true, true, true, true, false, false, false]);
}

#[test]
fn two_runs_miss_what_comes_out_alike_and_hide_everything_if_the_second_fails() {
    let hidden = |template| -> Vec<bool> {
        let document = &run(&project(""), 0, template).unwrap()[0];
        document.items().iter().map(|item| item.location.source.is_secret()).collect()
    };
    assert_eq!(hidden("[{{ vars.token | length > 0 }}, {% if vars.pin == 42 %}own{% endif %}]"), [false, false]);
    assert_eq!(hidden("[{{ vars.mtu }}, {{ vars.token[:4] | replace('hunt', 'YQ==') | b64decode }}]"), [true, true]);
}

#[test]
fn a_result_is_shared_exactly_as_far_as_it_holds() {
    let project = project("");
    for (name, template, expected_runs) in [
        ("a", "{{ vars.mtu }}{% for node in nodes %}{{ node.name }}{% endfor %}", 1),
        ("b", "{{ node.role }}", 2),
        ("c", "{{ vars.list }}", 2),
        ("d", "{% set node = node %}{{ node.name[2:] }}", 3),
        ("e", "{{ vars | length }}", 3),
        ("f", "{% if node.role == 'worker' %}{{ node.vars.net }}{% else %}x{% endif %}", 3),
    ] {
        let (source, memo, mut runs) = (Source::new(name, template), Memo::default(), 0);
        for node in &project.nodes {
            let run = || {
                let run = project.engine.run(&source, node, &project.nodes);
                (run.documents.unwrap()[0].to_json(), run.reads)
            };
            let (shared, _) = memo.get_or_run(node, || {
                runs += 1;
                run()
            });
            assert_eq!(*shared, run().0, "{template}");
        }
        assert_eq!(runs, expected_runs, "{template}");
    }
}

#[test]
fn a_spelled_number_is_text_in_expressions_and_a_number_wherever_it_is_passed_on() {
    let template = "{% macro m(v) %}{{ v }}{% endmacro %}{% set v = vars.version %}\
        [{{ v == '1.10' }}, {{ v in ['1.10'] }}, {{ v | float }}, {{ v | split('.') | last }}, \
        {{ m(v) }}, {{ [v] }}, {{ vars.gone | default(v) }}, {{ vars.quoted }}]";
    assert_eq!(value(&project(""), 0, template), json!([true, true, 1.1, "10", 1.1, [1.1], 1.1, "1.10"]));
}

#[test]
fn the_fleet_is_copied_only_for_a_template_that_reads_it() {
    let project = project("");
    assert_eq!(value(&project, 0, "nodes: {% if false %}{{ nodes }}{% endif %}x"), json!({"nodes": "x"}));
    assert!(!project.engine.context.has_copied_fleet());
    let template = "{% from 'parts/peers.j2' import last %}[{{ node.name }}, {{ last() }}]";
    assert_eq!(value(&project, 0, template), json!(["cp-1", "w-2"]));
    assert!(project.engine.context.has_copied_fleet());
}

#[test]
fn the_run_that_is_stopped_to_copy_the_fleet_leaves_no_trace() {
    let project = project("");
    let template = "[{{ vars.mtu }}, {{ vars.token }}, {{ node.name if nodes is undefined else 1 }}]";
    let run = project.engine.run(&Source::new("t", template), &project.nodes[0], &project.nodes);
    let document = &run.documents.unwrap()[0];
    let hidden: Vec<bool> = document.items().iter().map(|item| item.location.source.is_secret()).collect();
    assert_eq!((hidden, run.reads.node), (vec![false, true, false], vec![]));
}

#[test]
fn a_secret_of_another_node_is_secret_in_every_run() {
    let project = project("");
    for node in 0..2 {
        let document = &run(&project, node, "{{ nodes[2].vars.token | upper }}").unwrap()[0];
        assert!(document.text() == Some("HUNTER2-HUNTER2") && document.location.source.is_secret());
    }
}
