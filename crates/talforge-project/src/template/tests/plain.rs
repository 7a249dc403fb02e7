//! Random templates, against MiniJinja as it comes. For harmless values, ours gives the same text or an error.

use fastrand::Rng;
use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, UndefinedBehavior, context};

use super::{project, run};

const PRELUDE: &str = "{% macro m(v, w='q') %}<{{ v }}{{ w }}>{% endmacro %}{% macro id(v) %}{{ v }}{% endmacro %}\
    {% macro around() %}({{ caller('k') }}){% endmacro %}{% set x = 'x' %}{% set ns = namespace(s='', l=[]) %}";

/// Forms with holes: `T` is a text, `N` a number, `L` a list of texts, `B` a condition and `S` statements. The forms
/// without a hole come first, for where nesting has to end.
#[rustfmt::skip]
const GRAMMAR: [(char, usize, &[&str]); 5] = [
    ('T', 7, &[
        "vars.text", "''", "' pad '", "'a-b'", "x", "node.name", "ns.s",
        "m(T)", "m(N, w=T)", "id(T)", "id(N)", "(T ~ T)", "(T ~ N)", "(T + T)", "(T * 2)", "(T)[1:]", "(T)[:N]", "(T)[::-1]",
        "(T)[0]", "T|upper", "T|lower", "T|title", "T|capitalize", "T|trim", "T|trim('<a')", "T|string", "T|reverse",
        "T|indent(2)", "T|indent(2, true)", "T|replace('a', T)", "T|replace(T, '_')", "T|replace('<', '', 1)",
        "T|default('d', true)", "(T or T)", "(T and T)", "(T if B else T)", "L|join(T)", "L|join", "L|first", "L|max",
        "L|min", "'%s=%d'|format(T, N)", "T|first", "T|last", "{T: T}|first", "dict(k=T).k",
    ]),
    ('N', 3, &[
        "1", "2", "vars.net.b",
        "T|length", "L|length", "(N + N)", "(N - N)", "(N * N)", "(N // 2)", "(N % 3)", "(-(N))", "(N ** 2)", "id(N)|int",
        "L|map('length')|sum", "N|abs",
    ]),
    ('L', 2, &[
        "['b', 'a']", "nodes|map(attribute='name')",
        "[T, T]", "[T, T, T]|sort", "L|sort(reverse=true)", "L|unique", "L|reverse|list", "T|split('-')", "T|list", "T|lines",
        "L|map('upper')", "L|select", "L|reject('eq', T)", "L|select('in', L)", "L|select('gt', T)", "(L|list + L|list)",
        "(L|list)[1:]", "L|chain(L)|list", "L|batch(2)|map('join')", "ns.l",
    ]),
    ('B', 2, &[
        "true", "false",
        "T", "L", "(T == T)", "(T != T)", "(T < T)", "(N <= N < N)", "(T in T)", "(T not in L)", "(L|list == L|list)", "(not B)",
        "(B and B)", "(B or B)", "(T is string)", "(T is startingwith(T))", "(N is odd)", "(T is not eq(T))", "(T is lower)",
    ]),
    ('S', 3, &[
        "a", "{{ x }}", "{% raw %}{{ \\ \" }}{% endraw %}",
        "{{ T }}", "{{ N }}", "SS", "S-{{ T }} {#- c -#} S", "{% if B %}S{% endif %}", "{% if B %}S{% elif B %}S{% elif B %}S{% else %}S{% endif %}",
        "{% for x in L %}{{ loop.index }}S{% else %}S{% endfor %}", "{% for x in L if B %}S{{ 'c' if loop.changed(T) }}{% endfor %}",
        "{% for n in nodes if n.name != 'w-1' %}{{ n.name }}S{% endfor %}", "{% for x, y in L|zip(L) %}{{ y }}S{% endfor %}",
        "{% set x = T %}S", "{% set x %}S{% endset %}S", "{% set x | upper | trim %}S{% endset %}S", "{% with x = T, y = N %}{{ y }}S{% endwith %}",
        "{% filter upper %}S{% endfilter %}", "{% filter title | replace('<', T) %}S{% endfilter %}", "{% call(x) around() %}S{% endcall %}",
        "{% set ns.s = ns.s ~ T %}S", "{% set ns.l = ns.l + [T] %}S",
    ]),
];

fn generate(rng: &mut Rng, hole: char, depth: usize) -> String {
    let Some(&(_, leaves, forms)) = GRAMMAR.iter().find(|(name, ..)| *name == hole) else { return hole.into() };
    let form = forms[rng.usize(..if depth == 0 { leaves } else { forms.len() })];
    form.chars().map(|character| generate(rng, character, depth.saturating_sub(1))).collect()
}

#[test]
fn harmless_values_give_what_plain_minijinja_gives() {
    let project = project("Ab-ca");
    let mut plain = Environment::new();
    plain.set_undefined_behavior(UndefinedBehavior::Strict);
    plain.set_syntax(SyntaxConfig::builder().keep_trailing_newline(true).build().unwrap());
    let nodes: Vec<_> = project.nodes.iter().map(|node| context! { name => node.name.clone() }).collect();
    let vars = context! { text => "Ab-ca", net => context! { b => 2 } };
    let names = context! { vars, node => nodes[0].clone(), nodes };
    let (mut rng, mut compared) = (Rng::with_seed(14), 0);
    for _ in 0..1500 {
        let body = generate(&mut rng, 'S', 5);
        // In a literal block, YAML changes nothing of one line.
        let template = format!("{PRELUDE}a: |-\n  [{body}]");
        let ours = run(&project, 0, &template).map(|documents| documents[0].to_json()["a"].clone());
        let theirs = plain.render_str(&template, &names).map(|text| text.replacen("a: |-\n  ", "", 1));
        match (ours, theirs) {
            (Ok(ours), Ok(theirs)) => {
                assert_eq!(ours, theirs, "{body}");
                compared += 1;
            }
            (Ok(ours), Err(error)) => panic!("{body} gives {ours}, where MiniJinja says {error}"),
            (Err(_), _) => {}
        }
    }
    assert!(compared > 1400, "only {compared} templates ran");
}
