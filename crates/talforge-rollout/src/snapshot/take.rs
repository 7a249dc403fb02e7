//! Taking a snapshot from a control plane, straight into a file.

use std::io::Write;

use talforge_api::{Client, Code};
use talforge_secrets::sops::Recipient;

use super::Error;
use super::check::{Checker, Summary};
use crate::Cluster;

const DATABASE: &str = "/var/lib/etcd/member/snap/db";

/// Where on a control plane the data is taken from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// Its running member, which adds a hash.
    Etcd,
    /// The database on its disk, which needs no quorum and has no hash.
    Disk,
    /// That file whatever state it is in, since a damaged one may still be worth keeping.
    Remains,
}

/// A snapshot that has passed its checks.
pub struct Taken<W> {
    /// The control plane that gave it.
    pub node: String,
    /// What it was written to, which the caller has yet to keep.
    pub file: W,
    /// Its size and hash.
    pub summary: Summary,
}

impl Cluster {
    /// Takes a snapshot from the first selected control plane that gives a sound one, encrypted if there is any
    /// recipient.
    ///
    /// A snapshot shows that it is sound only at its end, so each attempt gets a file of its own from `open`, and
    /// that file must be one that nobody reads before it is kept.
    pub async fn snapshot<W: Write + Send>(
        &self,
        source: Source,
        recipients: &[Recipient],
        open: impl Fn() -> Result<W, Error>,
    ) -> Result<Taken<W>, Error> {
        let mut reasons = Vec::new();
        for machine in self.control_planes().filter(|machine| machine.selected) {
            let attempt = match check_running(machine.client(), source).await {
                Ok(()) => download(machine.client(), source, recipients, open()?).await,
                Err(error) => Err(error.into()),
            };
            match attempt {
                Ok((file, summary)) => return Ok(Taken { node: machine.name.clone(), file, summary }),
                Err(error) if error.is_local() => return Err(error),
                Err(error) => reasons.push(format!("{}: {error}", machine.name)),
            }
        }
        Err(Error::Unavailable(if reasons.is_empty() { "none is picked".to_owned() } else { reasons.join("; ") }))
    }
}

/// Without a running member, the call for a snapshot would hang for its whole long timeout.
async fn check_running(client: &Client, source: Source) -> talforge_api::Result<()> {
    if source != Source::Etcd {
        return Ok(());
    }
    match client.etcd_status().await {
        // Talos v1.3 cannot be asked, and up to v1.9 the role os:etcd:backup may not ask.
        Err(error) if error.code() != Some(Code::Unimplemented) && !error.is_denied() => Err(error),
        _ => Ok(()),
    }
}

/// Writes one machine's snapshot to `file`, and gives that back if the snapshot is sound.
pub(crate) async fn download<W: Write + Send>(
    client: &Client,
    source: Source,
    recipients: &[Recipient],
    mut file: W,
) -> Result<(W, Summary), Error> {
    if recipients.is_empty() {
        let summary = download_clear(client, source, &mut file).await?;
        return Ok((file, summary));
    }
    let encryptor = age::Encryptor::with_recipients(recipients.iter().map(|key| key as &dyn age::Recipient))?;
    let mut encrypting = encryptor.wrap_output(file)?;
    let summary = download_clear(client, source, &mut encrypting).await?;
    Ok((encrypting.finish()?, summary))
}

async fn download_clear(client: &Client, source: Source, out: &mut (dyn Write + Send)) -> Result<Summary, Error> {
    let mut checker = Checker::new(out);
    match source {
        Source::Etcd => _ = client.etcd_snapshot(&mut checker).await?,
        Source::Disk | Source::Remains => client.copy_file(DATABASE, &mut checker).await?,
    }
    if source == Source::Remains {
        return Ok(checker.unjudged().1);
    }
    Ok(checker.finish(source == Source::Disk)?.1)
}
