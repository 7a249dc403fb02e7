//! The lines in which two long texts differ.

use imara_diff::{Algorithm, Diff, InternedInput};

use super::ClearTexts;
use crate::Redactor;

/// Unchanged lines on each side of a change.
const CONTEXT: usize = 2;

/// Each line starts with `-`, `+` or a space, or is a heading with the number of the next line in the new text.
///
/// The real lines are compared and the masked ones shown, so that a changed secret shows as a changed line.
pub(super) fn compare(old: &str, new: &str, redactor: &Redactor, clear: Option<&ClearTexts>) -> String {
    let hunks: Vec<_> = {
        let input = InternedInput::new(old, new);
        let mut diff = Diff::compute(Algorithm::Myers, &input);
        diff.postprocess_lines(&input);
        diff.hunks().collect()
    };
    let (old_lines, new_lines) = (redactor.lines(old), redactor.lines(new));
    let mut shown = Vec::new();
    let mut add = |sign: char, line: &str| shown.push(format!("{sign}     {line}"));
    // The first line of the new text that has not been shown.
    let mut next = None;
    for (index, hunk) in hunks.iter().enumerate() {
        let (start, end) = (hunk.after.start as usize, hunk.after.end as usize);
        let first = start.saturating_sub(CONTEXT).max(next.unwrap_or(0));
        if next != Some(first) {
            add('@', &format!("line {}", first + 1));
        }
        for line in &new_lines[first..start] {
            add(' ', line);
        }
        let (gone, come) = (&old_lines[hunk.before.start as usize..hunk.before.end as usize], &new_lines[start..end]);
        // What stands in the place of a secret may be the same secret's other value, which nobody told us.
        let [secret_goes, secret_comes] =
            [gone, come].map(|side| side.iter().any(|line| line.contains(Redactor::MASK)));
        for line in gone {
            let is_hidden =
                secret_comes && !line.contains(Redactor::MASK) || clear.is_some_and(|clear| !clear.has(line));
            add('-', if is_hidden { Redactor::MASK } else { line });
        }
        for line in come {
            add('+', if secret_goes && !line.contains(Redactor::MASK) { Redactor::MASK } else { line });
        }
        let limit = hunks.get(index + 1).map_or(new_lines.len(), |later| later.after.start as usize);
        let last = limit.min(end + CONTEXT);
        for line in &new_lines[end..last] {
            add(' ', line);
        }
        next = Some(last);
    }
    shown.join("\n")
}
