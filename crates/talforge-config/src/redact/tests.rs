use super::*;

#[test]
fn secrets_are_masked_inside_longer_text_and_where_they_overlap() {
    let mut redactor = Redactor::default();
    redactor.add("tskey-abc");
    redactor.add("abc-def");
    assert_eq!(redactor.text("TS_AUTHKEY=tskey-abc-def x"), "TS_AUTHKEY=<redacted> x");
}

#[test]
fn urls_lose_their_credentials() {
    let text = "é https://me:pw@proxy:80/x 'grpc://omni?jointoken=abc&a=b'";
    let masked = "é https://me:<redacted>@proxy:80/x 'grpc://omni?jointoken=<redacted>&a=b'";
    assert_eq!(Redactor::default().text(text), masked);
}

#[test]
fn a_secret_name_counts_for_masks_for_urls_and_for_storing() {
    for name in ["apiKey", "API_KEY", "auth", "dbPass", "passphrase", "privateKey", "secretName", "credentials"] {
        assert!(sounds_secret(name) && is_named_as_secret(name, "hunter2"), "{name}");
        let url = format!("https://host/?{name}=hunter2&a=b");
        assert_eq!(Redactor::default().text(&url), url.replace("hunter2", Redactor::MASK));
        let mut redactor = Redactor::default();
        redactor.add_named(name, "hunter2");
        assert_eq!(redactor.text("hunter2"), Redactor::MASK, "{name}");
    }
}

#[test]
fn a_doubtful_name_is_masked_but_not_stored_as_a_secret() {
    for name in ["publicKey", "authorization-mode", "pasword"] {
        assert!(sounds_secret(name) && !is_named_as_secret(name, "value"), "{name}");
    }
    assert!(!sounds_secret("hostname") && !is_named_as_secret("anonymous-auth", "false"));
    let mut redactor = Redactor::default();
    redactor.add_named("anonymous-auth", "false");
    assert_eq!(redactor.text("false"), "false");
}

#[test]
fn every_secret_field_of_every_release_has_a_telling_name() {
    fn check(shape: &crate::pack::Shape) {
        let shape = shape.target();
        if let Some(element) = shape.element().filter(|element| !element.target().fields().is_empty()) {
            check(element);
        }
        for field in shape.fields() {
            assert!(!field.is_secret || sounds_secret(field.name), "{}", field.name);
            check(field.shape);
        }
    }
    crate::Pack::all().flat_map(|pack| pack.kinds()).for_each(|kind| check(kind.shape));
}

fn value(text: &str) -> String {
    Redactor::default().node(Node::string(text)).text().unwrap().to_owned()
}

#[test]
fn a_long_secret_is_found_whole_and_in_parts_of_a_line() {
    let long: String = (0..400).map(|number| format!("{number}é\n")).collect();
    let mut redactor = Redactor::default();
    redactor.add(&long);
    let mut later = redactor.clone();
    later.add("0é\n1é-other");
    assert_eq!(later.text(&format!("<{long}> 0é\n1é-other 0é\n1é")), "<<redacted>\n> <redacted> 0é\n1é");
    assert_eq!(redactor.text("0é\n1é-other"), "0é\n1é-other");
}

