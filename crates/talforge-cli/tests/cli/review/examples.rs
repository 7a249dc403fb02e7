use crate::support::Sandbox;

#[test]
#[cfg_attr(windows, ignore = "needs cp")]
fn every_example_renders_and_passes_every_lint() {
    let sandbox = Sandbox::project("");
    let examples = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples");
    assert!(sandbox.program("cp").args(["-R", examples, "."]).status().unwrap().success());
    for example in ["cilium", "homelab", "fleet/edge", "fleet/core", "cloud-pool"] {
        sandbox.run(&format!("-C examples/{example} validate --strict")).ok().says("partial");
        sandbox.write(format!("examples/{example}/secrets.yaml"), sandbox.read("secrets.yaml"));
        sandbox.run(&format!("-C examples/{example} render --out out")).ok();
    }
    assert!(sandbox.read("out/cp-1.yaml").contains("kind: Layer2VIPConfig\nname: 10.0.0.10\n"));
    assert!(sandbox.read("out/shop-1.yaml").contains("RegistryMirrorConfig"));
    assert!(sandbox.read("out/shop-2.yaml").contains("        mirrors:\n"));
    assert!(!sandbox.read("out/spot.yaml").contains("hostname:"));
}
