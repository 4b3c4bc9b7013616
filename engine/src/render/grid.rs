//! Rows in a grid, as Spark's `show(truncate=False)` draws them.

use arrow::array::StringViewArray;
use unicode_width::UnicodeWidthStr;

use super::text_rows;

/// The columns are as wide as these first rows need, so that the rest can stream.
const MEASURED_ROWS: usize = 10_000;

pub struct Grid {
    /// The header and the rows that wait to be measured.
    waiting: Vec<Vec<String>>,
    widths: Option<Vec<usize>>,
}

impl Grid {
    pub fn draw(header: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
        let mut grid = Self::new(header.iter().map(ToString::to_string).collect());
        grid.waiting.extend(rows.map(|row| row.iter().map(|cell| printable(cell)).collect()));
        grid.finish()
    }

    pub(super) fn new(names: Vec<String>) -> Self {
        Self { waiting: vec![names.iter().map(|name| printable(name)).collect()], widths: None }
    }

    /// The lines that are ready.
    pub(super) fn push(&mut self, columns: &[StringViewArray]) -> String {
        let cell = |value: Option<&str>| printable(value.unwrap_or("NULL"));
        self.waiting.extend(text_rows(columns).map(|row| row.map(cell).collect()));
        if self.widths.is_none() && self.waiting.len() < MEASURED_ROWS { String::new() } else { self.drain() }
    }

    pub(super) fn finish(mut self) -> String {
        self.drain() + &rule(self.widths.as_deref().unwrap_or_default())
    }

    fn drain(&mut self) -> String {
        let rows = std::mem::take(&mut self.waiting);
        match (&self.widths, rows.split_first()) {
            (Some(widths), _) => rows.iter().map(|row| line(row, widths)).collect(),
            (None, Some((header, body))) => {
                let widest = |column: usize| rows.iter().map(|row| row[column].width()).fold(3, usize::max);
                let widths = self.widths.insert((0..header.len()).map(widest).collect());
                let body: String = body.iter().map(|row| line(row, widths)).collect();
                [rule(widths), line(header, widths), rule(widths), body].concat()
            }
            (None, None) => String::new(),
        }
    }
}

fn rule(widths: &[usize]) -> String {
    widths.iter().map(|width| format!("+{}", "-".repeat(*width))).collect::<String>() + "+\n"
}

fn line(cells: &[String], widths: &[usize]) -> String {
    let pad = |(cell, width): (&String, &usize)| format!("|{cell}{}", " ".repeat(width.saturating_sub(cell.width())));
    cells.iter().zip(widths).map(pad).collect::<String>() + "|\n"
}

/// Data must not move the cursor or command the terminal.
fn printable(text: &str) -> String {
    text.chars().fold(String::new(), |mut shown, c| {
        if c.is_control() {
            shown.extend(c.escape_default())
        } else {
            shown.push(c)
        }
        shown
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn aligns_wide_characters_and_escapes_controls() {
        let mut table = Grid::new(vec!["a".to_owned()]);
        assert_eq!(table.push(&[StringViewArray::from(vec![Some("日本語"), None, Some("x\ny")])]), "");
        assert_eq!(table.finish(), "+------+\n|a     |\n+------+\n|日本語|\n|NULL  |\n|x\\ny  |\n+------+\n");
    }
}
