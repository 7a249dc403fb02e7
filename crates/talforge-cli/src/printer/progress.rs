//! A rollout's progress: on a terminal a live line for the whole and one for each node in work, and in a log a line for
//! each change.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use talforge_rollout::{Event, Plan};

use super::style::{BOLD, CAUTION, DIM, GOOD};
use super::tally::Tally;
use super::{Printer, has_cursor};

/// A wait shows its reasons only once it is this long: until then they are noise.
const LONG_WAIT: Duration = Duration::from_secs(20);
/// Of a terminal that does not tell its size.
const USUAL_ROWS: usize = 24;
/// The rows that the lines of nodes leave free: for the stage's heading, the tally and the cursor.
const OTHER_ROWS: usize = 3;

pub(super) struct Progress {
    /// Of the column of names.
    width: usize,
    started: Instant,
    is_live: bool,
    /// By node. What concerns no node is under the empty name.
    lines: BTreeMap<String, Line>,
    /// While a plan runs at a terminal, with its live line.
    tally: Option<(Tally, ProgressBar)>,
}

#[derive(Default)]
struct Line {
    /// What has been logged for this node in its present step.
    said: Vec<String>,
    /// What its live line says, masked.
    text: String,
    /// `None` while the screen has no room for it.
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
        let is_live = io::stderr().is_terminal() && has_cursor();
        let width = names.iter().map(|name| name.len()).max().unwrap_or(0).max("etcd".len());
        Self { width, started: Instant::now(), is_live, lines: BTreeMap::new(), tally: None }
    }

    pub(super) fn begin(&mut self, out: &Printer, plan: &Plan) {
        out.say("");
        if self.is_live {
            self.tally =
                Some((Tally::of(plan, self.started.elapsed()), spinner(out, "{elapsed:>6.dim}   {wide_msg:.bold}")));
        }
    }

    pub(super) fn show(&mut self, out: &Printer, event: Event) {
        let width = self.width;
        match event {
            Event::Preparing(doing) => self.working(out, "", doing),
            Event::Stage(title) => {
                self.clear_nodes();
                if let Some((tally, _)) = &mut self.tally {
                    tally.begin_stage(title);
                }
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
                if let Some((tally, _)) = &mut self.tally {
                    tally.end_step(node, self.started.elapsed());
                }
                self.log(out, &format!("{GOOD}✓{GOOD:#} {node:width$}  {outcome}"));
            }
            Event::Warning { node, message } => {
                self.log(out, &format!("{CAUTION}!{CAUTION:#} {node:width$}  {message}"))
            }
        }
        if self.is_live {
            self.draw(out);
        }
    }

    /// Gives as many nodes a live line as the screen has room for, and has the tally count the rest.
    fn draw(&mut self, out: &Printer) {
        let rows = terminal_size::terminal_size_of(io::stderr()).map_or(USUAL_ROWS, |(_, rows)| rows.0.into());
        let shown = self.lines.values().filter(|line| line.bar.is_some()).count();
        let mut waiting = self.lines.values_mut().filter(|line| line.bar.is_none());
        for line in waiting.by_ref().take(rows.saturating_sub(OTHER_ROWS + shown)) {
            line.bar.insert(spinner(out, "       {spinner:.cyan} {wide_msg}")).set_message(line.text.clone());
        }
        let hidden = waiting.count();
        if let Some((tally, bar)) = &self.tally {
            let more = if hidden > 0 { format!("; {hidden} more in work") } else { String::new() };
            bar.set_message(tally.line(self.started.elapsed()).unwrap_or_default() + &more);
        }
    }

    /// Takes the live lines away.
    pub(super) fn clear(&mut self) {
        self.clear_nodes();
        if let Some((_, bar)) = self.tally.take() {
            bar.finish_and_clear();
        }
    }

    fn clear_nodes(&mut self) {
        for bar in std::mem::take(&mut self.lines).into_values().filter_map(|line| line.bar) {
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
            line.text = out.redact(&text).replace('\n', " ");
            line.bar.iter().for_each(|bar| bar.set_message(line.text.clone()));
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
