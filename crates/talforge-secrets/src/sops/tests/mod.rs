//! SOPS files: round trips, tampering, a fuzz of the reader, and both directions against the real `sops`.

mod markers;
mod rules;

use std::fs;
use std::process::Command;

use super::encrypt::respelled;
use super::*;

const SAMPLE: &str = r#"# talforge: when multidoc
# About the file.
machine: # beside a map
  token: hunter2 # beside a value
  mtu: 1500
  ratio: 0.5
  dhcp: true
  answer: yes
  empty: ""
  nothing: null
  none: []
  certSANs:
    # about an item
    - a.example # beside an item
    - "7"
    # after the items
  files:
    # about a map item
    - path: /var/a
      # about its content
      content: |
        # no comment
        two: "lines" é

      options: [bind, rw]
  note_unencrypted: visible
# the end
---
kind: RegistryAuthConfig
password: "p: w # x"
"#;

fn file(text: &str) -> Arc<Source> {
    Source::new("a.yaml", text)
}

fn values(text: &str) -> Vec<String> {
    yaml::parse(&file(text)).unwrap().iter().map(to_json).collect()
}

fn comments(text: &str) -> Vec<&str> {
    let mut comments: Vec<_> = text.lines().filter_map(|line| Some(line.split_once("# ")?.1)).collect();
    comments.retain(|comment| !comment.starts_with('x'));
    comments.sort_unstable();
    comments
}

/// A folder with a key, and a `.sops.yaml` whose one rule has these further settings.
struct Folder {
    dir: tempfile::TempDir,
    keys: Keys,
}

impl Folder {
    fn new(settings: &str) -> Self {
        let (dir, key) = (tempfile::tempdir().unwrap(), Keys::generate());
        let keys = Keys::parse(&key);
        let recipient = keys.recipients().remove(0);
        let rules = format!("creation_rules:\n- {{path_regex: ^other/, pgp: x}}\n- {{age: {recipient}, {settings}}}\n");
        fs::write(dir.path().join(".sops.yaml"), rules).unwrap();
        fs::write(dir.path().join("keys.txt"), key).unwrap();
        Self { dir, keys }
    }

    fn try_encrypt(&self, name: &str, text: &str) -> Result<String, Diagnostic> {
        let dir = self.dir.path().canonicalize().unwrap();
        let rule = Rule::from_config(&dir.join(".sops.yaml"), &dir.join(name), None).unwrap().unwrap();
        encrypt(&Source::new(name, text), &rule)
    }

    fn encrypt(&self, name: &str, text: &str) -> String {
        self.try_encrypt(name, text).unwrap()
    }

    fn sops(&self, action: &str, name: &str, text: &str) -> String {
        String::from_utf8(self.sops_bytes(action, name, text.as_bytes())).unwrap()
    }

    fn sops_bytes(&self, action: &str, name: &str, bytes: &[u8]) -> Vec<u8> {
        let text = String::from_utf8_lossy(bytes);
        fs::write(self.dir.path().join(name), bytes).unwrap();
        let mut command = Command::new("sops");
        command.current_dir(&self.dir).env("SOPS_AGE_KEY_FILE", "keys.txt").args([action, name]);
        let output = command.output().expect("sops is installed");
        assert!(output.status.success(), "{}\n{text}", String::from_utf8_lossy(&output.stderr));
        output.stdout
    }
}

const SETTINGS: [&str; 7] = [
    "",
    "encrypted_regex: ^(token|content|password|certSANs)$",
    "encrypted_regex: ^(token|files)$, mac_only_encrypted: true",
    "unencrypted_regex: ^(kind|files)$",
    "encrypted_suffix: ord",
    "encrypted_comment_regex: about its|beside a value",
    "unencrypted_comment_regex: about its|about an item",
];

#[test]
fn values_and_comments_survive_every_kind_of_rule() {
    for settings in SETTINGS {
        let folder = Folder::new(settings);
        let encrypted = file(&folder.encrypt("a.yaml", SAMPLE));
        assert!(is_encrypted(&encrypted) && encrypted.text().starts_with("# talforge: when multidoc\n"));
        let clear = decrypt(&encrypted, &folder.keys).unwrap().text();
        assert_eq!((values(&clear), comments(&clear)), (values(SAMPLE), comments(SAMPLE)), "{settings}");
    }
}

