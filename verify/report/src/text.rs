//! An audit for a terminal.

use modelcut_manifests::audit::Audit;

use super::{Section, outline, plain};

pub fn text(audit: &Audit) -> String {
    let checks = outline::checks(audit);
    let provenance = outline::provenance(audit).into_iter().map(|(label, value)| format!("{label:6}  {value}"));
    let width = checks.iter().map(|check| check.id.len()).max().unwrap_or(0);
    let rows = checks.iter().map(|check| {
        let remark = if check.remark().is_empty() { String::new() } else { format!(" [{}]", check.remark()) };
        format!("{:14}  {:width$}  {}{remark}", check.verdict, check.id, check.rule.title)
    });
    let mut sections =
        vec![Section::new(&audit.target.name, provenance), outline::runtimes(audit), Section::new("Checks", rows)];
    sections.extend(outline::details(audit, &checks));
    format!("{}\n{}: {}\n", plain(&sections), audit.status.to_string().to_uppercase(), outline::conclusion(audit))
}
