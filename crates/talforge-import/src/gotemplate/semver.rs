//! Sprig's `semverCompare`, which goes by the rules of the Go module Masterminds/semver v3.

use talforge_config::Version;

/// Whether `version` meets comparisons that are joined by commas or `||`. None for any other syntax.
pub fn satisfies(version: &str, constraint: &str) -> Option<bool> {
    let (version, _) = parse(version)?;
    let mut any = false;
    for choice in constraint.split("||") {
        let mut all = true;
        for comparison in choice.split(',') {
            all &= holds(&version, comparison.trim())?;
        }
        any |= all;
    }
    Some(any)
}

/// The version, filled up with zeros, and how many of its numbers were given: 2 for `1.13` and for `1.13.x`.
fn parse(text: &str) -> Option<(Version, usize)> {
    let text = text.trim().trim_start_matches('v').split('+').next()?;
    let (release, pre) = text.split_once('-').unwrap_or((text, ""));
    let (mut numbers, mut given) = ([0; 3], 0);
    for part in release.split('.').take_while(|part| !matches!(*part, "x" | "*")) {
        *numbers.get_mut(given)? = part.parse().ok()?;
        given += 1;
    }
    let mut version = Version::new(numbers[0], numbers[1], numbers[2]);
    version.pre = pre.to_owned();
    Some((version, given))
}

fn holds(version: &Version, comparison: &str) -> Option<bool> {
    let (operator, bound) = comparison.split_at(comparison.find(char::is_alphanumeric)?);
    let (operator, (bound, given)) = (operator.trim(), parse(bound)?);
    let [own, wanted] = [version, &bound].map(|version| [version.major, version.minor, version.patch]);
    // A partial bound stands for its whole series: 1.13.2 is not above 1.13.
    let order = if given == 3 { version.cmp(&bound) } else { own[..given].cmp(&wanted[..given]) };
    let is_from_bound = |fixed: usize| *version >= bound && own[..fixed.min(given)] == wanted[..fixed.min(given)];
    let holds = match operator {
        "!=" if given == 3 => return Some(order.is_ne()),
        "!=" => order.is_ne(),
        "" | "=" => order.is_eq(),
        ">" => order.is_gt(),
        "<=" => order.is_le(),
        ">=" => *version >= bound,
        "<" => *version < bound,
        "~" => is_from_bound(2),
        // The numbers are fixed up to the first that is not 0.
        "^" => is_from_bound(wanted.iter().take_while(|number| **number == 0).count() + 1),
        _ => return None,
    };
    // A pre-release meets only a bound that is one too: v1.14.0-rc.1 is not `>=1.12`, but is `>=1.12-0`.
    Some(holds && (version.pre.is_empty() || !bound.pre.is_empty()))
}