#[test]
fn by_default_only_keys_are_left_clear() {
    let encrypted = Folder::new("").encrypt("a.yaml", SAMPLE);
    for secret in ["hunter2", "a.example", "no comment", "beside", "the end", "RegistryAuthConfig"] {
        assert!(!encrypted.contains(secret), "{secret}");
    }
    assert!(encrypted.contains("note_unencrypted: visible"));
}

#[test]
fn hidden_values_keep_their_lines_on_disk() {
    let folder = Folder::new("encrypted_regex: ^(token|password)$");
    let encrypted = file(&folder.encrypt("a.yaml", SAMPLE));
    let opened = decrypt(&encrypted, &folder.keys).unwrap();
    let hidden: Vec<_> = opened.hidden.iter().map(|value| (value.path.join("."), value.text.as_str())).collect();
    assert_eq!(hidden, [("machine.token".to_owned(), "hunter2"), ("password".to_owned(), "p: w # x")]);
    let password = &opened.documents[1].get("password").unwrap().location;
    assert!(encrypted.text().lines().nth(password.line().unwrap() as usize - 1).unwrap().starts_with("password: ENC["));
    assert!(password.source.is_secret());
    assert!(!opened.documents[1].get("kind").unwrap().location.source.is_secret());
    let comments: Vec<_> = opened.comments.in_order().into_iter().map(|comment| comment.text.as_str()).collect();
    assert_eq!(comments[..2], ["# talforge: when multidoc", "# About the file."]);
}

