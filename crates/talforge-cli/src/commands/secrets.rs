//! `talforge secrets`.

use std::path::{Path, PathBuf};

use clap::Subcommand;
use serde::Serialize;
use talforge_config::{Code, Diagnostic};
use talforge_project::ClientFile;
use talforge_secrets::bundle::{self, Expiry};
use talforge_secrets::sops::{self, Keys, Rule};

use super::credentials::Destination;
use crate::context::{Context, Exit, Outcome};

#[derive(Subcommand)]
pub enum Command {
    /// Make the project's secrets bundle, if it has none
    #[command(after_help = "Example:\n  talforge secrets generate --age age1...")]
    Generate(Recipients),
    /// Encrypt files where they lie, with SOPS
    #[command(
        after_help = "Examples:\n  talforge secrets encrypt\n  talforge secrets encrypt fragments/all/registry.yaml"
    )]
    Encrypt {
        /// [default: the project's bundle]
        files: Vec<PathBuf>,
        #[command(flatten)]
        recipients: Recipients,
    },
    /// Print an encrypted file in clear text
    #[command(
        after_help = "Example:\n  talforge secrets decrypt | talosctl gen config lab https://lab:6443 --with-secrets /dev/stdin"
    )]
    Decrypt {
        /// [default: the project's bundle]
        file: Option<PathBuf>,
        /// Replace the file by its clear text, and keep it out of git
        #[arg(short, long, conflicts_with = "out")]
        in_place: bool,
        #[command(flatten)]
        destination: Destination,
    },
    /// Show when the certificate authorities and the project's client certificates expire
    #[command(after_help = "Example:\n  talforge secrets expiry --within 30")]
    Expiry {
        /// Fail if one expires in fewer days than this
        #[arg(long, value_name = "DAYS", default_value_t = 0)]
        within: u32,
    },
    /// Give the project's talosconfig and kubeconfig new certificates, with the same rights and lifetimes
    #[command(after_help = "Example:\n  talforge secrets renew")]
    Renew,
    /// Replace a CA, a key or the tokens on every node, and in the bundle
    Rotate(Box<super::rotate::Rotate>),
}

#[derive(clap::Args)]
pub struct Recipients {
    /// An age public key to encrypt for [default: SOPS_AGE_RECIPIENTS, .sops.yaml or your own key]
    #[arg(long, value_name = "RECIPIENT", value_delimiter = ',')]
    age: Vec<String>,
}

#[derive(Serialize)]
struct Generated<'a> {
    secrets: &'a Path,
    encrypted: bool,
}

#[derive(Serialize)]
struct Encrypted<'a> {
    encrypted: &'a [PathBuf],
}

#[derive(Serialize)]
struct Renewed {
    renewed: Vec<&'static str>,
}

