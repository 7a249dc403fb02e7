//! Expressions whose plain reading is not what MiniJinja or a token would give.

use serde_json::json;

use super::{project, run, value};

const MACRO: &str = "{% macro m() %}{{ vars.text }}{% endmacro %}{% set c %}user:{{ vars.text }}{% endset %}";

/// Each expression prints its text, or fails with a message that has the text after `!`.
#[track_caller]
fn assert_gives(cases: &[(&str, &str)]) {
    let project = project("abc");
    let mut wrong = String::new();
    for (expression, expected) in cases {
        let outcome = match run(&project, 0, &format!("{MACRO}\"{{{{ {expression} }}}}\"")) {
            Ok(documents) => documents[0].text().unwrap().to_owned(),
            Err(error) => format!("!{}", error.message),
        };
        let is_right = match expected.strip_prefix('!') {
            Some(words) => outcome.starts_with('!') && outcome.contains(words),
            None => outcome == *expected,
        };
        if !is_right {
            wrong += &format!("{expression} gives {outcome}, and not {expected}\n");
        }
    }
    assert!(wrong.is_empty(), "{wrong}");
}

#[test]
fn what_a_macro_a_block_or_a_filter_gives_is_text() {
    assert_gives(&[
        ("c | b64encode", "dXNlcjphYmM="),
        ("vars.text | indent(2) | b64encode", "YWJj"),
        ("m() == 'abc'", "true"),
        ("m() != m()", "false"),
        ("m() | length", "3"),
        ("m() | replace('b', 'x')", "axc"),
        ("c | replace('r:a', '-')", "use-bc"),
        ("c[3:6] ~ c[0]", "r:au"),
        ("'r:a' in c", "true"),
        ("m() in ['abc']", "true"),
        ("{'abc': 1}[m()]", "1"),
        ("c is startingwith 'user:a'", "true"),
        ("c | split(':') | last", "abc"),
        ("[c, m(), 'abc'] | unique | sort | join(' ')", "abc user:abc"),
        ("[c, m()] | select('eq', 'abc') | map('length') | first", "3"),
        ("vars.list | tojson | length", "7"),
        ("vars.list | tojson == '[\"a\",1]'", "true"),
        ("'y' if '' | indent else 'n'", "n"),
        ("[c] | tojson", "[\"user:abc\"]"),
    ]);
}

#[test]
fn a_block_stays_structure_and_its_values_stay_values() {
    let project = project("x\nb: 1");
    let pair =
        "{% macro pair(k) %}\n{{ k }}: {{ vars.text }}\nn{{ k }}: {{ vars.mtu }}\nz{{ k }}: {{ none }}\n{% endmacro %}";
    let inner = json!({"a": "x\nb: 1", "na": 9000, "za": null});
    for body in [
        "top:\n  {{ pair('a') | trim | indent(2) }}\n",
        "top:{% filter indent(2) %}{{ pair('a') }}{% endfilter %}",
        "top:{{ pair('A') | lower | indent }}",
        "top:{{ ([pair('a')] | join ~ '') | indent | string }}",
    ] {
        assert_eq!(value(&project, 0, &format!("{pair}{body}")), json!({"top": inner}), "{body}");
    }
    let template = "{% set c %}a: HOLE{% endset %}{{ c | replace('HOLE', vars.text) }}";
    assert_eq!(value(&project, 0, template), json!({"a": "x\nb: 1"}));
    let documents = run(&project, 0, &format!("{pair}\n\n{{{{ pair('a') }}}}")).unwrap();
    assert_eq!(documents[0].get("na").unwrap().location.line(), Some(3));
}