#[test]
fn spelling_is_kept_or_warned_of() {
    let folder = Folder::new("");
    let text = "version: 1.10\nday: 2024-01-02\npin: 0123\npermissions: 0o644\n";
    let encrypted = folder.encrypt("a.yaml", text);
    let clear = decrypt(&file(&encrypted), &folder.keys).unwrap().text();
    assert_eq!(clear, "version: 1.10\nday: \"2024-01-02\"\npin: 83\npermissions: 420\n");
    insta::assert_snapshot!(Diagnostics(respelled(&file(text), &encrypted)), @r"
    a.yaml:3: `pin` is now stored as a decimal number
      help: if it is text, such as a password, put it in quotes and encrypt again
    ");
}

#[test]
fn without_a_key_there_are_only_placeholders() {
    let encrypted = file(&Folder::new("").encrypt("a.yaml", "a: secret\nb: [2, true]\nc_unencrypted: x\n"));
    assert!(matches!(decrypt(&encrypted, &Keys::parse(&Keys::generate())), Err(Error::NoKey(_))));
    assert_eq!(placeholders(&encrypted).unwrap().text(), "a: encrypted\nb:\n  - 1\n  - false\nc_unencrypted: x\n");
}

#[test]
fn tampering_is_an_error_that_is_not_about_keys() {
    let folder = Folder::new("encrypted_regex: ^(a|b)$");
    let encrypted = folder.encrypt("a.yaml", "a: one\nb: two\nc: clear\n");
    let refusal = |text: String| match decrypt(&file(&text), &folder.keys) {
        Err(Error::Invalid(error)) => error.to_string().lines().next().unwrap().to_owned(),
        other => panic!("{other:?}"),
    };
    let first = encrypted.lines().next().unwrap();
    let refusals = [
        refusal(encrypted.replace("c: clear", "c: changed")),
        refusal(encrypted.replace(first, "")),
        refusal(encrypted.replace(first, "a: one")),
        refusal(encrypted.replace(first, &first.replacen('a', "b", 1))),
        refusal(encrypted.replace("FILE-----\n        YWdl", "FILE-----\n        XWdl")),
        refusal(first.to_owned()),
    ];
    insta::assert_snapshot!(refusals.join("\n"), @r"
    a.yaml:5: the MAC does not match: this file was changed after it was encrypted
    a.yaml:5: the MAC does not match: this file was changed after it was encrypted
    a.yaml:1: this value should be encrypted, and is not
    a.yaml:1: this encrypted value was changed or moved
    a.yaml:5: the data key in the `sops` block is damaged
    a.yaml: this file has no `sops` block
    ");
    assert!(is_encrypted(&file(first)), "ciphertext must not pass for a value");
    assert!(!is_encrypted(&file("a: ENC[AES256_GCM, is how it starts\n")));
}

#[test]
fn a_rewritten_file_keeps_its_recipients() {
    let (first, second) = (Keys::parse(&Keys::generate()), Keys::parse(&Keys::generate()));
    let rule = Rule::age([first.recipients(), second.recipients()].concat());
    let opened = decrypt(&file(&encrypt(&file("a: 1\n"), &rule).unwrap()), &first).unwrap();
    let again = encrypt(&file("b: 2\n"), &opened.rule).unwrap();
    assert_eq!(decrypt(&file(&again), &second).unwrap().text(), "b: 2\n");
}

#[test]
fn a_private_key_given_as_recipient_is_not_repeated() {
    let error = encrypt(&file("a: 1\n"), &Rule::age([Keys::generate()])).unwrap_err();
    assert_eq!(error.message, "a recipient is a private key");
}

#[test]
fn fuzzed_files_are_refused_or_give_the_same_values() {
    let folder = Folder::new("");
    let encrypted = folder.encrypt("a.yaml", SAMPLE);
    let texts = |opened: Decrypted| opened.hidden.into_iter().map(|value| value.text).collect::<Vec<_>>();
    let expected = texts(decrypt(&file(&encrypted), &folder.keys).unwrap());
    let pieces = ["\n", "#", "- ", ": ", "]", ",", "---\n", "&a ", "*a", "é", "\"", "sops:", "type:int]", "  ", "<<: "];
    let mut random = fastrand::Rng::with_seed(7);
    let mut refused = 0;
    for _ in 0..600 {
        let mut text = encrypted.clone();
        for _ in 0..random.usize(1..3) {
            let start = text.floor_char_boundary(random.usize(..text.len()));
            let end = text.floor_char_boundary(start + random.choice([0, 1, 5, 200]).unwrap());
            let piece = if random.bool() { "" } else { random.choice(pieces).unwrap() };
            text.replace_range(start..end, piece);
        }
        let source = file(&text);
        let _ = placeholders(&source).map(|opened| opened.text());
        match decrypt(&source, &folder.keys) {
            Ok(opened) => assert_eq!(texts(opened), expected, "{text}"),
            Err(error) => {
                assert!(!error.to_string().contains("hunter2"));
                refused += 1;
            }
        }
    }
    assert!(refused > 100 && refused < 600, "{refused}");
}

#[test]
#[ignore = "needs sops"]
fn real_sops_reads_ours_and_we_read_its() {
    for settings in SETTINGS {
        let folder = Folder::new(settings);
        let clear = folder.sops("decrypt", "a.yaml", &folder.encrypt("a.yaml", SAMPLE));
        assert_eq!((values(&clear), comments(&clear)), (values(SAMPLE), comments(SAMPLE)), "{settings}");
        let clear = decrypt(&file(&folder.sops("encrypt", "a.yaml", SAMPLE)), &folder.keys).unwrap().text();
        assert_eq!((values(&clear), comments(&clear)), (values(SAMPLE), comments(SAMPLE)), "{settings}");
    }
}

#[test]
#[ignore = "needs sops"]
fn real_sops_agrees_on_odd_values_and_other_formats() {
    let odd =
        "a: &a {mode: 0644, f: 1.10, e: 1e21}\nb: {<<: *a, i: .inf}\nt: 2024-01-02T03:04:05+01:00\nx: !!binary aGk=\n";
    let json = r#"{"a": 1, "b": [1.5, true, null, "é\n"], "c": {}}"#;
    for settings in ["", "encrypted_regex: ^(x|c)$"] {
        let folder = Folder::new(settings);
        for (name, text) in [("a.yaml", odd), ("a.json", json)] {
            let theirs = folder.sops("encrypt", name, text);
            let expected = values(&folder.sops("decrypt", name, &theirs));
            assert_eq!(values(&decrypt(&Source::new(name, theirs), &folder.keys).unwrap().text()), expected);
            let clear = folder.sops("decrypt", name, &folder.encrypt(name, text));
            let sorted = |text: &str| yaml::parse(&file(text)).unwrap()[0].to_json();
            assert_eq!(sorted(&clear), sorted(&expected[0]));
        }
    }
    let (folder, name, template) = (Folder::new(""), "a.yaml.j2", "{% if x %}\na: {{ b }}\n{% endif %}");
    assert_eq!(folder.sops("decrypt", name, &folder.encrypt(name, template)), template);
    let theirs = Source::new(name, folder.sops("encrypt", name, template));
    assert_eq!(decrypt(&theirs, &folder.keys).unwrap().text(), template);
}

#[test]
fn what_sops_could_not_read_again_is_refused() {
    let folder = Folder::new("encrypted_regex: ^a$");
    let refusals = [("a.yaml", "a:\n  b: 1\n  b: 2\n"), ("a.json", "{\"a\": 1,\n\"id\": 9007199254740993}")];
    let refusals = refusals.map(|(name, text)| folder.try_encrypt(name, text).unwrap_err());
    insta::assert_snapshot!(refusals.map(|error| format!("{}: {}", error.location.as_ref().unwrap(), error.message)).join("\n"), @r"
    a.yaml:3: this key is set twice
    a.json:2: this number is too large to stay clear in a JSON file of SOPS
    ");
    let encrypted =
        Source::new("a.json", folder.encrypt("a.json", r#"{"a": 9007199254740993, "id": 9007199254740992}"#));
    assert!(decrypt(&encrypted, &folder.keys).unwrap().text().contains("9007199254740993"));
}

#[test]
fn a_comment_that_ends_an_encrypted_block_is_encrypted() {
    let (folder, text) = (Folder::new("encrypted_regex: ^a$"), "a:\n  b: x\n  # was hunter2\nc: y\n");
    let encrypted = folder.encrypt("a.yaml", text);
    assert!(!encrypted.contains("hunter2"));
    assert_eq!(decrypt(&file(&encrypted), &folder.keys).unwrap().text(), text);
}

const BYTES: [&[u8]; 3] = [b"\x00\xff\xfe\x80 binary", "\u{feff}a\r\nb\r\n".as_bytes(), b"\xff\xfea\x00"];

#[test]
fn a_whole_file_comes_back_byte_for_byte_and_is_text_only_if_it_was() {
    let keys = Keys::parse(&Keys::generate());
    let texts = BYTES.map(|bytes| {
        let encrypted =
            Source::new("a.env", encrypt::encrypt_whole("a.env", bytes, &Rule::age(keys.recipients())).unwrap());
        assert_eq!(decrypt(&encrypted, &keys).unwrap().bytes(), bytes);
        open(&encrypted, &keys).map(|opened| opened.source.text().to_owned()).ok()
    });
    assert_eq!(texts, [None, Some("a\nb\n".to_owned()), Some("a".to_owned())]);
}

#[test]
#[ignore = "needs sops"]
fn real_sops_agrees_on_bytes_and_its_flat_formats_are_known() {
    let folder = Folder::new("");
    for bytes in BYTES {
        let theirs = Source::from_bytes("a.bin", &folder.sops_bytes("encrypt", "a.bin", bytes)).unwrap();
        assert_eq!(decrypt(&theirs, &folder.keys).unwrap().bytes(), bytes);
        let ours = encrypt::encrypt_whole("a.bin", bytes, &Rule::age(folder.keys.recipients())).unwrap();
        assert_eq!(folder.sops_bytes("decrypt", "a.bin", ours.as_bytes()), bytes);
    }
    for (name, text) in [("a.env", "A=b\n"), ("a.ini", "[a]\nb = c\n")] {
        let theirs = Source::new(name, folder.sops("encrypt", name, text));
        assert!(open(&theirs, &folder.keys).err().unwrap().to_string().contains("dotenv or INI"));
    }
}
