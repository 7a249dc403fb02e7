use super::*;

fn data() -> Value {
    let json = serde_json::json!({
        "Host": "cp-1", "IP": "10.0.0.11", "Token": "hunter2", "Links": ["eth0", "eth1"], "Zones": {"b": 2, "a": 1},
    });
    Value::from_json(&json, Value::Map)
}

fn run(text: &str) -> Result<Output, Error> {
    Template::parse(text)?.run(&data(), &|name| (name == "SITE").then(|| "shed".into()), &|text| text == "hunter2")
}

fn jinja(text: &str) -> Option<String> {
    let mut template = Template::parse(text).unwrap();
    template.run(&data(), &|_| None, &|_| false).unwrap();
    let field = |path: &[String]| Some(path.iter().fold("vars".to_owned(), |base, key| member(&base, key)));
    template.to_jinja(&Vocabulary { field: &field, text: &|text| Some(literal(text)) })
}

#[test]
fn templates_print_what_go_prints() {
    for (template, printed) in [
        ("a \n{{- .Host -}}\n b{{/* gone */}}", "acp-1b"),
        (
            r#"{{ $n := last (splitList "." .IP) }}{{ add $n 100 }} {{ printf "%03d-%s" (atoi $n) .Host }}"#,
            "111 011-cp-1",
        ),
        ("{{ range $k, $v := .Zones }}{{ $k }}={{ $v }},{{ end }}", "a=1,b=2,"),
        ("{{ range $i, $l := .Links }}{{ if $i }}{{ break }}{{ end }}{{ $.Host }}/{{ . }}{{ end }}", "cp-1/eth0"),
        (r#"{{ index .Zones "c" }} {{ index .Zones "c" | default 7 }} {{ .Links }}"#, "<no value> 7 [eth0 eth1]"),
        (r#"{{ if eq .Host "a" "b" }}1{{ else if and .Links (not "") }}2{{ else }}3{{ end }}"#, "2"),
        (
            r#"{{ with index .Zones "c" }}{{ . }}{{ else }}none{{ end }} {{ env "SITE" | upper | quote }}"#,
            "none \"SHED\"",
        ),
        (
            r#"{{ define "x" }}<{{ . }}>{{ end }}{{ $s := "" }}{{ range .Links }}{{ $s = print $s . }}{{ end }}{{ template "x" $s }}"#,
            "<eth0eth1>",
        ),
        (
            r#"{{ semverCompare ">=1.12, <1.14" "v1.13.2" }} {{ .Zones | toJson }} {{ .IP.Is6 }}"#,
            r#"true {"a":1,"b":2} false"#,
        ),
    ] {
        assert_eq!(run(template).unwrap().text, printed, "{template}");
    }
}

#[test]
fn a_secret_is_followed_through_functions() {
    assert!(run("{{ .Token | b64enc | upper }}").unwrap().is_secret);
    assert!(!run("{{ if .Token }}{{ .Host }}{{ end }}").unwrap().is_secret);
}

#[test]
fn faults_are_named_with_their_line() {
    for (template, line, message) in [
        ("a\n{{ .Missing }}", 2, "there is no key `Missing`"),
        ("\n\n{{ now }}", 3, "talforge cannot run `now` with these arguments"),
        ("{{ if .Host }}", 1, "a block has no `end`"),
        ("{{ div 1 0 }}", 1, "talforge cannot run `div` with these arguments"),
        (r#"{{ define "a" }}{{ template "a" }}{{ end }}{{ template "a" }}"#, 1, "it runs too long or prints too much"),
        (&format!("{{{{ {}", "(".repeat(100_000)), 1, "it is nested more than 64 deep"),
    ] {
        let error = run(template).err().unwrap();
        assert_eq!((error.line(template), error.message.as_str()), (line, message));
    }
}

#[test]
fn go_field_names_find_their_yaml_keys() {
    let json =
        serde_json::json!({"machine": {"install": {"image": "i", "disk": "d"}}, "cluster": {"clusterName": "c"}});
    let text = "{{ .MachineConfig.MachineInstall.InstallImage }} {{ .ClusterConfig.ClusterName }}{{ .MachineConfig.MachineEnv }}";
    let output =
        Template::parse(text).unwrap().run(&Value::from_json(&json, Value::Config), &|_| None, &|_| false).unwrap();
    assert_eq!(output.text, "i c");
    assert_eq!(Vec::from_iter(output.unset), [".MachineConfig.MachineEnv"]);
}

#[test]
fn translations_read_like_the_original() {
    for (template, translated) in [
        ("a: {{ .Host | quote }}", r#"a: "{{ vars.Host }}""#),
        ("{{- range .Links }}{{ . }}{{- end }}", "{%- for item in vars.Links %}{{ item }}{%- endfor %}"),
        (r#"{{ if index .Zones "a-b" }}x{{ end }}"#, r#"{% if vars.Zones["a-b"] | default(none) %}x{% endif %}"#),
        (r#"{{ printf "%s.lan" .Host | upper }}"#, r#"{{ (vars.Host ~ ".lan") | upper }}"#),
        ("${#list}", "${% raw %}{{% endraw %}#list}"),
    ] {
        assert_eq!(jinja(template).as_deref(), Some(translated));
    }
    assert_eq!(jinja("{{ .Host | sha256sum }}"), None);
}
