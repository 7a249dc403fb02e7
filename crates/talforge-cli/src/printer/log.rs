//! The log that `-v` and `TALFORGE_LOG` switch on.

use std::sync::Arc;
use std::time::Instant;
use std::{fmt, io};

use talforge_config::Diagnostic;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::{Targets, filter_fn};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::FormatTime;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use super::Printer;

const VARIABLE: &str = "TALFORGE_LOG";

/// Gets each event whole, in one write, so that no secret is split between two redactions.
struct LogWriter(Arc<Printer>);

/// Opens each line with the seconds since the log began.
struct Since(Instant);

impl FormatTime for Since {
    fn format_time(&self, line: &mut Writer<'_>) -> fmt::Result {
        write!(line, "{:8.3}s", self.0.elapsed().as_secs_f64())
    }
}

impl Printer {
    /// `verbosity` is the number of `-v` flags, which win over the variable.
    pub fn start_log(self: &Arc<Self>, verbosity: u8) {
        let wanted = match (verbosity, std::env::var(VARIABLE).unwrap_or_default().as_str()) {
            (0, "") => return,
            (0, filter) => filter.parse(),
            (1, _) => Ok(Targets::new().with_default(LevelFilter::INFO)),
            _ => Ok(Targets::new().with_default(LevelFilter::DEBUG)),
        };
        let Ok(wanted) = wanted else {
            let warning = Diagnostic::warning(None, format!("{VARIABLE} cannot be read, so nothing is logged"));
            return self.report(&[warning.help("write `info`, `debug`, or a list such as `talforge_boot=info`")]);
        };
        let printer = self.clone();
        let lines = tracing_subscriber::fmt::layer()
            .with_timer(Since(Instant::now()))
            .with_target(false)
            .with_writer(move || LogWriter(printer.clone()));
        // No filter lets a library's events through: nobody has checked them for headers and bodies.
        let only_ours = filter_fn(|event| event.target().starts_with("talforge"));
        tracing_subscriber::registry().with(wanted).with(only_ours).with(lines).init();
    }
}

impl io::Write for LogWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.0.tell(&String::from_utf8_lossy(line));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