#[derive(Serialize)]
struct Certificates {
    certificates: Vec<Certificate>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Certificate {
    name: &'static str,
    purpose: &'static str,
    expires: String,
    days_left: i64,
}

impl Command {
    pub fn run(self, context: &Context) -> Outcome {
        match self {
            Self::Generate(recipients) => generate(context, &recipients.age),
            Self::Encrypt { files, recipients } if files.is_empty() => {
                encrypt(context, &[bundle_path(context)?], &recipients.age)
            }
            Self::Encrypt { files, recipients } => encrypt(context, &files, &recipients.age),
            Self::Decrypt { file, in_place, destination } => {
                let path = file.map_or_else(|| bundle_path(context), Ok)?;
                decrypt(context, &path, in_place, &destination)
            }
            Self::Expiry { within } => expiry(context, within),
            Self::Renew => renew(context),
            Self::Rotate(command) => command.run(context),
        }
    }
}

fn bundle_path(context: &Context) -> anyhow::Result<PathBuf> {
    let project = context.keyless_project()?;
    let in_store = || {
        Diagnostic::error(Code::STORE, "the project's bundle is in a store, and not in a file")
            .help("`talforge gen secrets -o -` prints a new bundle to put there")
    };
    let path = project.dir.join(project.bundle_source.path().ok_or_else(in_store)?);
    Ok(path.strip_prefix(".").unwrap_or(&path).to_owned())
}

/// What to tell of a new bundle.
pub fn keeping(path: &Path, is_encrypted: bool) -> String {
    let path = path.display();
    if is_encrypted {
        format!("{path} holds the cluster's keys, encrypted. Commit it, and back up your own key.")
    } else {
        format!(
            "{path} holds the cluster's keys in clear text, so git ignores it. Back it up, or run `talforge secrets encrypt`."
        )
    }
}

fn generate(context: &Context, recipients: &[String]) -> Outcome {
    let path = bundle_path(context)?;
    if path.symlink_metadata().is_ok() {
        let error = Diagnostic::error(Code::FILE_EXISTS, format!("{} already exists", path.display()));
        return Err(error
            .help("new secrets are a new cluster; if that is what you want, move the file away first")
            .into());
    }
    let oldest = context.keyless_project()?.nodes.iter().map(|node| node.settings.contract).min();
    let rule =
        if recipients.is_empty() { Rule::find(&path, &Keys::from_environment())? } else { Some(Rule::age(recipients)) };
    bundle::create(&path, &bundle::generate(oldest.unwrap_or(talforge_config::Contract::NEWEST))?, rule.as_ref())?;
    context.out.say(keeping(&path, rule.is_some()));
    if context.out.is_json() {
        context.out.reveal_json(&Generated { secrets: &path, encrypted: rule.is_some() })?;
    }
    Ok(Exit::Done)
}

fn encrypt(context: &Context, paths: &[PathBuf], recipients: &[String]) -> Outcome {
    let keys = Keys::from_environment();
    // A run that was killed has encrypted some of the files, and may not have let the last of those into git.
    let is_encrypted = |path: &PathBuf| talforge_fs::read(path).is_ok_and(|source| sops::is_encrypted(&source));
    let is_resumed = !paths.iter().all(is_encrypted) || paths.iter().any(|path| talforge_fs::is_kept_out_of_git(path));
    for path in paths {
        if is_resumed && is_encrypted(path) {
            talforge_fs::let_into_git(path)?;
            let message = format!("{} is encrypted already, and keeps its recipients", path.display());
            context.out.report(&[Diagnostic::warning(Code::SOPS_ENCRYPT, message)]);
            continue;
        }
        let (recipients, warnings) = sops::encrypt_file(path, recipients, &keys)?;
        context.out.report(&warnings);
        context.out.say(format_args!("Encrypted {} for {}.", path.display(), recipients.join(", ")));
    }
    if context.out.is_json() {
        context.out.print_json(&Encrypted { encrypted: paths })?;
    }
    Ok(Exit::Done)
}

fn decrypt(context: &Context, path: &Path, in_place: bool, destination: &Destination) -> Outcome {
    let keys = Keys::from_environment();
    let file = sops::decrypt_file(path, &keys)?;
    if in_place {
        talforge_fs::keep_out_of_git(path).and_then(|()| talforge_fs::write_private(path, file.bytes()))?;
        context.out.say(format_args!("{} is now in clear text. Encrypt it again before you commit.", path.display()));
    } else {
        destination.deliver(context, &file.bytes())?;
    }
    if let Some(clear) = destination.file().or(in_place.then_some(path)) {
        context.out.say(format_args!("It was encrypted for {}.", file.recipients.join(", ")));
        context.out.report(sops::left_out_later(&file, clear, &keys).as_slice());
    }
    Ok(Exit::Done)
}

fn renew(context: &Context) -> Outcome {
    let (project, mut renewed) = (context.project()?, Vec::new());
    for file in [ClientFile::Talosconfig, ClientFile::Kubeconfig] {
        let name = file.name();
        if project.renew(file)? {
            context.out.say(format_args!("Renewed {name}."));
            renewed.push(name);
        } else if project.dir.join(name).exists() {
            let error = Diagnostic::error(Code::SECRETS, format!("{name} has no client of this cluster's CA"));
            return Err(error.help(format!("`talforge {name} --out {name} --force` replaces it")).into());
        }
    }
    if renewed.is_empty() {
        let error = Diagnostic::error(Code::SECRETS, "the project has neither a talosconfig nor a kubeconfig to renew");
        return Err(error.help("`talforge talosconfig --out talosconfig` writes one").into());
    }
    if context.out.is_json() {
        context.out.print_json(&Renewed { renewed })?;
    }
    Ok(Exit::Done)
}

fn expiry(context: &Context, within: u32) -> Outcome {
    let certificates = context.project()?.expiry()?;
    if context.out.is_json() {
        let row = |one: &Expiry| Certificate {
            name: one.name,
            purpose: one.purpose,
            expires: one.not_after.to_string(),
            days_left: one.days_left(),
        };
        context.out.print_json(&Certificates { certificates: certificates.iter().map(row).collect() })?;
    } else {
        let row =
            |one: &Expiry| format!("{:26}{}  {}\n", one.purpose, one.not_after.strftime("%Y-%m-%d"), one.days_left());
        context.out.print(format!(
            "{:26}{:12}DAYS LEFT\n{}",
            "CERTIFICATE",
            "EXPIRES",
            certificates.iter().map(row).collect::<String>()
        ))?;
    }
    let due = certificates.iter().filter(|one| one.days_left() < within.into()).map(|one| {
        let when = if one.days_left() < 0 { "has expired".to_owned() } else { format!("expires within {within} days") };
        Diagnostic::error(Code::EXPIRY, format!("the {} certificate {when}", one.purpose))
    });
    let due: Vec<_> = due.collect();
    context.out.report(&due);
    Ok(if due.is_empty() { Exit::Done } else { Exit::Failed })
}
