//! The flags that say where assets come from, and the display of their progress.

use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use clap::Args;
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use talforge_boot::{Event, Options, Progress, Store};
use talforge_config::Lock;

use crate::context::Context;

/// How often a log that is not a terminal hears of a download.
const LOG_EVERY: Duration = Duration::from_secs(10);

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Factory and cache")]
pub struct StoreArgs {
    /// Use only the cache [env: TALFORGE_OFFLINE]
    #[arg(long)]
    pub offline: bool,
    /// The cache's folder [env: TALFORGE_CACHE_DIR] [default: ~/.cache/talforge]
    #[arg(long, value_name = "DIR")]
    pub cache: Option<PathBuf>,
    /// Also trust the certificate authorities in this PEM file [env: TALFORGE_CA_FILE]
    #[arg(long, value_name = "FILE")]
    pub ca_file: Option<PathBuf>,
}

impl StoreArgs {
    /// The store of the project in `dir`, which pins to its lock file.
    pub fn open(&self, _context: &Context, dir: &Path) -> anyhow::Result<Store> {
        self.open_with(Some(dir.join(Lock::FILE_NAME)), false)
    }

    pub(super) fn open_with(&self, lock: Option<PathBuf>, update: bool) -> anyhow::Result<Store> {
        let defaults = Options::from_env();
        let offline = self.offline || defaults.offline;
        anyhow::ensure!(!(offline && update), "--update needs the factory: unset TALFORGE_OFFLINE");
        let (cache, ca_file) = (self.cache.clone().or(defaults.cache), self.ca_file.clone().or(defaults.ca_file));
        Ok(Store::open(Options { cache, ca_file, lock, update, offline, ..defaults }, progress())?)
    }
}

fn progress() -> Progress {
    let display = Mutex::new(Display::default());
    let terminal = std::io::stderr().is_terminal();
    Arc::new(move |event| display.lock().unwrap_or_else(PoisonError::into_inner).show(event, terminal))
}

#[derive(Default)]
struct Display {
    bar: Option<ProgressBar>,
    last_line: Option<Instant>,
}

impl Display {
    fn show(&mut self, event: Event, terminal: bool) {
        let status = match event {
            Event::Note(note) => return self.line(&note),
            Event::Warning(warning) => return self.line(&format!("warning: {warning}")),
            Event::Finished { .. } => return self.bar.take().iter().for_each(ProgressBar::finish_and_clear),
            Event::Downloading { .. } if !terminal && self.last_line.is_some_and(|at| at.elapsed() < LOG_EVERY) => {
                return;
            }
            Event::Downloading { name, received, total: Some(total) } => {
                format!("{name}: {} of {}", HumanBytes(received), HumanBytes(total))
            }
            Event::Downloading { name, received, total: None } => format!("{name}: {}", HumanBytes(received)),
            Event::Waiting { name, on } => format!("{name}: waiting for {on}"),
            Event::Checking { name } => format!("{name}: checking"),
        };
        if terminal { self.bar.get_or_insert_with(spinner).set_message(status) } else { self.line(&status) }
    }

    fn line(&mut self, line: &str) {
        // With standard error closed there is nobody left to tell.
        let write = || drop(writeln!(anstream::stderr(), "{line}"));
        self.bar.as_ref().map_or_else(write, |bar| bar.suspend(write));
        self.last_line = Some(Instant::now());
    }
}

fn spinner() -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {elapsed:>3} {wide_msg}");
    let bar = ProgressBar::new_spinner().with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()));
    bar.enable_steady_tick(Duration::from_millis(200));
    bar
}
