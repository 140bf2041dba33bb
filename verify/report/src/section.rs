//! Titled lists of lines: the shape of every report for people, in plain text or in Markdown.

use std::fmt::Display;

use super::one_line;

/// One without lines is left out of a report.
pub struct Section {
    title: String,
    lines: Vec<String>,
}

impl Section {
    pub fn new(title: impl Display, lines: impl IntoIterator<Item = String>) -> Self {
        Self { title: one_line(&title.to_string()), lines: lines.into_iter().map(|line| one_line(&line)).collect() }
    }

    pub fn of_table(title: impl Display, table: &impl Display) -> Self {
        Self::new(title, table.to_string().lines().map(str::to_owned))
    }
}

pub fn plain(sections: &[Section]) -> String {
    render(sections, str::to_owned, |line| format!("  {line}"))
}

pub fn marked_up(sections: &[Section]) -> String {
    let item = |line: &str| format!("{}- {}", if line.starts_with(' ') { "  " } else { "" }, code(line.trim_start()));
    render(sections, |title| format!("## {}\n", code(title)), item)
}

fn render(sections: &[Section], title: fn(&str) -> String, line: fn(&str) -> String) -> String {
    let render = |section: &Section| {
        let lines = section.lines.iter().map(|text| line(text));
        [title(&section.title)].into_iter().chain(lines).map(|text| text + "\n").collect::<String>()
    };
    sections.iter().filter(|section| !section.lines.is_empty()).map(render).collect::<Vec<_>>().join("\n")
}

/// A code span, in which neither markup, links nor mentions are live.
pub fn code(text: &str) -> String {
    let longest_run = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let (fence, pad) = ("`".repeat(longest_run + 1), if longest_run > 0 { " " } else { "" });
    format!("{fence}{pad}{}{pad}{fence}", one_line(text))
}
