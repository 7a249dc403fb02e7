use talforge_config::{Code, Contract, Diagnostics, Pack};

use crate::fixture::{VERSIONS, load};
use crate::{Fleet, Project};

const FACTORY: &str =
    "factory.talos.dev/metal-installer/376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba";

fn render_all(project: &Project) -> Result<Fleet, Diagnostics> {
    project.render(&project.nodes.iter().collect::<Vec<_>>())
}

/// The worker `w` on Talos v1.14.1 with these fragments. A fragment may leave out `apiVersion`.
fn render(contract: &str, settings: &str, fragments: &[&str]) -> Result<Fleet, Diagnostics> {
    let versions = format!("talos: v1.14.1\ncontract: {contract}\nkubernetes: v1.34.1\n");
    let name = |number| format!("fragments/all/{number}.yaml");
    let text = |fragment: &str| fragment.replace("{kind:", "{apiVersion: v1alpha1, kind:");
    let files: Vec<_> = fragments.iter().enumerate().map(|(number, fragment)| (name(number), text(fragment))).collect();
    let files: Vec<_> = files.iter().map(|(name, text)| (name.as_str(), text.as_str())).collect();
    render_all(&load(&format!("{versions}nodes: [{{name: w, role: worker, {settings}}}]"), &files)?)
}

/// What the config says of its hostname, disk and installer, in both layouts.
fn built_ins(contract: &str, settings: &str, fragments: &[&str]) -> String {
    let fleet = render(contract, settings, fragments).unwrap_or_else(|errors| panic!("{errors}"));
    assert!(
        fleet.warnings.iter().all(|warning| !matches!(warning.code, Some(Code::MERGE_ERASED | Code::MERGE_IGNORED))),
        "{}",
        fleet.warnings
    );
    let config = &fleet.items[0].config;
    let document = |kind, path| config.of_kind(kind).next().map(|document| document.view().get(path));
    let values = [
        ("hostname", Some(config.legacy().get("machine.network.hostname"))),
        ("Hostname", document("HostnameConfig", "hostname")),
        ("Auto", document("HostnameConfig", "auto")),
        ("disk", Some(config.legacy().get("machine.install.disk"))),
        ("Disk", document("UnattendedInstallConfig", "provisioning.diskSelector.match")),
        ("image", Some(config.legacy().get("machine.install.image"))),
        ("Image", document("UnattendedInstallConfig", "installer.image")),
    ];
    let set = values.into_iter().filter_map(|(name, value)| Some((name, value?.str().to_string())));
    let shown: Vec<_> = set.filter(|(_, text)| !text.is_empty()).map(|(name, text)| format!("{name}={text}")).collect();
    shown.join(" ").replace(FACTORY, "F").replace(":v1.14.1", "")
}