#[test]
fn a_misspelt_attribute_is_an_error() {
    assert_gives(&[
        ("nodes | map(attribute='adress') | list | length", "!`node.adress` is undefined"),
        ("nodes | selectattr('rol', 'eq', 'worker') | list", "!`node.rol` is undefined"),
        ("nodes | rejectattr('adress', 'defined') | list", "!`node.adress` is undefined"),
        ("nodes | selectattr('vars.txt') | list", "!no item of the list has `vars.txt`"),
        ("[{'a': 1}] | sort(attribute='b')", "!no item of the list has `b`"),
        ("[{'a': 1}] | sum(attribute='b')", "!no item of the list has `b`"),
        ("[{'a': 1}] | groupby('b')", "!no item of the list has `b`"),
        ("nodes | join(',', attribute='address')", "!an item of the list has no `address`"),
        ("nodes | map(attribute='address') | join(',')", "!undefined"),
        ("[vars.nope, 'x'] | join(',')", "!`vars.nope` is undefined"),
        ("[vars.nope, 1] | max", "!`vars.nope` is undefined"),
        ("vars.nope is eq 1", "!`vars.nope` is undefined"),
        ("nodes | selectattr('address', 'defined') | map(attribute='name') | join", "cp-1"),
        ("nodes | selectattr('vars.text', 'eq', 'abc') | list | length", "1"),
        ("nodes | selectattr('mac') | list | length", "0"),
        ("nodes | selectattr('vars.gpu', 'defined') | list | length", "0"),
        ("nodes | map(attribute='vars.gpu', default='-') | join", "---"),
        ("['a' if false, 'b'] | join", "b"),
    ]);
}

#[test]
fn booleans_and_nulls_are_spelled_as_in_yaml() {
    assert_gives(&[
        ("'gate=' ~ vars.on", "gate=true"),
        ("true ~ ''", "true"),
        ("[true, false] | join(',')", "true,false"),
        ("vars.on | string", "true"),
        ("vars.on | b64encode", "dHJ1ZQ=="),
        ("'%s=%s' | format('a', vars.on)", "a=true"),
        ("'x' | replace('x', false)", "false"),
        ("[true] | map('string') | first", "true"),
        ("[true, none, 1] ~ ''", "[true, null, 1]"),
        ("true in 'is true'", "true"),
        ("'user:' ~ vars.nothing", "!a null value cannot be part of a text"),
        ("[none] | join", "!a null value"),
        ("vars.nothing | upper", "!a null value"),
        ("'%s' | format(none)", "!a null value"),
    ]);
}

#[test]
fn numbers_and_versions_are_compared_as_such() {
    assert_gives(&[
        ("vars.half == 0.5", "true"),
        ("vars.half < 0.6", "true"),
        ("vars.half > 1", "false"),
        ("0.5 in [vars.half]", "true"),
        ("vars.half * 4", "2.0"),
        ("vars.half + 1", "1.5"),
        ("[vars.half, 1] | sum", "1.5"),
        ("[0.6, vars.half, 0.4] | sort | join(' ')", "0.4 0.50 0.6"),
        ("vars.half is number", "true"),
        ("vars.version + '.0'", "1.10.0"),
        ("vars.version >= '1.9'", "true"),
        ("vars.version >= 1.9", "!in one order as numbers and in another as versions"),
        ("vars.half < '0.6'", "!in one order as numbers and in another as versions"),
        ("vars.vlan + 1", "!may be octal"),
        ("vars.mode == 420", "true"),
        ("node.talos >= 'v1.9.0'", "true"),
        ("'v1.9' < node.contract <= 'v1.12'", "true"),
        ("'v1.14.0-rc.2' < 'v1.14.0-rc.10' < 'v1.14.0'", "true"),
        ("node.kubernetes is gt '1.4.0'", "true"),
        ("nodes | selectattr('talos', 'ge', 'v1.9.0') | list | length", "3"),
        ("['v1.13.0', 'v1.9.5'] | max", "v1.13.0"),
        ("([{'v': 'v1.9'}, {'v': 'v1.13'}] | sort(attribute='v', reverse=true))[0].v", "v1.13"),
        ("node.contract >= 1.9", "!values of type string and number have no order"),
        ("['10.0.0.9', '10.0.0.10'] | sort | first", "10.0.0.10"),
    ]);
}

#[test]
fn a_template_cannot_call_the_filters_that_print() {
    assert_gives(&[("'a: b' | own(0)", "!filter own is unknown"), ("['a'] | map('own', 0)", "!filter own is unknown")]);
}
