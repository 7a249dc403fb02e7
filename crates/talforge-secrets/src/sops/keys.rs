//! age keys: finding them where SOPS does, and wrapping a file's data key.

// The age crate would have new keys be post-quantum, but X25519 is what SOPS users have.
#![allow(deprecated)]

use std::io::Read;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, OnceLock};
use std::{env, fmt};

use age::armor::ArmoredReader;
use age::{pq, x25519};

use super::cipher::DataKey;

pub(super) const KEY_COMMAND: &str = "SOPS_AGE_KEY_CMD";

/// The age identities at hand. They are read when the first encrypted file needs them.
pub struct Keys {
    found: OnceLock<Found>,
    /// Whether the user's `sops` may be asked about what these keys do not open.
    pub(super) may_run_sops: bool,
}

#[derive(Default)]
struct Found {
    identities: Vec<Identity>,
    /// Each place that was searched, with what was wrong there.
    places: Vec<String>,
    /// Whether there are keys that only `sops` can use: plugins, commands or passphrases.
    has_foreign: bool,
}

enum Identity {
    X25519(x25519::Identity),
    Hybrid(Box<pq::Identity>),
}

impl Keys {
    /// `SOPS_AGE_KEY`, `SOPS_AGE_KEY_FILE` and `sops/age/keys.txt` in the user's configuration folder.
    pub fn from_environment() -> Self {
        Self { found: OnceLock::new(), may_run_sops: true }
    }

    /// Opens nothing, and never looks at the environment or runs `sops`.
    pub fn none() -> Self {
        Self::parse("")
    }

    /// The identities in the text of a key file, and no others.
    pub fn parse(text: &str) -> Self {
        let mut found = Found::default();
        found.add("the given keys", text);
        Self { found: found.into(), may_run_sops: false }
    }

    /// A new identity, as a line of a key file.
    pub fn generate() -> String {
        age::secrecy::ExposeSecret::expose_secret(&x25519::Identity::generate().to_string()).to_owned()
    }

    /// The public halves of the keys.
    pub fn recipients(&self) -> Vec<String> {
        let public = |identity: &Identity| match identity {
            Identity::X25519(identity) => identity.to_public().to_string(),
            Identity::Hybrid(identity) => identity.to_public().to_string(),
        };
        self.found().identities.iter().map(public).collect()
    }

    pub(super) fn unwrap_key(&self, armored: &str) -> Option<DataKey> {
        let mut key = Vec::new();
        let decryptor = age::Decryptor::new_buffered(ArmoredReader::new(armored.as_bytes())).ok()?;
        decryptor.decrypt(self.identities()).ok()?.read_to_end(&mut key).ok()?;
        key.try_into().ok()
    }

    pub(super) fn identities(&self) -> impl Iterator<Item = &dyn age::Identity> {
        self.found().identities.iter().map(|identity| match identity {
            Identity::X25519(identity) => identity as &dyn age::Identity,
            Identity::Hybrid(identity) => &**identity,
        })
    }

    /// The keys that `SOPS_AGE_KEY_CMD` prints, or why it gave none. As in SOPS, no shell runs it.
    pub(super) fn ask_command(&self) -> Option<Result<Self, String>> {
        let line = env::var(KEY_COMMAND).ok().filter(|line| self.may_run_sops && !line.is_empty())?;
        let words = shlex::split(&line).unwrap_or_default();
        let Some((program, arguments)) = words.split_first() else {
            return Some(Err(format!("{KEY_COMMAND} is not a command")));
        };
        // By itself, `Command` finds an `.exe` but no `.cmd`.
        #[cfg(windows)]
        let program = which::which(program).unwrap_or_else(|_| program.into());
        // Neither the command nor what it says is quoted, since either may hold a key.
        Some(match Command::new(program).args(arguments).output() {
            Ok(output) if output.status.success() => Ok(Self::parse(&String::from_utf8_lossy(&output.stdout))),
            Ok(output) => Err(format!("{KEY_COMMAND} ended with {}", output.status)),
            Err(error) => Err(format!("cannot run {KEY_COMMAND}: {error}")),
        })
    }