#[test]
fn built_in_settings_take_the_contracts_form() {
    let settings = "disk: /dev/a";
    assert_eq!(built_ins("1.11", settings, &[]), "hostname=w disk=/dev/a image=F");
    assert_eq!(built_ins("1.12", settings, &[]), "Hostname=w Auto=off disk=/dev/a image=F");
    assert_eq!(built_ins("1.14", settings, &[]), r#"Hostname=w Auto=off Disk=disk.dev_path == "/dev/a" Image=F"#);
    assert_eq!(
        built_ins("1.12", "disk: /dev/a, hostname: h, image: r/i", &[]),
        "Hostname=h Auto=off disk=/dev/a image=r/i"
    );
    assert_eq!(built_ins("1.12", "disk: /dev/a, hostname: false, image: false", &[]), "Auto=stable disk=/dev/a");
    assert_eq!(built_ins("1.12", "disk: /dev/a, pool: true", &[]), "Auto=stable disk=/dev/a image=F");
}

#[test]
fn a_cloud_image_has_no_install_document_and_still_an_installer() {
    assert_eq!(built_ins("1.14", "platform: aws", &[]), "Auto=stable");
    let installer = render("1.14", "platform: aws", &[]).unwrap().items.remove(0).installer;
    assert_eq!(installer, Some(format!("{}:v1.14.1", FACTORY.replace("metal", "aws"))));
}

#[test]
fn an_unset_hostname_yields_in_either_layout() {
    let (legacy, document) = ("machine: {network: {hostname: f}}", "{kind: HostnameConfig, hostname: f}");
    let rest = "disk: /dev/a, image: false";
    for contract in ["1.11", "1.12"] {
        assert_eq!(built_ins(contract, rest, &[legacy]), "hostname=f disk=/dev/a");
        assert_eq!(built_ins(contract, rest, &["{kind: HostnameConfig, auto: stable}"]), "Auto=stable disk=/dev/a");
    }
    assert_eq!(built_ins("1.11", rest, &[document]), "Hostname=f disk=/dev/a");
    assert_eq!(built_ins("1.12", rest, &[document]), "Hostname=f Auto=off disk=/dev/a");
    assert_eq!(built_ins("1.12", &format!("{rest}, hostname: false"), &[legacy]), "hostname=f disk=/dev/a");
}

#[test]
fn unset_install_settings_yield_in_either_layout() {
    let selector = "{kind: UnattendedInstallConfig, provisioning: {diskSelector: {match: system_disk}}}";
    let selector = &selector.replace("system_disk", "disk.rotational");
    let image = "{kind: UnattendedInstallConfig, installer: {image: 'f/i:v1.14.1'}}";
    let legacy_image = "machine: {install: {image: 'f/i:v1.14.1'}}";
    for contract in ["1.13", "1.14"] {
        let with =
            |settings: &str, fragment| built_ins(contract, settings, &[fragment]).replace("Hostname=w Auto=off ", "");
        assert_eq!(with("", selector), "Disk=disk.rotational Image=F");
        assert_eq!(with("", "machine: {install: {disk: /dev/f}}"), "disk=/dev/f image=F");
        assert_eq!(with("", "machine: {install: {diskSelector: {type: ssd}}}"), "image=F");
        assert_eq!(with("disk: /dev/a", legacy_image), "disk=/dev/a image=f/i");
        assert_eq!(with("disk: /dev/a", image), r#"Disk=disk.dev_path == "/dev/a" Image=f/i"#);
    }
}

#[test]
fn what_a_merge_erases_is_put_back() {
    let no_hostname = "{kind: HostnameConfig, $patch: delete}";
    for (contract, fragment) in [
        ("1.12", "machine: {install: {$patch: delete}}"),
        ("1.12", no_hostname),
        ("1.14", "{kind: UnattendedInstallConfig, provisioning: {wipe: true}}"),
        ("1.14", "{kind: UnattendedInstallConfig, $patch: delete}"),
        ("1.11", "[{op: remove, path: /machine/install/disk}]"),
    ] {
        assert_eq!(built_ins(contract, "disk: /dev/a", &[fragment]), built_ins(contract, "disk: /dev/a", &[]));
    }
}

#[test]
fn a_set_setting_beside_a_fragment_is_an_error_with_both_places() {
    let fragment = "machine:\n  network: {hostname: w}\n  install:\n    disk: /dev/a\n    image: f/i:v1.13.0";
    let settings = format!("hostname: w, disk: /dev/a, schematic: {}", FACTORY.rsplit('/').next().unwrap());
    insta::assert_snapshot!(render("1.12", &settings, &[fragment]).err().unwrap(), @r"
    fragments/all/0.yaml:2: this fragment and the `hostname` setting both set the hostname (node w)
      talforge.yaml:6: `hostname` is set here
      help: remove one of them, or leave it to the fragment with `hostname: false`
    fragments/all/0.yaml:5: this fragment and the `schematic` setting both set the installer (node w)
      talforge.yaml:6: `schematic` is set here
      help: remove one of them, or leave it to the fragment with `image: false`
    fragments/all/0.yaml:4: this fragment and the `disk` setting both set the install disk (node w)
      talforge.yaml:6: `disk` is set here
      help: remove one of them, or leave it to the fragment with `disk: false`
    fragments/all/0.yaml:5: the installer has the tag `v1.13.0`, but the node is to run v1.14.1 (node w)
      talforge.yaml:3: the release
      help: give `image` without a tag, or write `{{ node.talos }}` in a template
    ");
}

#[test]
fn a_rule_can_be_switched_off() {
    let errors = |settings| render("1.12", settings, &[]).err().map(|errors| errors[0].code.unwrap().name());
    assert_eq!(errors("disk: /dev/a, image: 'r/i:custom'"), Some("installer-tag"));
    assert_eq!(errors("disk: /dev/a, image: 'r/i:custom', ignore: installer-tag"), None);
}

#[test]
fn fragments_apply_by_layer_then_root_then_path() {
    let order = [
        "lib/all/z",
        "own/all/10",
        "own/all/10/x",
        "own/all/9",
        "own/all/B",
        "own/all/a",
        "lib/platform/metal/x",
        "own/worker/x",
        "lib/group/z/x",
        "own/group/z/x",
        "lib/group/a/x",
        "lib/node/w/x",
        "own/node/w/x",
        "lib/final/x",
    ];
    let others = ["own/controlplane/x", "own/platform/aws/x", "lib/node/v/x", "own/all/.hidden"];
    let file = |path: &&str| (format!("{path}.yaml"), format!("machine: {{certSANs: ['{path}']}}"));
    let files: Vec<_> = order.iter().chain(&others).map(file).collect();
    let mut files: Vec<_> = files.iter().map(|(name, text)| (name.as_str(), text.as_str())).collect();
    files.extend([("own/all/empty.yaml", ""), ("own/all/note.yaml", "# {{ $x }}"), ("own/all/x.yaml.off", "!")]);
    let settings = "fragments: [lib, own]\ndisk: /dev/a\nnodes: [{name: w, role: worker, groups: [z, a]}]";
    let fleet = render_all(&load(&format!("{VERSIONS}{settings}"), &files).unwrap()).unwrap();
    let applied: Vec<_> =
        fleet.items[0].config.legacy().get("machine.certSANs").items().map(|san| san.str().to_string()).collect();
    assert_eq!(applied, order);
}

#[test]
fn guards_ask_the_contract_for_capabilities_and_the_release_for_kinds() {
    let applies = |guards: &str| {
        let fleet = render("1.11", "disk: /dev/a", &[&format!("{guards}\nmachine: {{certSANs: [x]}}")]);
        fleet.map(|fleet| !fleet.items[0].config.legacy().get("machine.certSANs").is_zero()).map_err(|e| e.to_string())
    };
    assert_eq!(applies("# talforge: when multidoc-network"), Ok(false));
    assert_eq!(applies("# why\n\n#talforge: unless multidoc-network\n---"), Ok(true));
    assert_eq!(applies("# talforge: when kind LinkConfig"), Ok(true));
    assert_eq!(applies("# talforge: when multidoc\n# talforge: unless kind LinkConfig"), Ok(false));
    let wrong = [
        "# talforge: when multidoc-netwrk",
        "# talforge: when kind LinkConf",
        "# talforge: if x",
        "debug: true\n# talforge: when multidoc",
    ];
    insta::assert_snapshot!(wrong.map(|guards| applies(guards).unwrap_err()).join("\n"), @r"
    fragments/all/0.yaml:1: there is no capability `multidoc-netwrk` (node w)
      help: did you mean `multidoc-network`?
    fragments/all/0.yaml:1: no Talos release that talforge knows has a kind `LinkConf` (node w)
      help: did you mean `LinkConfig`?
    fragments/all/0.yaml:1: this is no guard (node w)
      help: write `# talforge: when CAPABILITY` or `# talforge: when kind KIND`, or `unless`, one a line
    fragments/all/0.yaml:2: a guard holds for a whole file, so it stands at the top (node w)
      help: move it above the first key, or what follows into a file of its own
    ");
}

#[test]
fn sharing_work_changes_no_config() {
    let releases: Vec<_> = Contract::all().map(|minor| format!("talos: {minor}.3, contract: {minor}")).collect();
    let entry = |n: usize| {
        let (role, release, groups) =
            (["worker", "controlplane"][n % 2], &releases[n % 5 * 2], ["a", "b", "a, b"][n % 3]);
        format!("- {{name: n{n}, role: {role}, {release}, groups: [{groups}], vars: {{rack: r{}}}}}\n", n % 4)
    };
    let settings = format!("kubernetes: v1.30.0\ndisk: /dev/a\nnodes:\n{}", (0..60).map(entry).collect::<String>());
    let files = [
        ("fragments/all/1.yaml.j2", "machine: {certSANs: [{{ node.role }}]}"),
        ("fragments/group/a/1.yaml.j2", "machine: {certSANs: [{{ vars.rack }}]}"),
        ("fragments/group/b/1.yaml.j2", "machine: {certSANs: [{{ node.name }}]}"),
        ("fragments/node/n7/1.yaml", "machine: {certSANs: [seven]}"),
        ("fragments/final/1.yaml", "machine: {certSANs: [last]}"),
    ];
    let fleet = render_all(&load(&settings, &files).unwrap()).unwrap();
    for (position, together) in fleet.items.iter().enumerate() {
        let fresh = load(&settings, &files).unwrap();
        let alone = fresh.render(&[&fresh.nodes[position]]).unwrap().items.remove(0);
        assert_eq!((&together.node, together.config.to_yaml()), (&alone.node, alone.config.to_yaml()));
    }
}

#[test]
fn every_release_renders_every_contract_that_it_knows() {
    for (pack, contract) in Pack::all().flat_map(|pack| Contract::all().map(move |contract| (pack, contract))) {
        let versions = format!("talos: {}\ncontract: {contract}\nkubernetes: v1.30.0\n", pack.release());
        let nodes = "disk: /dev/a\nnodes: [{name: c, role: controlplane}, {name: w, role: worker}]";
        match load(&format!("{versions}{nodes}"), &[]).and_then(|project| render_all(&project)) {
            Ok(fleet) => assert!(fleet.items[1].config.to_yaml().contains("hostname: w\n"), "{versions}"),
            Err(errors) => {
                assert!(contract > pack.release().contract() && errors[0].is(Code::CONTRACT_AHEAD), "{errors}")
            }
        }
    }
}

#[test]
fn only_the_erased_selector_that_is_put_back_goes_without_a_warning() {
    let volume = |provisioning| format!("{{kind: VolumeConfig, name: EPHEMERAL, provisioning: {provisioning}}}");
    let fragments = [
        "{kind: UnattendedInstallConfig, provisioning: {wipe: true}}",
        &volume("{diskSelector: {match: system_disk}}"),
        &volume("{maxSize: 5GB}"),
    ];
    let warnings = render("1.14", "disk: /dev/sda", &fragments).unwrap().warnings;
    let erased = warnings.iter().filter(|warning| warning.is(Code::MERGE_ERASED));
    let places: Vec<_> = erased.map(|warning| warning.location.as_ref().unwrap().to_string()).collect();
    assert_eq!(places, ["fragments/all/2.yaml:1"]);
}
