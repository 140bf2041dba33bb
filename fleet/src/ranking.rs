//! The order of one model's variants on one device. Times are only ever compared here, and so never across devices.

use modelcut_manifests::fleet::Band;

use crate::offer::Offer;

/// Peaks within this ratio are equal. Two runs of one build differ by about 2%.
pub(crate) const SAME_MEMORY: f64 = 1.05;

/// The variants that were timed on one device, at one length.
pub(crate) struct Trial {
    pub length: Option<u64>,
    /// At least one, each of another offer.
    pub entries: Vec<Entry>,
}

#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub offer: usize,
    pub median_ms: f64,
    pub load_ms: Option<f64>,
    pub peak_mb: Option<f64>,
}

/// The best first: of those that tie with the fastest, the lightest, and of those the safest.
/// Each has the reason that it comes before the rest, with the rival that shows it best.
pub(crate) fn rank(entries: &[Entry], offers: &[Offer], band: Band) -> Vec<(Entry, String)> {
    let mut rest = entries.to_vec();
    rest.sort_by(|a, b| a.median_ms.total_cmp(&b.median_ms));
    let mut ranked = Vec::new();
    while let Some(&fastest) = rest.first() {
        let tied =
            Vec::from_iter(rest.iter().copied().take_while(|entry| band.ties(entry.median_ms, fastest.median_ms)));
        // Memory decides only if it is known of all of them.
        let peaks: Option<Vec<f64>> = tied.iter().map(|entry| entry.peak_mb).collect();
        let limit = peaks.and_then(|peaks| peaks.into_iter().reduce(f64::min)).map(|least| least * SAME_MEMORY);
        let is_light = |entry: &&Entry| limit.is_none() || entry.peak_mb <= limit;
        let best =
            tied.iter().filter(is_light).min_by_key(|entry| offers[entry.offer].risk()).map_or(fastest, |best| *best);
        rest.retain(|entry| entry.offer != best.offer);

        let rivals = || tied.iter().filter(|entry| entry.offer != best.offer);
        let time = milliseconds(best.median_ms);
        let against =
            |rival: &Entry| format!("{} ({time} against {})", offers[rival.offer].id(), milliseconds(rival.median_ms));
        let reason = match (rivals().find(is_light), rivals().next(), rest.first()) {
            (Some(rival), ..) => format!("ties with {} and is the safer", against(rival)),
            (_, Some(rival), _) => {
                let [own, other] = [best.peak_mb, rival.peak_mb].map(Option::unwrap_or_default);
                format!("ties with {} and takes less memory ({own:.0} MB against {other:.0} MB)", against(rival))
            }
            (.., Some(rival)) => format!("{:.2}x as fast as {}", rival.median_ms / best.median_ms, against(rival)),
            _ => format!("it ran in {time}"),
        };
        ranked.push((best, reason));
    }
    ranked
}

/// A time to three figures or so.
pub fn milliseconds(time: f64) -> String {
    let decimals = [100.0, 10.0].into_iter().filter(|&bound| time < bound).count();
    format!("{time:.decimals$} ms")
}
