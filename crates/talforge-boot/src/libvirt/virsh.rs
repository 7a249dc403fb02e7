//! Running `virsh`.

use std::io::{self, Write};
use std::path::Path;
use std::process::Stdio;
use std::time::Instant;

use tempfile::NamedTempFile;
use tokio::process::Command;

use super::Error;
use super::network::Network;
use crate::log::public_url;

#[derive(Clone, Copy)]
pub(super) struct Virsh<'a> {
    pub uri: &'a str,
}

impl Virsh<'_> {
    /// Runs a command that changes nothing, and gives what it prints.
    pub async fn read(self, command: &'static str, options: &[(&str, &str)]) -> Result<String, Error> {
        self.run(command, options, None).await
    }

    pub async fn change(self, command: &'static str, options: &[(&str, &str)]) -> Result<(), Error> {
        self.run(command, options, None).await.map(drop)
    }

    /// Fills a volume from a local file. virsh sends it, so the host may be another machine.
    pub async fn upload(self, volume: &[(&str, &str)], content: &Path) -> Result<(), Error> {
        self.run("vol-upload --sparse", volume, Some(content)).await.map(drop)
    }

    /// `command` may carry flags, separated by spaces. Every value follows its option's name, so none can be taken for
    /// an option.
    async fn run(self, command: &'static str, options: &[(&str, &str)], file: Option<&Path>) -> Result<String, Error> {
        let mut virsh = Command::new("virsh");
        virsh.args(["--quiet", "--connect", self.uri]).args(command.split(' '));
        for (name, value) in options {
            virsh.args([name, value]);
        }
        if let Some(file) = file {
            virsh.arg("--file").arg(file);
        }
        // Its tables are parsed, so they must not be translated.
        virsh.env("LC_ALL", "C").stdin(Stdio::null()).kill_on_drop(true);
        let started = Instant::now();
        let output = virsh.output().await;
        // Nothing that virsh prints is logged: an error may quote a domain's XML.
        let result = match &output {
            Ok(output) if output.status.success() => "ok".to_owned(),
            Ok(output) => output.status.to_string(),
            Err(error) => error.to_string(),
        };
        talforge_api::log_call!(public_url(self.uri), logged(command, options), result, started.elapsed());
        let output = output.map_err(|error| match error.kind() {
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
        Ok(self.read(command, &[]).await?.lines().any(|line| line.trim() == name))
    }

    pub async fn has_volume(self, pool: &str, volume: &str) -> Result<bool, Error> {
        let table = self.read("vol-list", &[("--pool", pool)]).await?;
        Ok(table.lines().any(|row| row.split_whitespace().next() == Some(volume)))
    }

    pub async fn define(self, xml: &str) -> Result<(), Error> {
        let file = private_file(xml.as_bytes())?;
        self.run("define", &[], Some(file.path())).await.map(drop)
    }

    pub async fn network(self, name: &str) -> Result<Network, Error> {
        let options = [("--network", name)];
        let xml = self.read("net-dumpxml", &options).await?;
        Ok(Network::parse(&xml, &self.read("net-dhcp-leases", &options).await?)?)
    }
}

/// The command with the options that say what it acts on. The others are left out, since one may hold XML.
fn logged(command: &str, options: &[(&str, &str)]) -> String {
    let mut call = format!("virsh {command}");
    for (name, value) in options {
        if matches!(*name, "--domain" | "--pool" | "--vol" | "--name" | "--network") {
            call += &format!(" {name} {value}");
        }
    }
    call
}

/// A file of mode 0600 that is removed when dropped.
pub(super) fn private_file(content: &[u8]) -> io::Result<NamedTempFile> {
    let mut file = NamedTempFile::new()?;
    file.write_all(content)?;
    Ok(file)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_log_names_what_a_command_acts_on_and_shows_no_xml() {
        let options = [("--network", "default"), ("--xml", "<host/>")];
        assert_eq!(logged("net-update --live", &options), "virsh net-update --live --network default");
    }
}
