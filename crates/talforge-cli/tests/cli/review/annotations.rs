use serde_json::json;

use super::{lab, write_encrypted};
use crate::support::Sandbox;

const TYPO: &str = "machine:\n  sysctl: {}\n";

/// A project in the folder `project` of its repository, with a library beside it.
fn in_a_repository(settings: &str) -> Sandbox {
    let lab = lab(&format!("fragments: [../library, fragments]\n{settings}"));
    lab.write("../library/all/a.yaml", "").write("fragments/all/a.yaml", "").write(".gitignore", "secrets.yaml");
    lab.git("init -q ..");
    lab
}

#[test]
fn paths_start_at_the_top_of_the_repository_wherever_talforge_runs() {
    let lab = in_a_repository("");
    assert_eq!(lab.run("validate --format github").ok().stdout, "");
    lab.write("../library/all/a.yaml", TYPO);
    let found = lab.run("validate --format github").failed().says("3 nodes: 1 error").stdout;
    insta::assert_snapshot!(found, @"::error file=library/all/a.yaml,line=2,col=3,title=unknown-field::Talos v1.12.6 has no field `machine.sysctl`%0Aon cp-1, w-1, w-2 (project/talforge.yaml)%0Ahelp: did you mean `sysctls`?");
    for arguments in ["-C ../project/fragments/.. validate", "-C .. validate --recursive"] {
        assert_eq!(lab.run(&format!("{arguments} --format github")).failed().stdout, found);
    }
    lab.run("validate ../library/all/a.yaml --format github").failed().prints("file=library/all/a.yaml,line=2,");
    lab.run("validate -n nobody --format github").failed().prints("::error file=project/talforge.yaml,line=1,");
}

#[test]
fn the_exit_status_is_the_same_in_every_format() {
    let lab = in_a_repository("");
    lab.write("fragments/all/a.yaml", "machine: {certSANs: [null]}");
    for format in ["", "--format github", "--format sarif"] {
        lab.run(&format!("validate {format}")).ok();
        lab.run(&format!("validate --strict {format}")).failed();
    }
    lab.run("validate --format github").prints("::warning file=project/fragments/all/a.yaml,line=1,");
    lab.run("validate --format sarif --json").exits(2);
    lab.run("--json validate --format sarif").exits(2);
}

#[test]
fn no_file_name_or_key_becomes_a_workflow_command() {
    let lab = in_a_repository("");
    lab.write(
        "fragments/all/a,line=9::b%.yaml",
        r#"{apiVersion: v1alpha1, kind: "A\n::warning::x\r::debug::y ##[error]z"}"#,
    );
    for arguments in ["validate", "validate --recursive"] {
        let output = lab.run(&format!("{arguments} --format github")).failed();
        assert_eq!(output.stdout.split_inclusive(['\n', '\r']).count(), 1, "{output}");
        assert!(output.stdout.starts_with("::error file=project/fragments/all/a%2Cline=9%3A%3Ab%25.yaml,line=1,"));
        let is_command = |line: &str| line.trim_start().starts_with("::") || line.contains("##[");
        assert!(!output.stderr.split(['\n', '\r']).any(is_command), "{output}");
    }
}

#[test]
fn a_secret_is_masked_in_every_format() {
    let lab = in_a_repository("secretVars: [vars.yaml]\n");
    write_encrypted(&lab, "vars.yaml", "word: NobodyMaySeeThis");
    lab.write("fragments/all/b.yaml.j2", "apiVersion: v1alpha1\nkind: {{ vars.word }}\n");
    for arguments in ["--format github", "--format sarif", "--format sarif --recursive"] {
        lab.run(&format!("validate {arguments}")).failed().prints("unknown-kind").lacks("NobodyMaySeeThis");
    }
}

#[test]
fn sarif_is_one_run_for_all_projects() {
    let lab = in_a_repository("");
    assert_eq!(lab.run("validate --format sarif").ok().json()["runs"][0]["results"], json!([]));
    lab.write("fragments/all/a b.yaml", TYPO).write("../other/talforge.yaml", "nodes: [");
    let log = lab.run("-C .. validate --recursive --format sarif").failed().json();
    let run = &log["runs"][0];
    assert_eq!((&log["version"], &run["tool"]["driver"]["rules"][0]["id"]), (&json!("2.1.0"), &json!("unknown-field")));
    let places = run["results"].as_array().unwrap().iter().map(|result| &result["locations"][0]["physicalLocation"]);
    let places = places.map(|place| json!([place["artifactLocation"]["uri"], place["region"]["startLine"]]));
    assert_eq!(
        places.collect::<Vec<_>>(),
        [json!(["other/talforge.yaml", 1]), json!(["project/fragments/all/a%20b.yaml", 2])]
    );
}