    pub(super) fn has_foreign(&self) -> bool {
        self.found().has_foreign
    }

    pub(super) fn places(&self) -> String {
        self.found().places.join(", ")
    }

    fn found(&self) -> &Found {
        self.found.get_or_init(Found::in_environment)
    }
}

impl fmt::Debug for Keys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keys").finish_non_exhaustive()
    }
}

impl Found {
    fn in_environment() -> Self {
        let mut found = Self { has_foreign: path_in(KEY_COMMAND).is_some(), ..Self::default() };
        if let Ok(text) = env::var("SOPS_AGE_KEY") {
            found.add("SOPS_AGE_KEY", &text);
        }
        let default = configuration_folder().map(|folder| folder.join("sops").join("age").join("keys.txt"));
        for path in [path_in("SOPS_AGE_KEY_FILE"), default].into_iter().flatten() {
            match talforge_fs::read(&path) {
                Ok(source) => found.add(source.name(), source.text()),
                Err(_) if !path.exists() => found.places.push(format!("{} (not there)", path.display())),
                Err(_) => {
                    found.has_foreign = true;
                    found.places.push(format!("{} (unreadable)", path.display()));
                }
            }
        }
        // A key put in the wrong variable must not be repeated as a path.
        for place in &mut found.places {
            if place.contains("AGE-SECRET-KEY-") {
                *place = "SOPS_AGE_KEY_FILE (it holds a key, not a path)".to_owned();
            }
        }
        found
    }

    fn add(&mut self, place: &str, text: &str) {
        let before = self.identities.len();
        let words = text.lines().filter(|line| !line.trim_start().starts_with('#')).flat_map(str::split_whitespace);
        for word in words {
            let hybrid = || word.parse().ok().map(|identity| Identity::Hybrid(Box::new(identity)));
            self.identities.extend(word.parse().ok().map(Identity::X25519).or_else(hybrid));
        }
        self.has_foreign |= text.contains("AGE-PLUGIN-") || text.contains("BEGIN AGE ENCRYPTED FILE");
        let remark = if self.identities.len() == before { " (no age key in it)" } else { "" };
        self.places.push(format!("{place}{remark}"));
    }
}

fn path_in(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn configuration_folder() -> Option<PathBuf> {
    if cfg!(windows) {
        return path_in("AppData");
    }
    let under_home = if cfg!(target_os = "macos") { "Library/Application Support" } else { ".config" };
    path_in("XDG_CONFIG_HOME").or_else(|| Some(path_in("HOME")?.join(under_home)))
}

/// Whether this is an SSH or plugin recipient, which only `sops` handles.
pub(super) fn is_foreign(recipient: &str) -> bool {
    // In Bech32 a `1` ends the prefix and is not among the data, so a second one means `age1<plugin>1...`.
    let is_plugin = recipient.strip_prefix("age1").is_some_and(|rest| !rest.starts_with("pq1") && rest.contains('1'));
    recipient.starts_with("ssh-") || is_plugin
}

/// The data key, encrypted to a recipient and armored. None if that is no age public key.
pub(super) fn wrap_key(key: &DataKey, recipient: &str) -> Option<String> {
    match recipient.parse::<x25519::Recipient>() {
        Ok(recipient) => age::encrypt_and_armor(&recipient, key).ok(),
        Err(_) => age::encrypt_and_armor(&recipient.parse::<pq::Recipient>().ok()?, key).ok(),
    }
}

/// None if this is no classic or post-quantum age public key.
pub(super) fn public_key(text: &str) -> Option<Arc<dyn age::Recipient + Send + Sync>> {
    match text.parse::<x25519::Recipient>() {
        Ok(key) => Some(Arc::new(key)),
        Err(_) => Some(Arc::new(text.parse::<pq::Recipient>().ok()?)),
    }
}
