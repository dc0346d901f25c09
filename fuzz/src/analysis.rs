//! Entry points for profiles, the text in them, and the questions about them.

use std::sync::LazyLock;

use profiler_profile::{Profile, names::Spellings, time};
use profiler_query::{Question, offload::Device};

/// Whether the question is valid, and has an answer.
fn is_answered(profile: &Profile, command: &str, params: &[(String, String)]) -> bool {
    let answer =
        |question: Question| {
            question.answer(&mut profile.clone(), Some(&mut profile.clone()), &mut |_, _| {
                Ok(Vec::new())
            })
        };
    Question::from_params(command, params)
        .and_then(answer)
        .and_then(|it| it.body.into_bytes())
        .is_ok()
}

/// Reads a file and asks every question of it. Returns how many were answered.
pub fn profile(bytes: &[u8]) -> usize {
    let Ok(profile) = profiler_formats::read(bytes, None) else { return 0 };
    let function =
        profile.functions().first().map(|function| function.name.clone()).unwrap_or_default();
    let questions = [
        ("top", "by", "function"),
        ("top", "by", "line"),
        ("top", "by", "loop"),
        ("top", "by", "thread"),
        ("tree", "bottom_up", "0"),
        ("tree", "bottom_up", "1"),
        ("callers", "function", &function),
        ("annotate", "function", &function),
        ("diff", "fail_above", "1"),
        ("diff", "format", "svg"),
        ("doctor", "limit", "0"),
        ("regions", "limit", "0"),
        ("mpi", "by", "site"),
        ("top", "spread", "thread"),
        ("timeline", "by", "user"),
        ("loops", "limit", "0"),
        ("roofline", "format", "svg"),
        ("offload", "device", "host"),
        ("pack", "limit", "0"),
        ("export", "format", "folded"),
        ("export", "format", "svg"),
        ("export", "format", "firefox"),
        ("export", "format", "llvm"),
    ];
    let ask = |(command, name, value): &(&str, &str, &str)| {
        is_answered(&profile, command, &[((*name).into(), (*value).into())])
    };
    questions.into_iter().filter(ask).count()
}

/// Reads the bytes as `command?name=value&…`, and asks that of a real pack.
pub fn request(bytes: &[u8]) -> bool {
    const PACK: &[u8] = include_bytes!("../../profctl/tests/data/counted.pack");
    static PROFILE: LazyLock<Option<Profile>> =
        LazyLock::new(|| profiler_formats::read(PACK, None).ok());
    let text = String::from_utf8_lossy(bytes);
    let (command, query) = text.split_once('?').unwrap_or((&text, ""));
    let pairs = query.split('&').filter_map(|pair| pair.split_once('='));
    let params = Vec::from_iter(pairs.map(|(name, value)| (name.into(), value.into())));
    PROFILE.as_ref().is_some_and(|profile| is_answered(profile, command, &params))
}

/// Reads the bytes as a symbol, a time and a device. Returns the length of the short name.
pub fn words(bytes: &[u8]) -> usize {
    let text = String::from_utf8_lossy(bytes);
    _ = time::resolve_range(Some(&text), None, &jiff::ZonedDateTime::default());
    _ = Device::parse(&text);
    Spellings::of(&text).short.len()
}
