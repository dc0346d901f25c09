//! Regions whose figures are known by construction.

use profiler_profile::{FrameKind, Labels, Meta, Module, ProfileBuilder, Sample, StackId, key};
use profiler_query::Question;
use serde_json::{Value, json};

#[test]
fn serial_time_spinning_and_imbalance() {
    let mut builder = ProfileBuilder::default();
    for (stack, team, seconds) in [
        ("main;setup", None, 2),
        ("main;relax;GOMP_parallel;relax._omp_fn.0", Some("2/8"), 4),
        ("main;relax;GOMP_parallel;[stitched];GOMP_thread;relax._omp_fn.0", None, 1),
        ("main;relax;GOMP_parallel;[stitched];GOMP_thread;GOMP_barrier", None, 3),
        ("main;relax;GOMP_parallel;[stitched: idle];GOMP_thread;GOMP_barrier", None, 2),
    ] {
        let stack = stack.split(';').fold(StackId::EMPTY, |parent, name| {
            let path = if name.starts_with("GOMP") { "/lib/libgomp.so.1" } else { "/bin/app" };
            let module = if name.starts_with('[') {
                Module::named("", FrameKind::Marker)
            } else {
                Module::named(path, FrameKind::Native)
            };
            let location = builder.dictionary.add_named_location(module, name);
            builder.stack(parent, location)
        });
        let labels =
            builder.dictionary.add_labels(Labels::from_iter(team.map(|team| (key::TEAM, team))));
        builder.sample(Sample { stack, labels, count: 1, value: seconds * 1_000_000_000, step: 0 });
    }
    let mut profile = builder.finish(Meta::cpu()).unwrap();
    let reply = Question::from_params("regions", &[])
        .unwrap()
        .answer(&mut profile, None, &mut |_, _| Ok(Vec::new()))
        .unwrap();
    let answer: Value = serde_json::from_slice(&reply.body.into_bytes().unwrap()).unwrap();
    let figures = ["useful", "spinning", "idle_spinning", "wall", "gain", "imbalance_percent"]
        .map(|name| &answer["rows"][0][name]);
    assert_eq!(json!([answer["serial"], figures]), json!([2.0, [5.0, 3.0, 2.0, 4.0, 1.5, 37.5]]));
}
