//! Queries answer on a history whose stacks never repeat, and say where they merged some.

use std::sync::Arc;

use jiff::Timestamp;
use profiler_engine::{Archive, Folder, Ranges};
use profiler_profile::{FrameKind, Labels, key, time::Span};
use profiler_query::Question;
use profiler_sample::{Batch, Frame, Module, ModuleInfo, Naming, Sample, Task};
use profiler_settings::Retention;
use profiler_store::History;
use serde_json::Value;

const SECOND: i64 = 1_000_000_000;
const START: i64 = 20_000 * 86_400;
const WINDOWS: i64 = 64;
const SAMPLES_A_WINDOW: usize = 2_500;
/// With the others, this makes more frames than a query keeps in memory.
const DEPTH: usize = 100;

#[test]
fn random_recursion_keeps_its_totals_in_every_query() {
    let directory = tempfile::tempdir().unwrap();
    let folder = Arc::new(Folder::open(directory.path()).unwrap());
    let mut history =
        History::open(folder.clone(), Retention::default(), "boot", START * SECOND, Arc::default());
    let [main, left, right] = ["main", "left", "right"].map(|name| {
        Frame::whole(&Module::new(
            ModuleInfo::named(name, FrameKind::Native),
            Naming::Fixed(name.into()),
        ))
    });
    let task = Task {
        pid: 9,
        labels: Arc::new(Labels::default().with(key::PROCESS, "recurse")),
        ..Task::default()
    };
    let (mut random, mut in_left) = (fastrand::Rng::with_seed(1), 0);
    for start in (0..WINDOWS).map(|window| (START + 10 * window) * SECOND) {
        let sample = |_| {
            let calls = Vec::from_iter((0..DEPTH).map(|_| random.bool()));
            in_left += u32::from(calls[DEPTH - 1]);
            let frames = [&main]
                .into_iter()
                .chain(calls.iter().map(|is_left| if *is_left { &left } else { &right }));
            Sample::new(start, SECOND as u64, task.clone(), frames.cloned().collect())
        };
        history.add(&Batch {
            covered: start..start + 10 * SECOND,
            samples: (0..SAMPLES_A_WINDOW).map(sample).collect(),
            ..Batch::default()
        });
        assert!(history.flush(start + 10 * SECOND));
        if history.is_segment_full(start) {
            history.begin_segment();
        }
    }

    let [start, end] = [START, START + 10 * WINDOWS].map(|it| Timestamp::from_second(it).unwrap());
    let ask = |command: &str, params: &[(&str, &str)]| {
        let params = Vec::from_iter(
            params.iter().map(|(name, value)| (name.to_string(), value.to_string())),
        );
        let ranges = Ranges { selected: Span { start, end }, base: None };
        Archive::new(&folder)
            .answer(&Question::from_params(command, &params).unwrap(), ranges)
            .0
            .and_then(|reply| reply.body.into_bytes())
            .unwrap()
    };
    let json = |command: &str, params: &[(&str, &str)]| {
        serde_json::from_slice::<Value>(&ask(command, params)).unwrap()
    };
    let own_of_left = |answer: &Value| {
        answer["rows"].as_array().unwrap().iter().find(|row| row["name"] == "left").unwrap()["self"]
            .as_f64()
    };
    let (total, in_left) =
        (Some((WINDOWS as usize * SAMPLES_A_WINDOW) as f64), Some(f64::from(in_left)));

    let top = json("top", &[]);
    assert_eq!(
        (top["total"].as_f64(), own_of_left(&top), top["warnings"].to_string()),
        (total, in_left, "[]".into())
    );
    assert_eq!(json("top", &[("by", "process")])["rows"][0]["total"].as_f64(), total);
    assert_eq!(json("callers", &[("function", "left")])["function"]["self"].as_f64(), in_left);
    assert_eq!(json("doctor", &[])["whole_stacks_percent"], 100.0);

    let tree = json("tree", &[]);
    assert!(
        tree["rows"][0]["total"].as_f64() == total
            && tree["warnings"][0].as_str().unwrap().contains("[merged]"),
        "{}",
        tree["warnings"]
    );
    let mut exported = profiler_formats::read(&ask("export", &[]), None).unwrap();
    assert!(exported.part.size() <= 4_000_000 && exported.meta.warnings.len() == 1);
    let top = Question::from_params("top", &[])
        .unwrap()
        .answer(&mut exported, None, &mut |_, _| Ok(Vec::new()))
        .unwrap();
    assert_eq!(
        (
            Some(top.summary.total),
            own_of_left(&serde_json::from_slice(&top.body.into_bytes().unwrap()).unwrap())
        ),
        (total, in_left)
    );
}
