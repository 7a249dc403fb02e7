//! `userdata`

use std::fs;

use crate::support::Sandbox;

fn project() -> Sandbox {
    Sandbox::project(
        "talos: v1.14.1\ncontract: v1.14\nkubernetes: v1.35.4\nnodes:
  - {name: cp-1, role: controlplane, disk: /dev/sda}
  - {name: vm, role: worker, platform: nocloud}
  - {name: many, role: worker, platform: nocloud, pool: true}
  - {name: nova, role: worker, platform: openstack}
  - {name: esx, role: worker, platform: vmware}
  - {name: spot, role: worker, platform: aws, pool: true}\n",
    )
}

#[test]
fn the_default_form_is_the_rendered_config() {
    let sandbox = project();
    for node in ["cp-1", "vm", "nova", "spot"] {
        let rendered = sandbox.run(&format!("render -n {node}")).ok().stdout;
        assert_eq!(sandbox.run(&format!("userdata -n {node}")).ok().stdout, rendered);
    }
    let rendered = sandbox.run("render -n esx").ok().stdout;
    assert_eq!(sandbox.run("userdata -n esx").ok().stdout, talforge_boot::userdata::base64(rendered.as_bytes()));
}

#[test]
fn seeds_are_private_repeatable_and_kept_out_of_git() {
    let sandbox = project();
    sandbox.commit();
    for (node, name, magic) in
        [("vm", "seed.iso", "CD001"), ("nova", "seed.img", "FAT12"), ("cp-1", "SEED.ISO", "metal-iso")]
    {
        let seed = || {
            sandbox.run(&format!("userdata -n {node} --out {name}")).ok();
            fs::read(sandbox.path(name)).unwrap()
        };
        assert!(seed() == seed() && String::from_utf8_lossy(&seed()).contains(magic), "{name}");
        #[cfg(unix)]
        assert_eq!(std::os::unix::fs::MetadataExt::mode(&fs::metadata(sandbox.path(name)).unwrap()) & 0o777, 0o600);
        sandbox.git(&format!("check-ignore {name}"));
    }
    sandbox.run("userdata -n cp-1 --out seed.iso").ok().says("talos.config=metal-iso");
    sandbox.run("userdata -n spot --out spot.iso").failed().says("does not read a seed volume on aws");
    assert!(!sandbox.path("spot.iso").exists());
}

#[test]
fn metadata_names_a_machine_as_its_config_does_and_a_pool_not_at_all() {
    let sandbox = project();
    let output = sandbox.run("userdata -n vm --out www/ --url http://10.0.0.1/vm").ok();
    assert_eq!(output.stdout, "ds=nocloud-net;s=http://10.0.0.1/vm/;h=vm;i=vm\n");
    assert_eq!(sandbox.read("www/meta-data"), "instance-id: vm\nlocal-hostname: vm\nhostname: vm\n");

    sandbox.write("fragments/node/vm/name.yaml", "apiVersion: v1alpha1\nkind: HostnameConfig\nhostname: other\n");
    sandbox.write("net.yaml", "\u{feff}version: 1\r\nconfig: []\r\n");
    sandbox.run("userdata -n vm --out www --url http://10.0.0.1/vm --network-config net.yaml").ok().prints("h=other");
    assert_eq!(sandbox.read("www/meta-data"), "instance-id: vm\nlocal-hostname: other\nhostname: other\n");
    assert_eq!(sandbox.read("www/network-config"), "version: 1\nconfig: []\n");

    sandbox.run("userdata -n many --out www").ok();
    assert_eq!(sandbox.read("www/meta-data"), "{}\n");
    sandbox.run("userdata -n nova --out drive/").ok();
    assert_eq!(sandbox.read("drive/openstack/latest/meta_data.json"), "{\"uuid\":\"nova\",\"hostname\":\"nova\"}\n");
}

#[test]
fn what_is_over_the_limit_is_refused_with_its_largest_fragments() {
    let sandbox = project();
    let mut random = fastrand::Rng::with_seed(1);
    for (name, size) in [("large", 30_000), ("medium", 8_000)] {
        let noise: String = (0..size).map(|_| random.alphanumeric()).collect();
        sandbox.write(format!("fragments/all/{name}.yaml"), format!("machine:\n  env:\n    {name}: {noise}\n"));
    }
    let output = sandbox.run("userdata -n spot --out user-data").failed().says("over aws's limit of 16384");
    let parts: Vec<_> = output.stderr.lines().filter(|line| line.contains(" bytes  ")).map(str::trim).collect();
    assert_eq!(parts[..2], ["30005 bytes  fragments/all/large.yaml", "8006 bytes  fragments/all/medium.yaml"]);
    assert!(!sandbox.path("user-data").exists());
}

#[test]
fn joining_needs_no_secrets_and_no_project() {
    const JOIN: &str = "--join https://omni.example.com?jointoken=s3cret";
    let sandbox = project();
    fs::remove_file(sandbox.path("secrets.yaml")).unwrap();
    sandbox.run(&format!("userdata -n vm {JOIN} --out www/")).ok().lacks("s3cret");
    let config = sandbox.read("www/user-data");
    assert!(config.contains("kind: SideroLinkConfig") && !config.contains("machine:"));

    let nowhere = Sandbox::new();
    assert_eq!(nowhere.run(&format!("userdata --platform aws {JOIN}")).ok().stdout, config);
    nowhere.run(&format!("userdata --format kernel-args {JOIN}")).ok().prints("siderolink.api=https://omni");
    nowhere.write("join.yaml", config).run("validate join.yaml --talos v1.14.1 --mode cloud").ok();
}

#[test]
fn no_file_of_the_project_is_overwritten() {
    let sandbox = project();
    let secrets = sandbox.read("secrets.yaml");
    sandbox.run("userdata -n vm --out secrets.yaml").failed().says("the project reads that file");
    assert_eq!(sandbox.read("secrets.yaml"), secrets);
}

#[test]
fn flags_that_do_not_go_together_are_wrong_usage() {
    let sandbox = project();
    for flags in [
        "",
        "-n vm --format folder",
        "-n vm --format smbios",
        "-n cp-1 --format kernel-args",
        "-n vm --out a.iso --url http://a/",
    ] {
        sandbox.run(&format!("userdata {flags}")).exits(2);
    }
}
