//! Splits a profile by service, and then into pieces that every backend accepts.

use std::collections::BTreeMap;

use jiff::SignedDuration;
use profiler_analysis::{
    Profile,
    formats::pprof,
    profile::{Labels, Sample},
    query::{Query, View},
};

/// By default Pyroscope takes bursts of 2 MB and profiles of 16,000 samples, and gRPC messages of 4 MiB.
const MAX_REQUEST_BYTES: usize = 1 << 20;
const MAX_SAMPLES: usize = 10_000;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Service {
    pub name: String,
    pub unit: Option<String>,
    pub container: Option<String>,
}

pub struct Piece {
    pub service: Service,
    pub view: View,
    /// Not compressed.
    pub pprof: Vec<u8>,
}

/// Kernel workers are numbered, as in `kworker/3:1`.
fn without_number(name: &str) -> &str {
    name.split('/').next().unwrap_or(name)
}

impl Service {
    /// A login session or a container's scope has a new name each time, so only a service's own is used.
    fn of(labels: &Labels) -> Self {
        let unit = labels.unit.as_deref().and_then(|unit| unit.strip_suffix(".service"));
        let name = unit.filter(|_| labels.container.is_none()).or(labels.process.as_deref());
        let name = name.map(without_number).filter(|name| !name.is_empty());
        let transient = |unit: &String| {
            ["session-", "run-"]
                .into_iter()
                .find(|it| unit.starts_with(it) && unit.ends_with(".scope"))
        };
        let unit = labels
            .unit
            .as_ref()
            .map(|unit| transient(unit).map_or(unit.clone(), |kind| format!("{kind}N.scope")));
        Self { name: name.unwrap_or("unknown").into(), unit, container: labels.container.clone() }
    }
}

/// The pieces of each request: one, unless they `may_share` it.
pub fn requests(mut profile: Profile, may_share: bool) -> Vec<Vec<Piece>> {
    profile.meta.event = profile.meta.event.replace('-', "_");
    let Ok(view) = View::new(profile, &Query::default()) else { return Vec::new() };
    let mut by_service: BTreeMap<Service, Vec<Sample>> = BTreeMap::new();
    for sample in view.profile().samples() {
        by_service
            .entry(Service::of(view.profile().labels(sample.labels)))
            .or_default()
            .push(*sample);
    }
    let (mut requests, mut size) = (Vec::<Vec<Piece>>::new(), 0);
    for (service, samples) in by_service {
        let (mut pending, mut count) = (samples.chunks(MAX_SAMPLES).collect::<Vec<_>>(), 0);
        while let Some(samples) = pending.pop() {
            let piece = piece(&service, view.profile(), samples, count);
            if piece.pprof.len() > MAX_REQUEST_BYTES && samples.len() > 1 {
                pending.extend(samples.chunks(samples.len().div_ceil(2)));
                continue;
            }
            (size, count) = (size + piece.pprof.len(), count + 1);
            match requests.last_mut() {
                Some(request) if may_share && size <= MAX_REQUEST_BYTES => request.push(piece),
                _ => {
                    size = piece.pprof.len();
                    requests.push(vec![piece]);
                }
            }
        }
    }
    requests
}

fn piece(service: &Service, whole: &Profile, samples: &[Sample], number: i64) -> Piece {
    // A backend makes a series of each label's every value, and PIDs would be too many.
    let mut profile = whole.extract(samples, |it| Labels {
        process: it.process.as_deref().map(|name| without_number(name).into()),
        ..Labels::default()
    });
    // Two profiles of one series and time may be taken for copies.
    if let Some(span) = &mut profile.meta.span {
        span.start =
            span.start.checked_add(SignedDuration::from_millis(number)).unwrap_or(span.start);
    }
    let (view, mut bytes) = (View::whole(profile), Vec::new());
    pprof::write_plain(&view, &mut bytes);
    Piece { service: service.clone(), view, pprof: bytes }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_profile_is_split_with_its_total_kept() {
        let line = |stack: u32| format!("main;{}{stack} {}\n", "f".repeat(200), stack % 3 + 1);
        let folded: String = (0..12_000).map(line).collect();
        let profile = profiler_analysis::formats::read(folded.as_bytes(), None).unwrap();
        let (total, requests) = (profile.total(), requests(profile, true));
        let size = |request: &Vec<Piece>| request.iter().map(|it| it.pprof.len()).sum::<usize>();
        assert!(requests.len() > 2 && requests.iter().all(|it| size(it) <= MAX_REQUEST_BYTES));
        assert_eq!(
            requests.iter().flatten().map(|it| it.view.profile().total()).sum::<i64>(),
            total
        );
    }
}
