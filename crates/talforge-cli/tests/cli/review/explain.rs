use super::lab;
use crate::support::Sandbox;

fn layered() -> Sandbox {
    let lab = lab("vars: {mtu: 9000}\n");
    lab.write("fragments/all/a.yaml", "machine:\n  sysctls:\n    vm.swappiness: 10\n    gone: x\ncluster:\n  network:\n    podSubnets: [10.1.0.0/16]\n");
    lab.write(
        "fragments/all/link.yaml.j2",
        "{# why #}\napiVersion: v1alpha1\nkind: LinkConfig\nname: eth0\nmtu: {{ vars.mtu }}\n",
    );
    lab.write("fragments/node/w-1/b.yaml", "machine:\n  sysctls:\n    vm.swappiness: 0\n    gone: {$patch: delete}\n");
    lab
}

#[test]
fn each_value_has_its_line_and_its_past() {
    let lab = layered();
    let paths = [
        "machine.sysctls",
        "cluster.network.podSubnets",
        "LinkConfig/eth0.mtu",
        "machine.install",
        "HostnameConfig",
        "machine.token",
    ];
    insta::assert_snapshot!(paths.map(|path| lab.run(&format!("explain -n w-1 {path}")).ok().stdout).join("\n"), @r#"
    machine.sysctls."vm.swappiness": "0"  # fragments/node/w-1/b.yaml:3
      replaced "10"                       # fragments/all/a.yaml:3
    deleted machine.sysctls.gone: x       # fragments/node/w-1/b.yaml:4; it came from fragments/all/a.yaml:4

    cluster.network.podSubnets: ["10.1.0.0/16"]  # fragments/all/a.yaml:7
      replaced ["10.244.0.0/16"]                 # the base config of contract v1.12
    cluster.network.podSubnets[0]: 10.1.0.0/16   # fragments/all/a.yaml:7

    LinkConfig/eth0.mtu: 9000  # fragments/all/link.yaml.j2:5

    machine.install.disk: /dev/sda                      # talforge.yaml:7, the built-in `disk`
    machine.install.image: r.example/installer:v1.12.6  # talforge.yaml:8, the built-in `image`
    machine.install.wipe: false                         # the base config of contract v1.12
    machine.install.grubUseUKICmdline: true             # the base config of contract v1.12

    HostnameConfig.auto: "off"    # talforge.yaml:11, the built-in `hostname`
      replaced stable             # the base config of contract v1.12
    HostnameConfig.hostname: w-1  # talforge.yaml:11, the built-in `hostname`

    machine.token: <redacted>  # the secrets bundle
    "#);
    lab.run("explain -n w-1").ok().prints("machine.type: worker").prints("deleted machine.sysctls.gone");
    lab.run("explain -n w-1 machine.sysctl").failed().says("did you mean `machine.sysctls`?");
    lab.run("explain").exits(2);
}

#[test]
fn json_has_the_same() {
    let value = &layered().run("explain -n w-1 machine.sysctls.vm.swappiness --json").ok().json()["values"][0];
    assert_eq!((&value["value"], &value["from"]["file"]), (&"0".into(), &"fragments/node/w-1/b.yaml".into()));
    assert_eq!((&value["replaced"][0]["value"], &value["replaced"][0]["from"]["line"]), (&"10".into(), &3.into()));
}

#[test]
fn a_config_that_breaks_a_rule_is_explained_and_fails() {
    let lab = lab("");
    lab.write("fragments/all/a.yaml", "machine: {type: boss}");
    lab.run("explain -n w-1 machine.type").failed().prints("fragments/all/a.yaml:1");
}
