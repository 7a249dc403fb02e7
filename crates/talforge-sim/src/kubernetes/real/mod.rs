//! A real etcd and kube-apiserver on loopback, for tests that the simulated API could pass wrongly.

mod client;

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::Path;
use std::time::Duration;

use serde_json::Value;
use talforge_secrets::pki::{Authority, Identity, Leaf};
use tempfile::TempDir;
use tokio::process::{Child, Command};

pub use self::client::AdminClient;
use crate::Error;

const LONGEST_START: Duration = Duration::from_secs(150);

/// Both programs come from `PATH`, and are killed when this is dropped. No controller or scheduler runs.
pub struct RealKubernetes {
    address: SocketAddr,
    etcd_address: SocketAddr,
    programs: [(&'static str, Child); 2],
    folder: TempDir,
}

impl RealKubernetes {
    /// Returns once the API is ready. It trusts clients of `ca`, which also signs its certificate.
    pub async fn start(ca: &Identity) -> Result<Self, Error> {
        let mut real = Self::spawn(ca).map_err(|error| failure("etcd and kube-apiserver", error))?;
        let (client, started) = (AdminClient::new(real.address, ca)?, tokio::time::Instant::now());
        // The server makes its first namespaces in the background, and tests put objects into these two.
        for path in ["/readyz", "/api/v1/namespaces/kube-system", "/api/v1/namespaces/default"] {
            while !matches!(client.request("GET", path, "", &Value::Null).await, Some((200..300, _))) {
                real.check(started.elapsed() > LONGEST_START)?;
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        }
        Ok(real)
    }

    /// For [`crate::Kubernetes::External`].
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Where etcd serves its clients, over plain HTTP.
    pub fn etcd_address(&self) -> SocketAddr {
        self.etcd_address
    }

    fn spawn(ca: &Identity) -> Result<Self, Box<dyn std::error::Error>> {
        let folder = tempfile::tempdir()?;
        let server = Authority::new(&ca.certificate, &ca.key)?
            .issue(&Leaf::server("kube-apiserver", &["127.0.0.1", "localhost", "kubernetes"]))?;
        for (name, pem) in
            [("ca.crt", &ca.certificate), ("server.crt", &server.certificate), ("server.key", &server.key)]
        {
            fs_err::write(folder.path().join(name), pem)?;
        }
        // The three are bound at once, so that the ports differ, and are then freed for the programs.
        let reserve = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
        let [clients, peers, address] = [reserve()?, reserve()?, reserve()?].map(|listener| listener.local_addr());
        let (clients, peers, address) = (clients?, peers?, address?);
        let etcd = format!(
            "--data-dir=data --listen-client-urls=http://{clients} --advertise-client-urls=http://{clients} \
             --listen-peer-urls=http://{peers} --initial-advertise-peer-urls=http://{peers} \
             --initial-cluster=default=http://{peers}"
        );
        // The beta API is on so that there is a deprecated one to request.
        let api = format!(
            "--etcd-servers=http://{clients} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={} \
             --endpoint-reconciler-type=none --service-cluster-ip-range=10.96.0.0/16 --allow-privileged \
             --runtime-config=storage.k8s.io/v1beta1=true \
             --disable-admission-plugins=ServiceAccount --authorization-mode=RBAC --cert-dir=. --client-ca-file=ca.crt \
             --tls-cert-file=server.crt --tls-private-key-file=server.key --service-account-key-file=server.key \
             --service-account-signing-key-file=server.key --service-account-issuer=https://{address}",
            address.port()
        );
        let programs = [run("etcd", &etcd, folder.path())?, run("kube-apiserver", &api, folder.path())?];
        Ok(Self { address, etcd_address: clients, programs, folder })
    }

    fn check(&mut self, overdue: bool) -> Result<(), Error> {
        for (program, child) in self.programs.iter_mut().rev() {
            if overdue || !matches!(child.try_wait(), Ok(None)) {
                let log = fs_err::read_to_string(self.folder.path().join(*program)).unwrap_or_default();
                return Err(failure(
                    program,
                    format!("it did not come up: {}", log.lines().last().unwrap_or_default()),
                ));
            }
        }
        Ok(())
    }
}

fn run(program: &'static str, arguments: &str, folder: &Path) -> Result<(&'static str, Child), String> {
    let child = fs_err::File::create(folder.join(program)).map(fs_err::File::into_file).and_then(|log| {
        let mut command = Command::new(program);
        command.args(arguments.split_whitespace()).current_dir(folder).stdout(log.try_clone()?).stderr(log);
        command.kill_on_drop(true).spawn()
    });
    Ok((program, child.map_err(|error| format!("{program}: {error}"))?))
}

fn failure(program: &'static str, reason: impl ToString) -> Error {
    Error::Program { program, reason: reason.to_string() }
}
