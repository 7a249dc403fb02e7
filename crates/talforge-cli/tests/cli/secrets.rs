//! `init`, `secrets`, `talosconfig`, `kubeconfig` and `gen secrets`.

use talforge_config::{Secrets, Source};
use talforge_secrets::{Talosconfig, bundle, sops};

use crate::support::{Output, Sandbox};

/// The last contract whose secrets need no RSA key, which is slow to make.
const QUICK: &str = "--talos v1.14.1 --contract v1.6";
const PROJECT: &str = "talos: v1.14.1\ncontract: v1.14\nkubernetes: v1.35.4\nnodes:
  - {name: cp-1, role: controlplane, address: 10.0.0.11}
  - {name: cp-2, role: controlplane, address: '[fd00::12]:50001'}
  - {name: w-1, role: worker, address: 10.0.0.21}\n";

/// Gives the sandbox an age key in the usual place, and returns its recipient.
pub fn give_key(sandbox: &Sandbox) -> String {
    let key = sops::Keys::generate();
    sandbox.write("../home/.config/sops/age/keys.txt", &key);
    sops::Keys::parse(&key).recipients().remove(0)
}

/// A recipient whose key nobody has.
pub fn stranger() -> String {
    sops::Keys::parse(&sops::Keys::generate()).recipients().remove(0)
}

/// Returns its fingerprint.
pub fn give_pgp_key(sandbox: &Sandbox) -> String {
    run(sandbox, "gpg --batch --passphrase= --quick-generate-key test@example.com rsa2048 encr");
    let keys = run(sandbox, "gpg --with-colons --list-keys").stdout;
    keys.lines().find_map(|line| line.strip_prefix("fpr:")).unwrap().trim_matches(':').to_owned()
}

#[cfg(unix)]
fn is_private(sandbox: &Sandbox, path: &str) -> bool {
    std::os::unix::fs::PermissionsExt::mode(&sandbox.path(path).metadata().unwrap().permissions()) & 0o777 == 0o600
}

fn committed(sandbox: &Sandbox) -> Vec<String> {
    sandbox.commit();
    sandbox.git("ls-files").stdout.lines().map(str::to_owned).collect()
}

