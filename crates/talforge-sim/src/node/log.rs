//! What a machine has logged in this boot.

use std::collections::VecDeque;

use jiff::Timestamp;
use serde_json::{Value, json};

/// Older lines are dropped, as from the kernel's ring buffer.
const LINES: usize = 2000;

pub const MACHINED: &str = "machined";
/// The installer's lines, and those that go on with one of Talos's: neither has a prefix.
pub const CONSOLE: &str = "console";
pub const CONTROLLERS: &str = "controller-runtime";

#[derive(Default)]
pub struct Log(VecDeque<Line>);

pub struct Line {
    /// A service. The three sources above also write to the kernel's log.
    pub source: &'static str,
    pub time: Timestamp,
    pub text: String,
}

impl Log {
    pub fn write(&mut self, source: &'static str, text: impl Into<String>) {
        if self.0.len() == LINES {
            self.0.pop_front();
        }
        self.0.push_back(Line { source, time: Timestamp::now(), text: text.into() });
    }

    pub fn machined(&mut self, text: impl Into<String>) {
        self.write(MACHINED, text);
    }

    /// A message, and after it the fields of the object `fields`, spaced as Talos's logger does.
    pub fn controller(&mut self, name: &str, message: &str, fields: Value) {
        let origin = json!({"component": CONTROLLERS, "controller": name});
        let all = [&origin, &fields].into_iter().filter_map(Value::as_object).flatten();
        let all: Vec<_> = all.map(|(key, value)| format!("{key:?}: {value}")).collect();
        self.write(CONTROLLERS, format!("{message} {{{}}}", all.join(", ")));
    }

    pub fn lines(&self) -> impl Iterator<Item = &Line> {
        self.0.iter()
    }
}
