//! Takes one machine from maintenance mode to a Ready cluster, and prints its kubeconfig. It overwrites the disk.
//!
//! `cargo run -p talforge --features apply --example apply -- secrets.yaml 10.0.0.11 52:54:00:00:00:11 /dev/sda`

use std::io::Write;

use talforge::{Machine, Role, Secrets, Target, Versions};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [secrets, host, mac, disk] = arguments.as_slice() else {
        return Err("name a secrets file, and the machine's host, MAC address and disk".into());
    };
    let secrets = Secrets::read(secrets)?;
    let versions = Versions::new("v1.14.1", "v1.14", "v1.35.4")?;
    let machine = Machine::new(Role::ControlPlane, "homelab", format!("https://{host}:6443"), versions);
    let config = machine.name("cp-1").disk(disk).build(&secrets)?;

    let target = Target::new(host, &secrets)?.mac(mac).blocking();
    target.apply(&config)?;
    target.bootstrap(&[])?;
    target.wait_ready()?;
    Ok(std::io::stdout().write_all(target.kubeconfig()?.as_bytes())?)
}
