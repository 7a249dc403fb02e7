//! Reads an enum's names from the tables that Talos generates for it.

use anyhow::{Context, Result};
use regex::Regex;

use super::syntax::Package;

pub struct Enum {
    pub names: Vec<String>,
    /// What the zero value prints as, which need not be one of the names.
    pub zero: String,
    /// Older tables take a name only as it is spelled.
    pub is_case_sensitive: bool,
}

/// None if the type has no generated tables.
pub fn read(package: &Package, name: &str) -> Result<Option<Enum>> {
    let Some(table) = package.values.get(&format!("_{name}NameToValueMap")) else { return Ok(None) };
    let assertions = package.functions.iter().find(|(function, _)| *function == format!("_{name}NoOp"));
    let assertions = assertions.map_or("", |(_, code)| code);
    let entry = Regex::new(&format!(r"(_{name}Name(?:_\d+)?) \[ (\d+) : (\d+) \] : (\w+)"))?;

    let mut found = Enum { names: vec![], zero: format!("{name}(0)"), is_case_sensitive: !table.contains("LowerName") };
    for captures in entry.captures_iter(table) {
        let (_, [joined, start, end, constant]) = captures.extract();
        let joined = package.values.get(joined).with_context(|| format!("{joined} is missing"))?.trim_matches('"');
        let text = joined.get(start.parse()?..end.parse()?).with_context(|| format!("{constant} has no name"))?;
        if constant == "0" || assertions.contains(&format!("[ {constant} - ( 0 ) ]")) {
            text.clone_into(&mut found.zero);
        }
        found.names.push(text.to_owned());
    }
    Ok(Some(found))
}
