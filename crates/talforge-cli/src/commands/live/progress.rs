//! A rollout's progress: a live line for each node on a terminal, and a line for each change in a log.

use std::collections::HashMap;
use std::io::{self, IsTerminal};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anstyle::{AnsiColor, Style};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use talforge_config::Redactor;
use talforge_rollout::Event;

use crate::context::Context;

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const CAUTION: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();

/// A wait shows its reasons only once it is this long: until then they are noise.
const LONG_WAIT: Duration = Duration::from_secs(20);
/// More live lines than this would not fit a terminal.
const MOST_LIVE_LINES: usize = 40;

pub struct Progress<'a> {
    context: &'a Context,
    redactor: Redactor,
    width: usize,
    started: Instant,
    /// `None` where standard error is no terminal.
    bars: Option<MultiProgress>,
    lines: Mutex<HashMap<String, Line>>,
}

#[derive(Default)]
struct Line {
    /// What has been logged for this node in its present step.
    said: Vec<String>,
    bar: Option<ProgressBar>,
    /// What it waits for, and since when.
    wait: Option<(String, Instant)>,
}

impl<'a> Progress<'a> {
    pub fn new(context: &'a Context, redactor: Redactor, names: &[&str]) -> Self {
        let live = io::stderr().is_terminal()
            && names.len() <= MOST_LIVE_LINES
            && std::env::var_os("TERM").is_some_and(|term| term != "dumb");
        let width = names.iter().map(|name| name.len()).max().unwrap_or(0).max("etcd".len());
        Self {
            context,
            redactor,
            width,
            started: Instant::now(),
            bars: live.then(MultiProgress::new),
            lines: Mutex::default(),
        }
    }

    pub fn show(&self, event: Event) {
        let width = self.width;
        match event {
            Event::Preparing(doing) => self.working("", doing),
            Event::Stage(title) => {
                self.clear();
                self.context.say(format_args!("{BOLD}{title}{BOLD:#}"));
            }
            Event::Working { node, doing } => self.working(node, doing),
            Event::Waiting { node, doing, why } if !why.is_empty() && self.has_lasted(node, doing) => {
                self.working(node, &format!("{doing}: {why}"));
            }
            Event::Waiting { node, doing, .. } => self.working(node, doing),
            Event::Done { node, outcome } => {
                if let Some(bar) = self.lines().remove(node).and_then(|line| line.bar) {
                    bar.finish_and_clear();
                }
                self.print(&format!("{GOOD}✓{GOOD:#} {node:width$}  {outcome}"));
            }
            Event::Warning { node, message } => self.print(&format!("{CAUTION}!{CAUTION:#} {node:width$}  {message}")),
        }
    }

    /// Takes the live lines away, so that something else can be printed.
    pub fn clear(&self) {
        self.lines().drain().filter_map(|(_, line)| line.bar).for_each(|bar| bar.finish_and_clear());
    }

    fn has_lasted(&self, node: &str, doing: &str) -> bool {
        let mut lines = self.lines();
        let wait = &mut lines.entry(node.to_owned()).or_default().wait;
        wait.take_if(|(earlier, _)| earlier != doing);
        wait.get_or_insert_with(|| (doing.to_owned(), Instant::now())).1.elapsed() > LONG_WAIT
    }

    fn working(&self, node: &str, doing: &str) {
        let text = if node.is_empty() { doing.to_owned() } else { format!("{node:0$}  {doing}", self.width) };
        let mut lines = self.lines();
        let line = lines.entry(node.to_owned()).or_default();
        match &self.bars {
            Some(bars) => {
                line.bar.get_or_insert_with(|| spinner(bars)).set_message(self.redactor.text(&text).to_string())
            }
            None if line.said.contains(&text) => {}
            None => {
                self.print(&format!("  {text}"));
                line.said.push(text);
            }
        }
    }

    fn print(&self, text: &str) {
        let seconds = self.started.elapsed().as_secs();
        let say = || {
            self.context.say(format_args!(
                "{DIM}{:>3}:{:02}{DIM:#} {}",
                seconds / 60,
                seconds % 60,
                self.redactor.text(text)
            ))
        };
        self.bars.as_ref().map_or_else(say, |bars| bars.suspend(say));
    }

    fn lines(&self) -> MutexGuard<'_, HashMap<String, Line>> {
        self.lines.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn spinner(bars: &MultiProgress) -> ProgressBar {
    let style = ProgressStyle::with_template("       {spinner:.cyan} {wide_msg}")
        .unwrap_or_else(|_| ProgressStyle::default_spinner());
    let bar = bars.add(ProgressBar::new_spinner().with_style(style.tick_chars("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏ ")));
    bar.enable_steady_tick(Duration::from_millis(100));
    bar
}
