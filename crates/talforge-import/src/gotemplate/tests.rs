use super::*;

pub(super) fn json_data() -> serde_json::Value {
    serde_json::json!({
        "Host": "cp-1", "IP": "10.0.0.11", "Token": "hunter2", "Links": ["eth0", "eth1"], "Zones": {"b": 2, "a": 1},
        "Ratio": 1234567.5, "Addr": "10.0.0.11", "URL": "https://[fd00::1]:6443",
    })
}

fn data() -> Value {
    Value::from_json(&json_data(), Value::Map)
}

pub(super) fn run(text: &str) -> Result<Output, Error> {
    Template::parse(text)?
        .run(&data(), &|name| (name == "SITE").then(|| "shed".into()), &|text| ["hunter2", "1234567.5"].contains(&text))
}

fn jinja(text: &str) -> Option<String> {
    let mut template = Template::parse(text).unwrap();
    template.run(&data(), &|_| None, &|_| false).unwrap();
    let field = |path: &[String]| Some(path.iter().fold("vars".to_owned(), |base, key| member(&base, key)));
    template.to_jinja(&Vocabulary { field: &field, text: &|text| Some(literal(text)) })
}

#[test]
fn a_secret_is_followed_through_functions() {
    assert!(run("{{ .Token | b64enc | upper }}").unwrap().is_secret);
    assert!(run("{{ .Ratio }}").unwrap().is_secret);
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
