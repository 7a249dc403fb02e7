//! One table of templates and their results, which both this crate and Go itself must give.

use std::process::Command;

use super::tests::{json_data, run};

/// Each template, and what it prints for [`json_data`] with `SITE=shed` in the environment. None if it fails.
#[rustfmt::skip]
const CASES: &[(&str, Option<&str>)] = &[
    (
        "a \n{{- .Host -}}\n b{{/* gone */}}",
        Some("acp-1b"),
    ),
    (
        "a\u{a0} {{- 1 }} {{-3}} {{- /* gone */ -}} \u{a0}b",
        Some("a\u{a0}1 -3\u{a0}b"),
    ),
    (
        r#"{{ $n := last (splitList "." .IP) }}{{ add $n 100 }} {{ printf "%03d-%s" (atoi $n) .Host }}"#,
        Some("111 011-cp-1"),
    ),
    (
        "{{ range $k, $v := .Zones }}{{ $k }}={{ $v }},{{ end }}",
        Some("a=1,b=2,"),
    ),
    (
        "{{ range $i, $l := .Links }}{{ if $i }}{{ break }}{{ end }}{{ $.Host }}/{{ . }}{{ end }}",
        Some("cp-1/eth0"),
    ),
    (
        "{{ range 3 }}{{ if eq . 1 }}{{ continue }}{{ end }}{{ . }}{{ end }}{{ range list }}x{{ else }}-{{ end }}",
        Some("02-"),
    ),
    (
        r#"{{ $l := "" }}{{ range $l = .Links }}{{ end }}{{ $l }}"#,
        Some("eth1"),
    ),
    (
        r#"{{ index .Zones "c" }} {{ index .Zones "c" | default 7 }} {{ .Links }} {{ .Zones }}"#,
        Some("<no value> 7 [eth0 eth1] map[a:1 b:2]"),
    ),
    (
        r#"{{ if eq .Host "a" "b" }}1{{ else if and .Links (not "") }}2{{ else }}3{{ end }}"#,
        Some("2"),
    ),
    (
        r#"{{ with index .Zones "c" }}{{ . }}{{ else }}none{{ end }} {{ env "SITE" | upper | quote }}"#,
        Some(r#"none "SHED""#),
    ),
    (
        r#"{{ define "x" }}<{{ . }}>{{ end }}{{ $s := "" }}{{ range .Links }}{{ $s = print $s . }}{{ end }}{{ template "x" $s }}"#,
        Some("<eth0eth1>"),
    ),
    (
        r#"{{ block "x" .Host }}[{{ . }}]{{ end }} {{ with $z := .Zones }}{{ $z.a }}{{ (dict "k" .).k.b }}{{ end }}"#,
        Some("[cp-1] 12"),
    ),
    (
        "{{ .Addr.Is6 }} {{ .Addr.String }} {{ .URL.Host }} {{ .URL.Hostname }} {{ .URL.Port }}",
        Some("false 10.0.0.11 [fd00::1]:6443 fd00::1 6443"),
    ),
    (
        "{{ .Missing }}",
        None,
    ),
    (
        "{{ div 1 0 }}",
        None,
    ),
    (
        "{{ index .Links 2 }}",
        None,
    ),
    (
        r#"{{ lt 1 "a" }}"#,
        None,
    ),
    (
        r#"{{ slice "abc" 1 }}"#,
        None,
    ),
    (
        "{{ 0x10 }} {{ 010 }} {{ 1_000 }} {{ 1.0 }} {{ 1e7 }} {{ 0.00001 }} {{ .Ratio }}",
        Some("16 8 1000 1 1e+07 1e-05 1.2345675e+06"),
    ),
    (
        r#"{{ or 0 "" "a" }} {{ and 1 0 (fail "x") }} {{ coalesce 0 "" }} {{ ternary "y" "n" true }} {{ empty .Links }}"#,
        Some("a 0 <no value> y false"),
    ),
    (
        r#"{{ lt 1 2 }} {{ le "b" "a" }} {{ ne 1 2 }} {{ all 1 "" }} {{ any 1 "" }} {{ kindOf .Zones }} {{ kindIs "int" 1 }}"#,
        Some("true false true false true map true"),
    ),
    (
        r#"{{ int "12" }} {{ int "010" }} {{ int "1.0" }} {{ int "1.5" }} {{ int 2.9 }} {{ int "x" }} {{ atoi "010" }}"#,
        Some("12 8 1 0 2 0 10"),
    ),
    (
        r#"{{ sub 1 3 }} {{ mul 2 "3" }} {{ div -7 2 }} {{ mod -7 2 }} {{ max 1 5 }} {{ min 4 2 }} {{ add1 1 }}"#,
        Some("-2 6 -3 -1 5 2 2"),
    ),
    (
        "{{ until 3 }} {{ until -2 }} {{ untilStep 1 8 3 }} {{ untilStep 3 0 -1 }} {{ untilStep 3 0 1 }}",
        Some("[0 1 2] [0 -1] [1 4 7] [3 2 1] []"),
    ),
    (
        r#"{{ printf "%05d|%4s|%x|%X|%t|%v|%q|%%" -12 "é" 255 255 true .Links "a\"b" }}"#,
        Some(r#"-0012|   é|ff|FF|true|[eth0 eth1]|"a\"b"|%"#),
    ),
    (
        r#"{{ print 1 2 "a" 3 nil }}|{{ println 1 nil "a" }}|{{ cat 1 nil "a" }}|{{ toString nil }}"#,
        Some("1 2a3 <nil>|1 <nil> a\n|1 a|<nil>"),
    ),
    (
        r#"{{ quote 1 nil "a\n<é>" }} {{ squote "a" 2 }} {{ b64dec "AQ==" | quote }}"#,
        Some(r#""1" "a\n<é>" 'a' '2' "\x01""#),
    ),
    (
        r#"{{ title "ab-cd e_f o'x" }} {{ lower "AB" }} {{ trim " a " }} {{ nospace " a b " }} {{ trimAll "-" "-a-" }}"#,
        Some("Ab-Cd E_f O'X ab a ab a"),
    ),
    (
        r#"{{ trimPrefix "v" "v1" }} {{ trimSuffix "/" "a/" }} {{ replace "." "-" .IP }} {{ repeat 2 "ab" }}"#,
        Some("1 a 10-0-0-11 abab"),
    ),
    (
        r#"{{ substr 1 3 "abcd" }} {{ substr 1 9 "abc" }} {{ trunc 2 "abc" }} {{ trunc -2 "abc" }} {{ trunc -9 "abc" }}"#,
        Some("bc bc ab bc abc"),
    ),
    (
        r#"{{ trunc 3 "éab" }} {{ trunc -2 "éab" }} {{ substr 2 3 "éab" }} {{ len "é" }}"#,
        Some("éa ab a 2"),
    ),
    (
        r#"{{ indent 2 "a\nb" }}{{ nindent 1 "c" }}"#,
        Some("  a\n  b\n c"),
    ),
    (
        r#"{{ base "/a/b/" }} {{ base "" }} {{ base "/" }} {{ dir "/a/b" }} {{ dir "a" }} {{ dir "/a" }} {{ dir "./a//../b/c" }}"#,
        Some("b . / /a . / b"),
    ),
    (
        r#"{{ contains "p-" .Host }} {{ hasPrefix "x" .Host }} {{ hasSuffix "1" .Host }} {{ (split "." .IP)._3 }}"#,
        Some("true false true 11"),
    ),
    (
        r#"{{ splitList "" "ab" }} {{ splitList "," "" | len }} {{ join "," (list 1 nil "a") }}"#,
        Some("[a b] 1 1,a"),
    ),
    (
        r#"{{ regexMatch "^cp" .Host }} {{ regexFind "[0-9]+" .Host }} {{ regexReplaceAll "(.)-" .Host "${1}_" }}"#,
        Some("true 1 cp_1"),
    ),
    (
        r#"{{ regexSplit "[.]" .IP 2 }} {{ regexSplit "[.]" .IP -1 }} {{ regexSplit "[.]" .IP 0 }}"#,
        Some("[10 0.0.11] [10 0 0 11] []"),
    ),
    (
        r#"{{ b64enc "ab" }} {{ sha256sum "a" | trunc 8 }}"#,
        Some("YWI= ca978112"),
    ),
    (
        r#"{{ .Zones | toJson }} {{ toJson "<&>" }} {{ toRawJson "<" }} {{ toJson (list 1.0 1.5 nil) }}"#,
        Some(r#"{"a":1,"b":2} "\u003c\u0026\u003e" "<" [1,1.5,null]"#),
    ),
    (
        r#"{{ toPrettyJson (dict "a" (list 1) "b" dict) }}"#,
        Some("{\n  \"a\": [\n    1\n  ],\n  \"b\": {}\n}"),
    ),
    (
        r#"{{ (fromJson "{\"a\": 10000000}").a }} {{ fromJson "[1]" | toJson }}"#,
        Some("1e+07 [1]"),
    ),
    (
        r#"{{ first .Links }} {{ last list }} {{ rest .Links }} {{ initial .Links }} {{ has "eth1" .Links }} {{ slice .Links 1 }}"#,
        Some("eth0 <no value> [eth1] [eth0] true [eth1]"),
    ),
    (
        "{{ append .Links 1 }} {{ prepend .Links 1 }} {{ reverse .Links }} {{ concat .Links (list 1) }}",
        Some("[eth0 eth1 1] [1 eth0 eth1] [eth1 eth0] [eth0 eth1 1]"),
    ),
    (
        r#"{{ compact (list 0 "" 1) }} {{ without .Links "eth0" }} {{ uniq (list 1 "1" 1) }}"#,
        Some("[1] [eth1] [1 1]"),
    ),
    (
        r#"{{ sortAlpha (list 10 9 nil "a") }} {{ toStrings (list 1 nil) }}"#,
        Some("[10 9 a] [1]"),
    ),
    (
        r#"{{ get .Zones "c" }}|{{ hasKey .Zones "a" }} {{ keys .Zones | sortAlpha }} {{ pick .Zones "a" }} {{ omit .Zones "a" }}"#,
        Some("|true [a b] map[a:1] map[b:2]"),
    ),
    (
        r#"{{ dict "a" 1 "b" }} {{ dig "Zones" "a" 0 . }} {{ dig "Zones" "c" "none" . }}"#,
        Some("map[a:1 b:] 1 none"),
    ),
    (
        r#"{{ semverCompare ">=1.12, <1.14" "v1.13.2" }} {{ semverCompare "<1.12 || 1.13.x" "1.13.2" }}"#,
        Some("true true"),
    ),
    (
        r#"{{ semverCompare ">1.13" "1.13.2" }} {{ semverCompare "<=1.13" "1.13.2" }} {{ semverCompare "=1.13.0" "1.13" }}"#,
        Some("false true true"),
    ),
    (
        r#"{{ semverCompare "~1.12.3" "1.13.0" }} {{ semverCompare "^1.12" "1.13.0" }} {{ semverCompare "^0.2.1" "0.3.0" }}"#,
        Some("false true false"),
    ),
    (
        r#"{{ semverCompare ">=1.12" "v1.14.0-rc.1" }} {{ semverCompare ">=1.14.0-0" "v1.14.0-rc.1" }}"#,
        Some("false true"),
    ),
    (
        r#"{{ semverCompare "<1.14.0-rc.2" "1.14.0-rc.10" }} {{ semverCompare ">1.14.0-rc.2" "1.14.0" }}"#,
        Some("false true"),
    ),
    (
        r#"{{ semverCompare "!=1.13.0" "1.14.0-rc.1" }} {{ semverCompare "!=1.13" "1.14.0-rc.1" }}"#,
        Some("true false"),
    ),
];

fn assert_as_in_the_table(results: &[Option<String>]) {
    assert_eq!(results.len(), CASES.len());
    let mut wrong = String::new();
    for ((template, expected), result) in CASES.iter().zip(results) {
        if result.as_deref() != *expected {
            wrong += &format!("{template}\n  gives {result:?}\n  and not {expected:?}\n");
        }
    }
    assert!(wrong.is_empty(), "{wrong}");
}

#[test]
fn templates_print_what_the_table_says() {
    let results: Vec<_> = CASES.iter().map(|(template, _)| run(template).ok().map(|output| output.text)).collect();
    assert_as_in_the_table(&results);
}

#[test]
#[ignore = "needs Go"]
fn real_go_prints_what_the_table_says() {
    let dir = tempfile::tempdir().unwrap();
    let templates: Vec<_> = CASES.iter().map(|(template, _)| template).collect();
    for (name, text) in [
        ("go.mod", "module templates\ngo 1.24\nrequire github.com/Masterminds/sprig/v3 v3.3.0\n"),
        ("main.go", include_str!("../../testdata/templates.go")),
        ("cases.json", &serde_json::json!({"data": json_data(), "templates": templates}).to_string()),
    ] {
        fs_err::write(dir.path().join(name), text).unwrap();
    }
    let mut go = Command::new("go");
    let output =
        go.args(["run", "-mod=mod", ".", "cases.json"]).env("SITE", "shed").current_dir(&dir).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_as_in_the_table(&serde_json::from_slice::<Vec<_>>(&output.stdout).unwrap());
}
