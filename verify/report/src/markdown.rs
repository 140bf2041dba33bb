//! An audit for a pull request or a job's summary.

use modelcut_manifests::audit::Audit;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::section::code;
use super::{marked_up, one_line, outline};

/// What is encoded in a URI's path: all but the unreserved characters and the slash.
pub const IN_A_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~').remove(b'/');
/// What is encoded in a link that is a URL already.
pub const IN_A_LINK: &AsciiSet =
    &IN_A_PATH.remove(b':').remove(b'#').remove(b'?').remove(b'=').remove(b'&').remove(b'%');

pub fn markdown(audit: &Audit) -> String {
    let checks = outline::checks(audit);
    let mut lines = vec![
        format!("# Audit of {}", code(&audit.target.name)),
        String::new(),
        format!("**{}**: {}", audit.status, outline::conclusion(audit)),
        String::new(),
    ];
    lines.extend(outline::provenance(audit).iter().map(|(label, value)| format!("- {label}: {}", code(value))));
    lines.push("\n| Verdict | Check | What it is | |\n|---|---|---|---|".to_owned());
    for check in &checks {
        let name = match &check.rule.upstream {
            Some(link) => format!("[`{}`]({})", check.id, utf8_percent_encode(link, IN_A_LINK)),
            None => format!("`{}`", check.id),
        };
        lines.push(format!(
            "| {} | {name} | {} | {} |",
            check.verdict,
            prose(&check.rule.title),
            prose(&check.remark())
        ));
    }
    format!("{}\n\n{}", lines.join("\n"), marked_up(&outline::details(audit, &checks)))
}

/// Text in which no markup is live.
pub fn prose(text: &str) -> String {
    let escape = |c: char| if "\\`*_[]<>|&~#!$".contains(c) { format!("\\{c}") } else { c.to_string() };
    one_line(text).chars().map(escape).collect()
}
