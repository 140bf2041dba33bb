//! Text in aligned columns.

use std::fmt;

use modelcut_report::code;

pub struct Table<const COLUMNS: usize> {
    rows: Vec<[String; COLUMNS]>,
    right: Vec<usize>,
}

impl<const COLUMNS: usize> Table<COLUMNS> {
    pub fn new(headings: [&str; COLUMNS]) -> Self {
        Self { rows: vec![headings.map(String::from)], right: Vec::new() }
    }

    /// Aligns these columns, counted from 0, to the right.
    pub fn right(self, columns: impl IntoIterator<Item = usize>) -> Self {
        Self { right: columns.into_iter().collect(), ..self }
    }

    pub fn row(&mut self, cells: [String; COLUMNS]) {
        self.rows.push(cells.map(|cell| super::inert(&cell).replace(['\n', '\t'], " ")));
    }

    /// Empty without rows. A cell that could hold markup, a link or a mention is set as code.
    pub fn markdown(&self) -> String {
        let Some((headings, rows @ [_, ..])) = self.rows.split_first() else { return String::new() };
        let cell = |text: &String| {
            let text = text.replace(" -> ", " → ");
            let is_plain =
                text.chars().all(|c| c.is_alphanumeric() || " .,%()+-/→".contains(c)) && !text.contains("www.");
            if is_plain { text } else { code(&text).replace('|', "\\|") }
        };
        let line = |row: &[String; COLUMNS]| format!("| {} |\n", row.each_ref().map(cell).join(" | "));
        let rule = (0..COLUMNS).map(|column| if self.right.contains(&column) { "--:|" } else { "---|" });
        format!("{}|{}\n{}", line(headings), String::from_iter(rule), String::from_iter(rows.iter().map(line)))
    }
}

impl<const COLUMNS: usize> fmt::Display for Table<COLUMNS> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let widest = |column: usize| self.rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        let widths: [usize; COLUMNS] = std::array::from_fn(widest);
        for row in &self.rows {
            let mut line = String::new();
            for (column, (cell, width)) in row.iter().zip(widths).enumerate() {
                let gap = " ".repeat(width - cell.chars().count());
                line += &if self.right.contains(&column) { format!("{gap}{cell}  ") } else { format!("{cell}{gap}  ") };
            }
            writeln!(f, "{}", line.trim_end())?;
        }
        Ok(())
    }
}
