//! What a marker comment covers.

use std::collections::BTreeSet;

use talforge_config::yaml::Comments;

use super::super::markers::doubtful;
use super::*;

/// The values, which are all named `v…`, that can be read in an encrypted file.
fn clear_values(encrypted: &str) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    for mut document in yaml::parse(&file(encrypted)).unwrap() {
        document.visit_mut(&mut |node| {
            found.extend(node.text().filter(|text| text.starts_with("v_")).map(|text| text.trim().to_owned()));
        });
    }
    found
}

fn is_doubtful(text: &str) -> bool {
    let source = file(text);
    let documents = yaml::parse(&source).unwrap();
    doubtful(&source, &documents, &Comments::of(&source, &documents), &scope::Scope::marked("a mark")).is_some()
}

#[test]
fn a_marker_covers_one_entry_of_its_own_map_or_list() {
    let folder = Folder::new("unencrypted_comment_regex: a mark");
    for (text, expected) in [
        ("a:\n  - b: v_1 # a mark\n    c: v_2\n", "v_1"),
        ("a:\n  - b: # a mark\n      c: v_1\n    d: v_2\n", "v_1"),
        ("a:\n  # a mark\n  - b: v_1\n    c: v_2\n  - v_3\n", "v_1 v_2"),
        ("a:\n  - {b: v_1, c: v_2} # a mark\n  - v_3\n", "v_1 v_2"),
        ("a: [v_1, v_2] # a mark\nb: v_3\n", "v_1"),
        ("a: [] # a mark\nb: v_1\n", ""),
        ("a:\n  b: v_1\n  # a mark\n\nc:\n  d: v_2\n", ""),
        ("a:\n  b: v_1\n\n  # a mark\nc: v_2\n", ""),
        ("a:\n  - b: v_1\n    # a mark\n  - b: v_2\n", ""),
        ("a: v_1\n# a mark\n---\nb: v_2\n", ""),
    ] {
        assert!(!is_doubtful(text), "{text}");
        let encrypted = folder.encrypt("a.yaml", text);
        assert_eq!(Vec::from_iter(clear_values(&encrypted)).join(" "), expected, "{text}");
        let again = folder.encrypt("a.yaml", &decrypt(&file(&encrypted), &folder.keys).unwrap().text());
        assert_eq!(clear_values(&again), clear_values(&encrypted), "{text}");
    }
}

#[test]
fn a_marker_in_an_odd_place_is_left_to_sops() {
    for text in [
        "a: &a\n  # a mark\n  b: v\nc: *a\n",
        "a: [v,\n  v] # a mark\n",
        "a: 'v\n  v' # a mark\nb: v\n",
        "a:\n  b:\n    c: v\n# a mark\n  d: v\n",
        "a:\n    # a mark\n  b: v\n",
        "a: v\n---\n# a mark\n\nb: v\n",
    ] {
        assert!(is_doubtful(text), "{text}");
    }
}

const LAYOUTS: [&str; 2] = [
    "a: v_1\nb:\n  c: v_2\n  d:\n    e: v_3\n  f: [v_4, v_5]\ng:\n  - h: v_6\n    i: v_7\n  - j:\n      k: v_8\n  - v_9\n\
     l: |\n  v_10\nm: {n: v_11, o: v_12}\np:\n  q:\n  r: []\ns: v_13\n---\nt: v_14",
    "a:\n- v_1\n- b: [v_2, v_3]\n  c: v_4\n- {d: v_5, e: v_6}\n- - v_7\n  - v_8\n- f: |\n    v_9\n  g:\n  - v_10\n\
     h: &h v_11\ni: [v_12,\n  v_13]\nj:\n  v_14\nk: v_15",
];

/// The layouts with one marker: beside each line, and between any two at each depth, with and without blank lines.
fn placements() -> Vec<String> {
    let mut texts = Vec::new();
    for layout in LAYOUTS {
        let lines: Vec<_> = layout.lines().map(|line| format!("{line}\n")).collect();
        for at in 0..=lines.len() {
            let (before, after) = (lines[..at].concat(), lines[at..].concat());
            texts.push(format!("{} # a mark\n{after}", before.trim_end()));
            for indent in ["", "  ", "    ", "      "] {
                texts.push(format!("{before}{indent}  # another comment\n{indent}# a mark\n{after}"));
                for (above, below) in [("", ""), ("\n", ""), ("", "\n"), ("\n", "\n")] {
                    texts.push(format!("{before}{above}{indent}# a mark\n{below}{after}"));
                }
            }
        }
    }
    texts.retain(|text| yaml::parse(&file(text)).is_ok() && !values(text).concat().contains("a mark"));
    texts
}

#[test]
#[ignore = "needs sops"]
fn real_sops_encrypts_no_value_that_we_leave_clear() {
    let plain: Vec<_> = placements().into_iter().filter(|text| !is_doubtful(text)).collect();
    assert!(plain.len() > 250, "{}", plain.len());
    let mut faults = Vec::new();
    for setting in ["unencrypted_comment_regex", "encrypted_comment_regex"] {
        let folder = Folder::new(&format!("{setting}: a mark"));
        let mut shapes = BTreeSet::new();
        // Each costs a run of sops. After a change to what is doubtful, take every one.
        for text in plain.iter().step_by(4) {
            let ours = folder.encrypt("a.yaml", text);
            let clear = clear_values(&folder.sops("encrypt", "a.yaml", text));
            // Many placements give the same file, which sops has to read only once.
            let is_new = is_encrypted(&file(&ours)) && shapes.insert(placeholders(&file(&ours)).unwrap().text());
            if !clear_values(&ours).is_subset(&clear) {
                faults.push(format!("{setting}: {:?} and not {clear:?} in\n{text}", clear_values(&ours)));
            } else if is_new && values(&folder.sops("decrypt", "a.yaml", &ours)) != values(text) {
                faults.push(format!("sops reads other values from\n{ours}"));
            } else {
                let again = decrypt(&file(&ours), &folder.keys).unwrap().text();
                if !clear_values(&folder.encrypt("a.yaml", &again)).is_subset(&clear) {
                    faults.push(format!("{setting}: a second round leaves more clear of\n{text}"));
                }
            }
        }
    }
    assert!(faults.is_empty(), "{} faults\n{}", faults.len(), faults.join("\n"));
}