#[test]
fn a_new_project_validates_at_once_and_keeps_its_secrets_out_of_git() {
    let sandbox = Sandbox::new();
    sandbox.run("init").ok().says("git ignores it");
    sandbox.run("validate").ok().says("no install disk is set");
    sandbox.run("render -n cp-1").ok().prints("BEGIN RSA PRIVATE KEY");
    assert_eq!(
        committed(&sandbox),
        [
            ".gitignore",
            ".vscode/settings.json",
            "fragments.schema.json",
            "fragments/all/example.yaml",
            "talforge.schema.json",
            "talforge.yaml"
        ]
    );
    #[cfg(unix)]
    assert!(is_private(&sandbox, "secrets.yaml"));
    insta::assert_snapshot!(sandbox.read("talforge.yaml"), @r"
    # yaml-language-server: $schema=talforge.schema.json
    format: 1
    name: project
    endpoint: https://192.0.2.11:6443 # the Kubernetes API
    talos: v1.14.1 # the release that the nodes run
    contract: v1.14 # the config layout; it moves only through `talforge migrate`
    kubernetes: v1.37.0
    secrets: secrets.yaml
    # disk: /dev/sda # Talos is installed here, and the disk is erased; `talforge discover` lists disks
    nodes:
      - {name: cp-1, role: controlplane, address: 192.0.2.11}
    ");
}

#[test]
fn init_replaces_nothing_and_leaves_nothing_after_a_bad_flag() {
    let sandbox = Sandbox::new();
    for flags in ["--endpoint http://lab", "--worker ../x", "--age age1nothing", "--worker a --worker a"] {
        sandbox.run(&format!("init {QUICK} {flags}")).failed();
        assert_eq!(sandbox.dir().read_dir().unwrap().count(), 0, "{flags}");
    }
    sandbox.run(&format!("init {QUICK} --name 1.10 --controlplane a=fd00::1 --worker b")).ok();
    sandbox.run("render -n b").ok().prints("https://[fd00::1]:6443");
    let secrets = sandbox.read("secrets.yaml");
    sandbox.run("init").failed().says("talforge.yaml already exists");
    sandbox.run("secrets generate").failed().says("new secrets are a new cluster");
    assert_eq!(sandbox.read("secrets.yaml"), secrets);
}

#[test]
fn init_encrypts_for_the_users_own_key() {
    let sandbox = Sandbox::new();
    let recipient = give_key(&sandbox);
    sandbox.run(&format!("init {QUICK}")).ok().says("encrypted");
    assert!(committed(&sandbox).contains(&"secrets.sops.yaml".to_owned()));
    assert!(
        sandbox.read(".sops.yaml").contains(&recipient) && !sandbox.read("secrets.sops.yaml").contains("LS0tLS1CRUdJT")
    );
    sandbox.run("render -n cp-1").ok();

    std::fs::remove_dir_all(sandbox.path("../home/.config")).unwrap();
    sandbox.run("render -n cp-1").failed().says("no key at hand").says(&recipient);
    sandbox.run("validate").ok();
}

#[test]
fn a_rule_for_other_files_leaves_none_of_the_bundle_clear() {
    let sandbox = Sandbox::project(PROJECT);
    let rules = format!("creation_rules: [{{age: {}, encrypted_regex: ^data$}}]\n", give_key(&sandbox));
    sandbox.write("../.sops.yaml", rules).write(".gitignore", "/secrets.yaml\n");
    let clear = sandbox.read("secrets.yaml");
    sandbox.run("secrets encrypt").ok();
    assert!(
        !sandbox.read("secrets.yaml").contains("LS0tLS1CRUdJT")
            && committed(&sandbox).contains(&"secrets.yaml".to_owned())
    );
    assert_eq!(sandbox.run("secrets decrypt").ok().stdout, clear);
    sandbox.run("secrets encrypt").failed().says("encrypted already");

    sandbox.write("fragments/all/a.yaml", "machine: {token: x}\n");
    sandbox.run("secrets encrypt fragments/all/a.yaml").failed().says("no value would be encrypted");
    sandbox.run("secrets decrypt --in-place").ok();
    assert_eq!((sandbox.read("secrets.yaml"), sandbox.read(".gitignore")), (clear, "/secrets.yaml\n".to_owned()));
}

#[test]
fn no_recipient_is_dropped_in_silence() {
    let sandbox = Sandbox::project(PROJECT);
    let (own, teammate) = (give_key(&sandbox), stranger());
    let warning = format!("again would leave out {teammate}");
    sandbox.write("a.txt", "text").run(&format!("secrets encrypt secrets.yaml a.txt --age {own},{teammate}")).ok();
    sandbox.commit();
    sandbox.run("secrets decrypt a.txt --out b.txt").ok().says(&warning);
    sandbox.run("secrets decrypt --in-place").ok().says(&warning);
    sandbox.run("secrets encrypt").failed().says(&format!("this leaves out {teammate}"));
    sandbox.run(&format!("secrets encrypt --age {own}")).ok().says(&format!("this leaves out {teammate}"));

    sandbox.write(".sops.yaml", format!("creation_rules: [{{age: '{own},{teammate}'}}]\n"));
    sandbox.run("secrets decrypt a.txt --in-place").ok().lacks("leave");
    sandbox.run("secrets encrypt a.txt").ok().lacks("leave").says(&format!("for {own}, {teammate}."));
}

#[test]
fn the_users_key_does_not_stand_in_for_a_teams_rule() {
    let sandbox = Sandbox::project(PROJECT);
    let own = give_key(&sandbox);
    sandbox.write(".sops.yaml", format!("creation_rules: [{{path_regex: '^team/', age: {}}}]\n", stranger()));
    sandbox.run("secrets encrypt").failed().says("no rule names keys for secrets.yaml");
    sandbox.run(&format!("init other {QUICK}")).failed().says("no rule names keys");
    sandbox.run(&format!("secrets encrypt --age {own}")).ok();
}

#[test]
fn a_binary_file_comes_back_and_dotenv_is_refused() {
    let sandbox = Sandbox::project(PROJECT);
    give_key(&sandbox);
    sandbox.write("a.der", b"\x30\x82\xff\r\n").run("secrets encrypt a.der").ok();
    sandbox.run("secrets decrypt a.der --in-place").ok();
    assert_eq!(std::fs::read(sandbox.path("a.der")).unwrap(), b"\x30\x82\xff\r\n");
    for name in [".env", "a.ini"] {
        sandbox.write(name, "A=b\n").run(&format!("secrets encrypt {name}")).failed().says("use `sops encrypt`");
    }
}

#[test]
fn client_configs_go_to_standard_output_or_a_private_file() {
    let sandbox = Sandbox::project(PROJECT);
    let printed = sandbox.run("talosconfig --role worker --roles os:reader").ok().stdout;
    let talosconfig = Talosconfig::parse(&Source::new("talosconfig", printed)).unwrap();
    assert_eq!([talosconfig.endpoints, talosconfig.nodes].concat(), ["10.0.0.11", "[fd00::12]:50001", "10.0.0.21"]);
    assert_eq!(sandbox.run("kubeconfig --json").ok().json()["current-context"], "admin@lab");

    sandbox.run("kubeconfig --lifetime 36h --out kubeconfig").ok().lacks("LS0tLS1CRUdJT");
    sandbox.run("kubeconfig --out kubeconfig").failed().says("`--force` replaces it");
    assert!(!committed(&sandbox).contains(&"kubeconfig".to_owned()));
    #[cfg(unix)]
    assert!(is_private(&sandbox, "kubeconfig"));
    let expiry = sandbox.run("secrets expiry --json --within 2").failed().says("Kubernetes client certificate expires");
    assert_eq!(expiry.json()["certificates"][4]["daysLeft"], 1);
    sandbox.run("secrets expiry").ok().prints("Talos API CA");
}

#[test]
fn gen_secrets_recovers_a_bundle_and_overwrites_only_by_force() {
    let sandbox = Sandbox::project(PROJECT);
    sandbox.run("render --out out").ok();
    let recovered = sandbox.run("gen secrets --from-controlplane-config out/cp-1.yaml -o -").ok().stdout;
    assert_eq!(recovered, sandbox.read("secrets.yaml"));
    sandbox
        .run("gen secrets --from-controlplane-config out/w-1.yaml -o -")
        .failed()
        .says("only the config of a control plane");
    sandbox.run("gen secrets --talos-version v1.6").failed().says("already exists");
    sandbox.run("gen secrets --talos-version v1.6 --force").ok();
    assert_ne!(recovered, sandbox.read("secrets.yaml"));
}

pub fn run(sandbox: &Sandbox, command: &str) -> Output {
    let mut words = command.split_whitespace();
    Output::of(sandbox.program(words.next().unwrap()).args(words)).ok()
}

#[test]
#[ignore = "needs talosctl"]
fn real_talosctl_takes_our_secrets_and_we_take_its() {
    let sandbox = Sandbox::new();
    sandbox.run("gen secrets --talos-version v1.12 -o ours.yaml").ok();
    run(&sandbox, "talosctl gen secrets -o theirs.yaml");
    for name in ["ours", "theirs"] {
        let config = format!(
            "gen config lab https://lab:6443 --with-secrets {name}.yaml --with-docs=false --with-examples=false"
        );
        run(&sandbox, &format!("talosctl {config} -o {name}"));
        run(&sandbox, &format!("talosctl validate --strict -m metal -c {name}/controlplane.yaml"));
        let printed = sandbox.run(&format!("{config} --release v1.12.6 -t controlplane -o -")).ok().stdout;
        assert_eq!(printed.trim_end(), sandbox.read(format!("{name}/controlplane.yaml")).trim_end());

        let (bundle, recover) = (sandbox.read(format!("{name}.yaml")), "gen secrets -o - --from-controlplane-config");
        assert_eq!(run(&sandbox, &format!("talosctl {recover} {name}/controlplane.yaml")).stdout, bundle);
        assert_eq!(sandbox.run(&format!("{recover} {name}/controlplane.yaml")).ok().stdout, bundle);
        assert_eq!(bundle::check(&Secrets::parse(&Source::new(name, &bundle)).unwrap(), bundle::Demand::Complete), []);
        Talosconfig::parse(&Source::new(name, sandbox.read(format!("{name}/talosconfig")))).unwrap();

        sandbox.write("secrets.yaml", bundle).write("talforge.yaml", format!("{}{PROJECT}", crate::support::HEAD));
        sandbox.run("talosconfig --roles os:reader,os:etcd:backup --force --out talosconfig").ok();
        run(&sandbox, "talosctl --talosconfig talosconfig config info").prints("os:etcd:backup, os:reader");
    }
}

#[test]
#[ignore = "needs sops, age and gpg"]
fn real_sops_handles_the_keys_that_are_not_age_keys() {
    let mut sandbox = Sandbox::project(PROJECT);
    let fingerprint = give_pgp_key(&sandbox);
    sandbox.write(".sops.yaml", format!("creation_rules: [{{pgp: '{fingerprint}'}}]\n"));
    sandbox.write(
        "fragments/all/a.yaml",
        "machine:\n  certSANs:\n    # a comment\n    - hidden.example\n  nodeLabels: {a: }\n",
    );
    sandbox.edit("talforge.yaml", "contract: v1.14", "contract: v1.13\ndisk: /dev/sda");
    let expected = sandbox.run("render -n w-1").ok().stdout;
    // sops encrypts this guard too.
    sandbox.write("fragments/all/b.yaml", "# talforge: unless multidoc\nmachine: {certSANs: [never.example]}\n");
    sandbox.run("secrets encrypt secrets.yaml fragments/all/a.yaml fragments/all/b.yaml").ok();
    assert!(!sandbox.read("fragments/all/a.yaml").contains("hidden.example"));
    assert_eq!(sandbox.run("render -n w-1").ok().stdout, expected);

    // A rewritten file keeps its own keys, whatever the rule says by then.
    sandbox.write(".sops.yaml", format!("creation_rules: [{{age: {}}}]\n", stranger()));
    sandbox.run("migrate --contract v1.14 --yes").ok().lacks("hidden.example");
    run(&sandbox, "sops decrypt fragments/all/a.yaml").prints("KubeNodeConfig").prints("# a comment");
    run(&sandbox, "gpgconf --kill gpg-agent");

    sandbox.set_env("GNUPGHOME", "nowhere");
    sandbox.run("render -n w-1").failed().says("no key at hand");
    sandbox.run("validate").ok();

    run(&sandbox, "age-keygen -o key.txt");
    sandbox.set_env("SOPS_AGE_KEY_FILE", "key.txt");
    sandbox.run(&format!("init other {QUICK} --age {}", run(&sandbox, "age-keygen -y key.txt").stdout)).ok();
    run(&sandbox, "sops decrypt other/secrets.sops.yaml").prints("bootstraptoken");
}

#[test]
#[ignore = "needs sops and gpg"]
fn real_sops_takes_key_groups_ssh_keys_and_odd_markers() {
    const SSH: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIHsKLqeplhpW+uObz5dvMgjz1OxfM/XXUB+VHtZ6isGN";
    let mut sandbox = Sandbox::project(PROJECT);
    let (own, fingerprint) = (give_key(&sandbox), give_pgp_key(&sandbox));
    let groups = format!("key_groups: [{{age: [{own}]}}, {{pgp: ['{fingerprint}']}}]");
    sandbox.write(".sops.yaml", format!("creation_rules: [{{{groups}, encrypted_regex: ^data$}}]\n"));
    sandbox.run("secrets encrypt").ok().says(&format!("for {own}, {fingerprint}."));
    assert!(!sandbox.read("secrets.yaml").contains("LS0tLS1CRUdJT"));
    sandbox.run(&format!("init other {QUICK}")).ok().says("encrypted");
    sandbox.write("b.der", b"\xff\x00").run("secrets encrypt b.der").ok();
    sandbox.run("secrets decrypt b.der --in-place").ok().lacks("leave");
    assert_eq!(std::fs::read(sandbox.path("b.der")).unwrap(), b"\xff\x00");

    sandbox.write(".sops.yaml", format!("creation_rules: [{{age: {own}, encrypted_comment_regex: hide}}]\n"));
    sandbox.write("a.yaml", "a: &a\n  # hide\n  b: hunter2\nc: *a\n").run("secrets encrypt a.yaml").ok();
    assert!(!sandbox.read("a.yaml").contains("hunter2"));

    sandbox.set_env("SOPS_AGE_RECIPIENTS", SSH);
    sandbox.write("a.txt", "text").run("secrets encrypt a.txt").ok().says(&format!("for {SSH}."));
    sandbox.set_env("SOPS_PGP_FP", &fingerprint);
    sandbox.write("a.txt", "text").run("secrets encrypt a.txt").ok().says(&format!("for {SSH}, {fingerprint}."));
    run(&sandbox, "gpgconf --kill gpg-agent");
}
