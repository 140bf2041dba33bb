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
        self.rows.push(cells.map(|cell| on_one_line(&cell)));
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
        f.write_str(&aligned(&self.rows, &self.right))
    }
}

/// The columns in `right`, counted from 0, are aligned to the right.
pub fn aligned(rows: &[impl AsRef<[String]>], right: &[usize]) -> String {
    let rows: Vec<Vec<String>> =
        rows.iter().map(|row| row.as_ref().iter().map(|cell| on_one_line(cell)).collect()).collect();
    let widest = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths = Vec::from_iter((0..rows.first().map_or(0, Vec::len)).map(widest));
    let cell = |(column, (cell, &width)): (usize, (&String, &usize))| {
        let gap = " ".repeat(width - cell.chars().count());
        if right.contains(&column) { format!("{gap}{cell}  ") } else { format!("{cell}{gap}  ") }
    };
    rows.iter()
        .map(|row| String::from_iter(row.iter().zip(&widths).enumerate().map(cell)).trim_end().to_owned() + "\n")
        .collect()
}

fn on_one_line(cell: &str) -> String {
    super::inert(cell).replace(['\n', '\t'], " ")
}
