//! Columns of text.

use super::style::DIM;

/// Left-aligned columns under a heading. An empty cell shows as a dash.
pub fn table<const N: usize>(heading: [&str; N], rows: &[[String; N]], indent: &str) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).chain([heading[column].len()]).max();
    let widths: Vec<usize> = (0..N).filter_map(width).collect();
    let line = |cells: [&str; N]| {
        let cells = cells
            .iter()
            .zip(&widths)
            .map(|(cell, &width)| format!("{:width$}  ", if cell.is_empty() { "-" } else { cell }));
        cells.collect::<String>().trim_end().to_owned()
    };
    let body: String =
        rows.iter().map(|row| format!("{indent}{}\n", line(row.each_ref().map(String::as_str)))).collect();
    format!("{indent}{DIM}{}{DIM:#}\n{body}", line(heading))
}
