//! Running `virsh`.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::process::Stdio;

use tempfile::NamedTempFile;
use tokio::process::Command;

use super::Error;
use super::network::Network;

#[derive(Clone, Copy)]
pub(super) struct Virsh<'a> {
    pub uri: &'a str,
}

impl Virsh<'_> {
    /// Every value follows its option's name, so none can be taken for an option.
    pub async fn run(self, command: &'static str, options: &[(&str, &str)]) -> Result<String, Error> {
        self.run_with(command, options, None).await
    }

    /// `command` may carry flags, separated by spaces.
    pub async fn run_with(
        self,
        command: &'static str,
        options: &[(&str, &str)],
        file: Option<&OsStr>,
    ) -> Result<String, Error> {
        let mut virsh = Command::new("virsh");
        virsh.args(["--quiet", "--connect", self.uri]).args(command.split(' '));
        virsh.args(options.iter().flat_map(|(name, value)| [name, value]));
        virsh.args(file.into_iter().flat_map(|path| ["--file".as_ref(), path]));
        virsh.env("LC_ALL", "C").stdin(Stdio::null()).kill_on_drop(true);
        let output = virsh.output().await.map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => Error::NoVirsh,
            _ => Error::Io(error),
        })?;
        if output.status.success() {
            return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
        }
        let stderr = String::from_utf8_lossy(&output.stderr);
        let lines = stderr.lines().map(|line| line.trim_start_matches("error: ").trim()).filter(|it| !it.is_empty());
        Err(Error::Virsh {
            command: command.split(' ').next().unwrap_or(command),
            uri: self.uri.to_owned(),
            message: lines.collect::<Vec<_>>().join(": "),
        })
    }

    /// Whether `name` is among the lines that a listing prints.
    pub async fn lists(self, command: &'static str, name: &str) -> Result<bool, Error> {
        Ok(self.run(command, &[]).await?.lines().any(|line| line.trim() == name))
    }

    pub async fn has_volume(self, pool: &str, volume: &str) -> Result<bool, Error> {
        let table = self.run("vol-list", &[("--pool", pool)]).await?;
        Ok(table.lines().any(|row| row.split_whitespace().next() == Some(volume)))
    }

    pub async fn define(self, xml: &str) -> Result<(), Error> {
        let file = private_file(xml.as_bytes())?;
        self.run_with("define", &[], Some(file.path().as_os_str())).await.map(drop)
    }

    pub async fn network(self, name: &str) -> Result<Network, Error> {
        let options = [("--network", name)];
        let xml = self.run("net-dumpxml", &options).await?;
        Ok(Network::parse(&xml, &self.run("net-dhcp-leases", &options).await?)?)
    }
}

/// A file of mode 0600 that is removed when dropped.
pub(super) fn private_file(content: &[u8]) -> io::Result<NamedTempFile> {
    let mut file = NamedTempFile::new()?;
    file.write_all(content)?;
    Ok(file)
}
