//! `secrets rotate` and `secrets renew`, against simulated machines.

use insta::assert_snapshot;
use talforge_sim::Fault;

use crate::live::{Lab, tidy};
use crate::secrets::give_key;
use crate::support::Sandbox;

const ROTATE: &str = "secrets rotate talos-ca --yes --allow rotate --settle 10ms";

pub fn bundles(sandbox: &Sandbox) -> Vec<String> {
    let names =
        std::fs::read_dir(sandbox.dir()).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut names: Vec<String> = names.filter(|name| name.starts_with("secrets.")).collect();
    names.sort();
    names
}

#[test]
fn a_rotation_needs_its_word_and_says_what_it_cannot_reach() {
    let lab = Lab::ready();
    assert_snapshot!(tidy(&lab.sandbox.run("secrets rotate talos-ca --yes")), @r"
    exit: 1
    -- stdout
    Summary: rotate talos-ca on 2 nodes

    Accept
      cp-1  accept the new value
    Accept
      w-1   accept the new value
    Accept: check
      cp-1, w-1  see that this is in force
    Use
      cp-1  use the new value
    Use
      w-1   use the new value
    Use: check
      cp-1, w-1  see that this is in force
    Bundle
      cp-1  replace the bundle, and keep the old one
    Drop
      cp-1  drop the old value
    Drop
      w-1   drop the old value
    Drop: check
      cp-1, w-1  see that this is in force
    End
      cp-1  end the rotation

    Plan DIGEST: 14 steps; needs rotate
    -- stderr
    note: every talosconfig but the project's own stops working; `talforge talosconfig` issues new ones
    note: pods that use the Talos API need a restart, unless they read their credentials anew
    note: snapshots and rendered configs from before have the old value; keep the old bundle for those snapshots
    error[not-allowed]: the plan has steps that were not allowed, so nothing was changed
     |
     = help: add `--allow rotate`
    ");
    assert_eq!((lab.talos_changes(), bundles(&lab.sandbox)), (0, vec!["secrets.yaml".to_owned()]));
}

#[test]
fn the_project_s_own_client_files_go_on_working_and_others_do_not() {
    let Lab { sandbox, .. } = &Lab::ready();
    for command in ["talosconfig --out talosconfig", "talosconfig --out other", "kubeconfig --out kubeconfig"] {
        sandbox.run(command).ok();
    }
    let old = sandbox.read("secrets.yaml");
    sandbox.run(ROTATE).ok().says("talosconfig is renewed");
    let [kept, _] = &bundles(sandbox)[..] else { panic!("{:?}", bundles(sandbox)) };
    assert!(sandbox.read(kept) == old && sandbox.read(".gitignore").contains(kept));
    sandbox.run("status --talosconfig other").failed();

    sandbox.run(&ROTATE.replace("talos-ca", "kubernetes-ca")).ok().says("kubeconfig is renewed");
    sandbox.run("status --talosconfig talosconfig --kubeconfig kubeconfig --exit-code").ok();
    sandbox.run("plan --exit-code").ok();
}

#[test]
fn an_encrypted_bundle_is_never_written_in_clear() {
    let lab = Lab::ready();
    let recipient = give_key(&lab.sandbox);
    lab.sandbox.run(&format!("secrets encrypt --age {recipient}")).ok();
    lab.sandbox.run(ROTATE).ok();
    let texts: Vec<String> = bundles(&lab.sandbox).iter().map(|name| lab.sandbox.read(name)).collect();
    assert!(texts.len() == 2 && texts.iter().all(|text| text.contains("ENC[") && !text.contains("LS0tLS1CRUdJT")));
    lab.sandbox.run("plan --exit-code").ok();
}

#[test]
#[cfg_attr(windows, ignore = "needs cat")]
fn the_old_value_stays_until_the_store_has_the_new_one() {
    let Lab { sandbox, .. } = &Lab::ready();
    std::fs::rename(sandbox.path("secrets.yaml"), sandbox.path("../store")).unwrap();
    sandbox.edit("talforge.yaml", "nodes:", "secrets: {command: [cat, ../store]}\nnodes:");
    sandbox.run("talosconfig --out old").ok();
    sandbox.run(ROTATE).failed().says("--next FILE");

    sandbox.run(&format!("{ROTATE} --next ../new")).exits(4);
    sandbox.run(ROTATE).exits(4);
    sandbox.run("status --exit-code").exits(3);
    sandbox.run("apply --yes").failed().says("a rotation is under way");

    sandbox.write("../store", sandbox.read("../new"));
    sandbox.run(ROTATE).ok();
    assert!(bundles(sandbox).is_empty() && !sandbox.path("../new").exists());
    sandbox.run("plan --exit-code").ok();
    sandbox.run("status --talosconfig old").failed();
}

#[test]
fn it_does_not_start_while_a_node_is_silent() {
    let lab = Lab::ready();
    lab.sim.node("w-1").inject(Fault::PowerOff);
    lab.sandbox.run(ROTATE).failed().says("w-1").says("it would be left with the old value");
    assert_eq!((lab.talos_changes(), bundles(&lab.sandbox).len()), (0, 1));
}

#[test]
fn what_cannot_be_rotated_in_place_is_refused_with_the_way() {
    let Lab { sandbox, .. } = &Lab::ready();
    assert_snapshot!(sandbox.run("secrets rotate etcd-ca"), @r"
    exit: 1
    -- stderr
    error[rotation]: etcd's CA cannot be rotated in place: a member trusts one CA, so with two they could not talk to each other
     |
     = help: reset all control planes but one, replace `certs.etcd` in the bundle with that of `talforge gen secrets`, run `talforge apply --allow reboot,drop-key` for that one, and add the others again
    ");
    sandbox.run("secrets rotate etcd-key --yes --allow rotate").failed().says("upgrade it to v1.14");
    sandbox.run("secrets rotate service-account --yes --allow rotate").failed().says("--allow disrupt");
    sandbox.run("secrets rotate ca").exits(2).says("talos-ca, kubernetes-ca");
}

#[test]
fn a_renewed_talosconfig_keeps_its_role() {
    let Lab { sandbox, .. } = &Lab::ready();
    sandbox.run("secrets renew").failed().says("neither a talosconfig nor a kubeconfig");
    sandbox.run("talosconfig --roles os:reader --out talosconfig").ok();
    let old = sandbox.read("talosconfig");
    assert_eq!(sandbox.run("secrets renew --json").ok().json()["renewed"][0], "talosconfig");
    assert_ne!(sandbox.read("talosconfig"), old);
    sandbox.run("status --talosconfig talosconfig").ok();
    sandbox.run("reboot -n w-1 --yes --allow reboot --talosconfig talosconfig").failed().says("os:operator");
}