#[test]
fn the_data_of_a_secret_is_masked_however_it_is_written() {
    let plain = "apiVersion: v1\nkind: Secret\nmetadata: {name: ca}\ndata: {ca.key: HIDE}\n";
    let shown = value(&format!("kind: ConfigMap\ndata: {{a: shown}}\n---\n{plain}"));
    assert_eq!(shown, format!("kind: ConfigMap\ndata: {{a: shown}}\n---\n{}", plain.replace("HIDE", Redactor::MASK)));
    for manifest in [
        "stringData:\n  a: |\n    HIDE\n    HIDE\n  b: \"HIDE\"\n  c: >-\n    HIDE\nkind: 'Secret'\n",
        "\u{feff}# é\r\nkind: Secret\r\ndata:\r\n  a: HIDE\r\n  b: HIDE\r\n",
        r#"{"kind":"List","items":[{"kind":"Secret","data":{"a":"HIDE"}}]}"#,
        "metadata: {labels: &all {a: HIDE}}\nkind: Secret\ndata: *all\n",
        "kind: Secret\ndata: {a: HIDE\n",
        "kind: Secret\ndata:\n  a: {{ .Values.HIDE }}: x\n",
        "  kind: Secret\n  data:\n    a: HIDE\n  ---\n  kind: Secret\n  data:\n    a: HIDE\n",
        "kind: Chart\nvalues: |\n  kind: Secret\n  data: {a: HIDE}\n",
        "kind: Pod\nmetadata: {annotations: {last: \"{\\\"kind\\\":\\\"Secret\\\",\\\"data\\\":{\\\"a\\\":\\\"HIDE\\\"}}\"}}",
    ] {
        assert!(!value(manifest).contains("HIDE"), "{}", value(manifest));
        assert_eq!(value(&go::base64::encode(manifest)), Redactor::MASK, "{manifest}");
    }
    let tree = yaml::parse(&crate::Source::new("", plain)).unwrap().remove(0);
    assert_eq!(Redactor::default().node(tree).to_json()["data"]["ca.key"], Redactor::MASK);
}

#[test]
fn keys_and_credentials_are_masked_by_their_form() {
    let key = "-----BEGIN EC PRIVATE KEY-----\nHIDE\nHIDE\n-----END EC PRIVATE KEY-----\n";
    assert_eq!(value(key), "-----BEGIN EC PRIVATE KEY-----\n<redacted>\n-----END EC PRIVATE KEY-----\n");
    let encoded = go::base64::encode(format!("-----BEGIN CERTIFICATE-----\nshown\n-----END CERTIFICATE-----\n{key}"));
    assert_eq!(value(&format!("tls: {}\n  {}\nnext: 1", &encoded[..76], &encoded[76..])), "tls: <redacted>\nnext: 1");
    for text in [
        "-----BEGIN OPENSSH PRIVATE KEY-----\nHIDE",
        r#"{"k": "-----BEGIN PRIVATE KEY-----\nHIDE\n-----END PRIVATE KEY-----\n"}"#,
        "-----BEGIN PGP PRIVATE KEY BLOCK-----\n\nHIDE\n-----END PGP PRIVATE KEY BLOCK-----",
        "# key\nAGE-SECRET-KEY-1HIDE\n",
        "[Interface]\nPrivateKey = HIDE\n",
        "TS_AUTHKEY=HIDE",
        "users:\n- user:\n    client-key-data: HIDE\n    token: HIDE\n",
        "http://a:HIDE@one,http://b:HIDE@two",
        "https://me:HI/DE#HIDE@host/",
        "https://HIDE:x-oauth-basic@host/",
        "https://HIDE@host/",
        "https://host/a?sv=1&sig=HIDE&X-Amz-Signature=HIDE#access_token=HIDE",
        "me:HIDE@proxy:3128",
    ] {
        assert!(!value(text).contains("HI"), "{}", value(text));
    }
}

#[test]
fn what_a_reviewer_has_to_read_stays() {
    for text in [
        "registry.example:5000/app:v1@sha256:0123",
        "https://[fd00::1]/a@b https://host:6443/@me",
        "kind: SecretStore\nsecretName: tls\nkey: app\nautomountServiceAccountToken: true\nsecret:\n  name: a\n",
        "-----BEGIN CERTIFICATE-----\nMIIBPzCB8qADAgECAhEAkRtEnV0RqgpSrbvAjGnJ\n-----END CERTIFICATE-----\n",
        "admin@example.com",
    ] {
        assert_eq!(value(text), text);
    }
}

#[test]
fn only_the_keys_are_learnt_from_the_document_for_etcd() {
    let text = "apiVersion: v1alpha1\nkind: KubeEtcdEncryptionConfig\n\
        config: {resources: [{resources: [secrets], providers: [{secretbox: {keys: [{name: key2, secret: c2VjcmV0Ym94}]}}]}]}";
    let config = Config::load(&crate::Source::new("node", text), &"v1.14.1".parse().unwrap()).unwrap();
    let mut redactor = Redactor::default();
    redactor.add_config(&config);
    assert_eq!(redactor.text("secrets key2 c2VjcmV0Ym94"), "secrets key2 <redacted>");
}
