//! A rollout's progress: a live line for each node on a terminal, and a line for each change in a log.

use std::collections::HashMap;
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use talforge_rollout::Event;

use super::Printer;
use super::style::{BOLD, CAUTION, DIM, GOOD};

/// A wait shows its reasons only once it is this long: until then they are noise.
const LONG_WAIT: Duration = Duration::from_secs(20);
/// More live lines than this would not fit a terminal.
const MOST_LIVE_LINES: usize = 40;

pub(super) struct Progress {
    /// Of the column of names.
    width: usize,
    started: Instant,
    is_live: bool,
    /// By node. What concerns no node is under the empty name.
    lines: HashMap<String, Line>,
}

#[derive(Default)]
struct Line {
    /// What has been logged for this node in its present step.
    said: Vec<String>,
    bar: Option<ProgressBar>,
    /// What it waits for, and since when.
    wait: Option<(String, Instant)>,
}

impl Default for Progress {
    fn default() -> Self {
        Self::of(&[])
    }
}

impl Progress {
    pub(super) fn of(names: &[&str]) -> Self {
        let is_live = io::stderr().is_terminal()
            && names.len() <= MOST_LIVE_LINES
            && std::env::var_os("TERM").is_some_and(|term| term != "dumb");
        let width = names.iter().map(|name| name.len()).max().unwrap_or(0).max("etcd".len());
        Self { width, started: Instant::now(), is_live, lines: HashMap::new() }
    }

    pub(super) fn show(&mut self, out: &Printer, event: Event) {
        let width = self.width;
        match event {
            Event::Preparing(doing) => self.working(out, "", doing),
            Event::Stage(title) => {
                self.clear();
                out.say(format_args!("{BOLD}{title}{BOLD:#}"));
            }
            Event::Working { node, doing } => self.working(out, node, doing),
            Event::Waiting { node, doing, why } => {
                let is_long = !why.is_empty() && self.has_lasted(node, doing);
                self.working(out, node, &if is_long { format!("{doing}: {why}") } else { doing.to_owned() });
            }
            Event::Done { node, outcome } => {
                if let Some(bar) = self.lines.remove(node).and_then(|line| line.bar) {
                    bar.finish_and_clear();
                }
                self.log(out, &format!("{GOOD}✓{GOOD:#} {node:width$}  {outcome}"));
            }
            Event::Warning { node, message } => {
                self.log(out, &format!("{CAUTION}!{CAUTION:#} {node:width$}  {message}"))
            }
        }
    }

    /// Takes the live lines away.
    pub(super) fn clear(&mut self) {
        for bar in self.lines.drain().filter_map(|(_, line)| line.bar) {
            bar.finish_and_clear();
        }
    }

    fn has_lasted(&mut self, node: &str, doing: &str) -> bool {
        let wait = &mut self.lines.entry(node.to_owned()).or_default().wait;
        wait.take_if(|(earlier, _)| earlier != doing);
        wait.get_or_insert_with(|| (doing.to_owned(), Instant::now())).1.elapsed() > LONG_WAIT
    }

    fn working(&mut self, out: &Printer, node: &str, doing: &str) {
        let text = if node.is_empty() { doing.to_owned() } else { format!("{node:0$}  {doing}", self.width) };
        let line = self.lines.entry(node.to_owned()).or_default();
        if self.is_live {
            let bar = line.bar.get_or_insert_with(|| spinner(out, "       {spinner:.cyan} {wide_msg}"));
            bar.set_message(out.redact(&text));
        } else if !line.said.contains(&text) {
            line.said.push(text.clone());
            self.log(out, &format!("  {text}"));
        }
    }

    fn log(&self, out: &Printer, text: &str) {
        let seconds = self.started.elapsed().as_secs();
        out.say(format_args!("{DIM}{:>3}:{:02}{DIM:#} {text}", seconds / 60, seconds % 60));
    }
}

/// A new live line.
pub(super) fn spinner(out: &Printer, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner());
    let bar = out.bars.add(ProgressBar::new_spinner().with_style(style.tick_chars("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏ ")));
    bar.enable_steady_tick(Duration::from_millis(100));
    bar
}
