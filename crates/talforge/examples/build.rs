//! Prints a worker's config: `cargo run -p talforge --example build -- secrets.yaml`.
//!
//! The secrets file is made if it is not there.

use std::io::Write;
use std::path::PathBuf;

use talforge::{Machine, Role, Secrets, Versions};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = PathBuf::from(std::env::args_os().nth(1).ok_or("name a secrets file")?);
    let versions = Versions::new("v1.14.1", "v1.14", "v1.35.4")?;
    if !path.exists() {
        Secrets::generate(&versions)?.save(&path)?;
    }

    let config = Machine::new(Role::Worker, "homelab", "https://10.0.0.10:6443", versions)
        .name("worker-1")
        .disk("/dev/nvme0n1")
        .registry_mirror("docker.io", "https://mirror.example.com")
        .patch("labels.yaml", "{apiVersion: v1alpha1, kind: KubeNodeConfig, labels: {rack: a}}")
        .build(&Secrets::read(&path)?)?;

    for warning in config.warnings() {
        writeln!(std::io::stderr(), "warning: {warning}")?;
    }
    Ok(std::io::stdout().write_all(config.yaml().as_bytes())?)
}
