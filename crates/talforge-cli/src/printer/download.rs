//! A download's progress: a live line on a terminal, and a line now and then in a log.

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use indicatif::{HumanBytes, ProgressBar};
use talforge_boot::Event;

use super::Printer;
use super::progress::spinner;

/// How often a log that is not a terminal hears of a download.
const LOG_EVERY: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Download {
    bar: Option<ProgressBar>,
    last_line: Option<Instant>,
}

impl Download {
    pub(super) fn show(&mut self, out: &Printer, event: Event) {
        let is_live = io::stderr().is_terminal();
        let status = match event {
            Event::Note(note) => return self.log(out, &note),
            Event::Warning(warning) => return self.log(out, &format!("warning: {warning}")),
            Event::Finished { .. } => {
                if let Some(bar) = self.bar.take() {
                    bar.finish_and_clear();
                }
                return;
            }
            Event::Downloading { .. } if !is_live && self.last_line.is_some_and(|at| at.elapsed() < LOG_EVERY) => {
                return;
            }
            Event::Downloading { name, received, total: Some(total) } => {
                format!("{name}: {} of {}", HumanBytes(received), HumanBytes(total))
            }
            Event::Downloading { name, received, total: None } => format!("{name}: {}", HumanBytes(received)),
            Event::Waiting { name, on } => format!("{name}: waiting for {on}"),
            Event::Checking { name } => format!("{name}: checking"),
        };
        if is_live {
            let bar = self.bar.get_or_insert_with(|| spinner(out, "{spinner} {elapsed:>3} {wide_msg}"));
            bar.set_message(out.redact(&status));
        } else {
            self.log(out, &status);
        }
    }

    fn log(&mut self, out: &Printer, line: &str) {
        out.say(line);
        self.last_line = Some(Instant::now());
    }
}
