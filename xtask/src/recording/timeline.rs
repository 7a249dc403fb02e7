//! What a node answered over time, and the text in which that is kept.
//!
//! ```text
//! at 52 configured
//!   missing-file ! NotFound "stat /no-such-file: no such file or directory"
//!   etcd-folder = 7 31
//!     31 {"2":"/var/lib/etcd/member","6":1,"9":"member"}
//!   etcd-status ?
//! ```
//!
//! A moment gives the seconds since the start, and the answers that have changed: a refusal (`!`), none (`?`), or the
//! numbers of its parts (`=`). A part is written out where it first appears.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use serde_json::Value;
use talforge_api::Code;

use super::questions::QUESTIONS;

/// Whether a node answers, and with which certificate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    #[default]
    Silent,
    Maintenance,
    Configured,
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Silent => "silent",
            Self::Maintenance => "maintenance",
            Self::Configured => "configured",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Parts(Vec<Value>),
    Refused(Code, String),
    /// It did not come, or would not have come.
    None,
}

/// A node's answers at one time, by the names of the questions. A silent node has none.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Moment {
    pub mode: Mode,
    pub answers: BTreeMap<&'static str, Answer>,
}

impl Moment {
    /// Empty unless the question was answered.
    pub fn parts(&self, question: &str) -> &[Value] {
        match self.answers.get(question) {
            Some(Answer::Parts(parts)) => parts,
            _ => &[],
        }
    }

    /// Talos's number for it. Nothing if the node did not say.
    pub fn stage(&self) -> Option<u64> {
        self.parts("machine-status").first()?["1"]["2"]["1"]["1"].as_u64()
    }

    /// 1 is the machine type `init`, and 2 is `controlplane`.
    pub fn is_control_plane(&self) -> bool {
        self.parts("machine-type").iter().any(|resource| matches!(resource["1"]["2"]["1"]["1"].as_u64(), Some(1 | 2)))
    }

    pub fn etcd_runs(&self) -> bool {
        self.parts("services").iter().any(|service| service["1"] == "etcd" && service["2"] == "Running")
    }
}

/// Each moment that differs from the one before, with the second at which it was first seen.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Timeline(pub Vec<(u64, Moment)>);

impl Timeline {
    pub fn push(&mut self, second: u64, moment: Moment) {
        if self.0.last().is_none_or(|(_, last)| *last != moment) {
            self.0.push((second, moment));
        }
    }
}

impl fmt::Display for Timeline {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (mut last, mut numbers) = (HashMap::new(), HashMap::new());
        for (second, moment) in &self.0 {
            writeln!(f, "at {second} {}", moment.mode.name())?;
            for name in QUESTIONS.iter().map(|question| question.name) {
                let Some(answer) = moment.answers.get(name) else { continue };
                if last.insert(name, answer) == Some(answer) {
                    continue;
                }
                match answer {
                    Answer::None => writeln!(f, "  {name} ?")?,
                    Answer::Refused(code, message) => writeln!(f, "  {name} ! {code:?} {}", Value::from(&**message))?,
                    Answer::Parts(parts) => write_parts(f, name, parts, &mut numbers)?,
                }
            }
        }
        Ok(())
    }
}

fn write_parts(f: &mut fmt::Formatter, name: &str, parts: &[Value], seen: &mut HashMap<String, usize>) -> fmt::Result {
    let mut new = String::new();
    write!(f, "  {name} =")?;
    for part in parts {
        let next = seen.len() + 1;
        let number = *seen.entry(part.to_string()).or_insert(next);
        write!(f, " {number}")?;
        if number == next {
            new += &format!("    {number} {part}\n");
        }
    }
    write!(f, "\n{new}")
}
