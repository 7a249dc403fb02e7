//! No template ends the process, and work on `nodes` is done once.

use serde_json::json;
use talforge_config::{Code, Source};

use super::{project, run, value};
use crate::fixture::{VERSIONS, load};
use crate::limits;
use crate::template::trace::Masking;
use crate::template::{Reads, trace};

#[test]
fn long_chains_work_up_to_their_limits() {
    let project = project("");
    let chain = |count| format!("{{% if false %}}{}{{% else %}}last{{% endif %}}", "{% elif false %}".repeat(count));
    assert_eq!(value(&project, 0, &chain(limits::TEMPLATE_BRANCHES)), json!("last"));
    assert!(run(&project, 0, &chain(limits::TEMPLATE_BRANCHES + 1)).unwrap_err().is(Code::LIMIT));
    for (start, step) in [("1", " + 1"), ("'a'", " | upper"), ("false", " or false"), ("1", " if false else 1")] {
        let row = |count| format!("{{{{ {start}{} }}}}", step.repeat(count));
        assert!(run(&project, 0, &row(limits::EXPRESSION_DEPTH)).is_ok(), "{step}");
        assert!(run(&project, 0, &row(20_000)).unwrap_err().is(Code::LIMIT), "{step}");
    }
    for deep in ["not ", "-", "(", "a.", "["] {
        assert!(
            run(&project, 0, &format!("{{{{ {}1 }}}}", deep.repeat(20_000))).unwrap_err().is(Code::LIMIT),
            "{deep}"
        );
    }
}

#[test]
fn a_value_cannot_be_nested_without_end() {
    let project = project("");
    for (step, words) in [
        ("[ns.x]", "nested more than"),
        ("{'a': ns.x}", "nested more than"),
        ("ns.x | batch(1)", "nested more than"),
        ("ns.x + [ns.x]", "limit allows"),
        ("[ns]", "cannot hold a namespace"),
        ("loop", "cannot hold a namespace"),
    ] {
        let template = format!(
            "{{% set ns = namespace(x=[1]) %}}{{% for i in range(99999) %}}{{% set ns.x = {step} %}}{{% endfor %}}"
        );
        let error = run(&project, 0, &template).unwrap_err();
        assert!(error.message.contains(words), "{step}: {error}");
    }
    let lazy = "{% set ns = namespace(x=[1]) %}{% for i in range(9999) %}\
        {% set ns.x = ((ns.x[0:] * 1) | chain([]) | reverse) + [] %}{% endfor %}{{ ns.x }}";
    assert_eq!(value(&project, 0, lazy), json!([1]));
}

#[test]
fn a_large_file_can_be_indented() {
    let text = format!("{}\n", "a".repeat(29)).repeat(170_000);
    let project = load(&format!("{VERSIONS}nodes: [{{name: a, role: worker}}]"), &[("big", &text)]).unwrap();
    assert!(value(&project, 0, "a: |\n  {{ file('big') | indent(2) }}\n")["a"] == text);
}

#[test]
fn work_on_the_fleet_alone_is_done_once() {
    let workers: String = (0..200).map(|number| format!(", {{name: w{number}, role: worker}}")).collect();
    let project = load(&format!("{VERSIONS}nodes: [{{name: cp, role: controlplane}}{workers}]"), &[]).unwrap();
    for (index, body) in [
        "{{ nodes | selectattr('role', 'eq', 'controlplane') | map(attribute='name') | reject('eq', node.name) | join }}",
        "{% for n in nodes %}{% set r = n.role %}{% if r == 'controlplane' %}{{ n.name }}{% endif %}{% endfor %}",
        "{% for n in nodes if n.role == 'controlplane' %}{{ n.name if n != node }}{% endfor %}",
    ]
    .into_iter()
    .enumerate()
    {
        let source = Source::new(index.to_string(), format!("[{{{{ node.name }}}}, {body}]"));
        let first = project.engine.run(&source, &project.nodes[1], &project.nodes);
        assert_eq!(first.documents.unwrap()[0].to_json(), json!(["w0", "cp"]));
        let template = project.engine.environment.get_template(source.name()).unwrap();
        let (steps, _) = trace::record(Masking::Real, Reads::default(), || {
            let steps = |root| template.render_captured(root).unwrap().state().fuel_levels().unwrap().0;
            project.engine.context.render(&project.nodes[2], &project.nodes, steps)
        });
        assert!(steps < 100, "{body} takes {steps} steps");
        let last = project.engine.run(&source, &project.nodes[200], &project.nodes);
        assert_eq!(last.documents.unwrap()[0].to_json(), json!(["w199", "cp"]));
    }
}

#[test]
fn what_depends_on_the_node_is_not_shared() {
    let project = project("");
    for (index, template) in [
        "{% set nodes = [node] %}{{ nodes | map(attribute='name') | first }}",
        "{% set cluster = node %}{% for n in nodes if n.name == cluster.name %}{{ n.name }}{% endfor %}",
        "{% set r = node.name %}{% for n in nodes %}{% if false %}{% set r = 1 %}{% endif %}{{ r if loop.first }}{% endfor %}",
        "{% set n = node.name %}{% for x in nodes %}{% set n = n %}{{ n if loop.first }}{% endfor %}",
        "{% for a in [node] %}{% for n in nodes if n == a %}{{ n.name }}{% endfor %}{% endfor %}",
        "{% set n = node %}{% for x in nodes %}{% for n in [] %}{% endfor %}{{ n.name if loop.first }}{% endfor %}",
        "{% macro m() %}{{ node.name }}{% endmacro %}{% for n in nodes %}{{ m() if loop.first }}{% endfor %}",
    ]
    .into_iter()
    .enumerate()
    {
        let source = Source::new(index.to_string(), template);
        for node in &project.nodes {
            let documents = project.engine.run(&source, node, &project.nodes).documents.unwrap();
            assert_eq!(documents[0].text(), Some(&*node.name), "{template}");
        }
    }
}

#[test]
fn a_shared_result_is_secret_for_every_node() {
    let project = project("");
    let template = "[{{ node.name }}, {{ nodes | map(attribute='vars.token') | first | upper }}, \
        {% for n in nodes %}{{ n.vars.token[1:] }}{% endfor %}]";
    let source = Source::new("t", template);
    for node in &project.nodes {
        let documents = project.engine.run(&source, node, &project.nodes).documents.unwrap();
        let hidden: Vec<bool> = documents[0].items().iter().map(|item| item.location.source.is_secret()).collect();
        assert_eq!(hidden, [false, true, true]);
    }
}
