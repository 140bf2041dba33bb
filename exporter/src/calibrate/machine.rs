//! The kind of CPU on which a calibration gives the same bytes again.

/// Matrix products are summed in an order that depends on the CPU's vectors and caches.
pub fn cpu() -> String {
    let vectors = format!("{:?}", pulp::Arch::new());
    let vectors = vectors.split('(').next().unwrap_or_default().to_lowercase();
    // Only Linux has this file.
    let info = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let field = |name: &str| {
        let (_, value) = info.lines().filter_map(|line| line.split_once(':')).find(|(key, _)| key.trim() == name)?;
        Some(format!(", {name} {}", value.trim()))
    };
    let model: String = ["model name", "cpu family", "model", "CPU part"].into_iter().filter_map(field).collect();
    format!("{} {vectors}{model}", std::env::consts::ARCH)
}
