//! A folder with a cache and a lock file, beside a simulated factory.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use talforge_boot::simulated::{Behaviour, SimulatedFactory};
use talforge_boot::{Choice, Consumer, Error, Event, Image, Options, Patience, Pulled, Store, Wanted};
use talforge_config::{Artifact, Platform, Schematic, Source};
use tempfile::TempDir;

pub struct Site {
    pub factory: SimulatedFactory,
    pub folder: TempDir,
    warnings: Arc<Mutex<Vec<String>>>,
}

impl Site {
    pub fn new() -> Self {
        Self::with(Behaviour::default())
    }

    pub fn with(behaviour: Behaviour) -> Self {
        Self { factory: SimulatedFactory::with(behaviour), folder: TempDir::new().unwrap(), warnings: Arc::default() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn image(&self, platform: Platform) -> Image {
        Image { factory: self.factory.address(), platform, ..Image::new("v1.14.1".parse().unwrap()) }
    }

    pub fn store(&self) -> Store {
        self.store_with(|_| {})
    }

    pub fn store_with(&self, change: impl FnOnce(&mut Options)) -> Store {
        let mut options = Options {
            cache: Some(self.path("cache")),
            lock: Some(self.path("talforge.lock")),
            patience: Patience { attempts: 3, pause: Duration::from_millis(1), ..Patience::default() },
            ..Options::default()
        };
        change(&mut options);
        let warnings = self.warnings.clone();
        let listen = move |event: Event| {
            if let Event::Warning(warning) = event {
                warnings.lock().unwrap().push(warning);
            }
        };
        Store::open(options, Arc::new(listen)).unwrap()
    }

    pub async fn pull(&self, image: Image, artifact: Artifact) -> Result<Vec<Pulled>, Error> {
        let wanted = Wanted::list(&[Consumer { image, node: None }], Choice::These(&[artifact]))?;
        self.store().pull(wanted, &self.path("images")).await
    }

    /// The names of the files in a folder, which need not exist.
    pub fn list(&self, folder: &str) -> Vec<String> {
        let entries = std::fs::read_dir(self.path(folder)).into_iter().flatten();
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
    }

    pub fn assert_nothing_was_kept(&self) {
        for folder in ["cache/blobs/sha256", "cache/partial", "images"] {
            assert_eq!(self.list(folder), [""; 0], "in {folder}");
        }
        assert!(!std::fs::read_to_string(self.path("talforge.lock")).unwrap_or_default().contains("assets"));
    }

    pub fn warnings(&self) -> String {
        self.tidy(self.warnings.lock().unwrap().join("\n"))
    }

    /// A message without what changes from run to run, and with short digests.
    pub fn tidy(&self, message: impl ToString) -> String {
        let message = message.to_string().replace(self.factory.address().registry(), "FACTORY");
        let message = message.replace(self.folder.path().to_str().unwrap(), "SITE");
        let words = message.split(|character: char| !character.is_ascii_hexdigit()).filter(|word| word.len() == 64);
        words.fold(message.clone(), |message, digest| message.replace(digest, &digest[..8]))
    }
}

pub fn schematic(text: &str) -> Schematic {
    Schematic::parse(&Source::new("schematic.yaml", text)).unwrap()
}

/// Runs a shell script that must succeed, with `file` as `$1`, and gives its output.
pub fn shell(script: &str, file: &Path) -> String {
    let script = format!("PATH=$PATH:/usr/sbin:/sbin; {script}");
    let output = Command::new("bash").args(["-euo", "pipefail", "-c", &script, "script"]).arg(file).output().unwrap();
    let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success(), "{script}\n{stdout}{stderr}");
    stdout.into_owned()
}
