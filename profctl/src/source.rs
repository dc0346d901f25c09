//! Where answers come from: the daemon, files, or our own sampling.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail};
use jiff::ZonedDateTime;
use profiler_analysis::{
    Profile, formats,
    query::{QueryError, Question, Selection},
    time::{Span, resolve_range},
};
use profiler_daemon::{server::AFFECTED_HEADER, users};
use serde::de::DeserializeOwned;

use crate::{
    client,
    failure::{is_empty_selection, usage},
    recorder::{Recorder, check_process},
};

pub enum Source {
    Daemon(PathBuf),
    Files(Vec<PathBuf>),
    Own(Box<Recorder>),
}

pub struct Answer {
    pub body: Vec<u8>,
    /// If it is worth a mention: the share of samples that `doctor` has advice on.
    pub affected_percent: Option<f64>,
}

impl Answer {
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(&self.body)
            .context("the answer is not understood: is the daemon of another version?")
    }
}

/// The range that the selection asks for, if it says anything of time.
fn range(selection: &Selection) -> Result<Option<Span>> {
    let (since, until) = (selection.since.as_deref(), selection.until.as_deref());
    since
        .or(until)
        .map(|_| resolve_range(since, until, &ZonedDateTime::now()).map_err(usage))
        .transpose()
}

impl Source {
    pub fn new(socket: &Path, files: &[PathBuf]) -> Self {
        if files.is_empty() { Self::Daemon(socket.into()) } else { Self::Files(files.into()) }
    }

    pub fn ask(&self, mut question: Question) -> Result<Answer> {
        // Names and times mean what they do to the caller, whose time zone may not be the daemon's.
        let selection = &mut question.query_mut().selection;
        users::resolve(selection).map_err(usage)?;
        let range = range(selection)?;
        if let Some(Span { start, end }) = range {
            (selection.since, selection.until) = (Some(start.to_string()), Some(end.to_string()));
        }
        let selection = selection.clone();
        let answer = match self {
            Self::Daemon(socket) => {
                client::query(socket, question.command(), &question.to_params()).map(|response| {
                    let affected_percent = response
                        .headers()
                        .get(AFFECTED_HEADER)
                        .and_then(|it| it.to_str().ok()?.parse().ok());
                    Answer { body: response.into_body().into(), affected_percent }
                })
            }
            Self::Files(paths) => answer(
                &question,
                within(read_files(paths, selection.sample_type.as_deref())?, range)?,
            ),
            Self::Own(recorder) => {
                answer(&question, recorder.read(range, &selection, question.detail())?)
            }
        };
        answer.map_err(|error| {
            match self.remedy(&selection).filter(|_| is_empty_selection(&error)) {
                Some(remedy) => QueryError::NoSamples(format!("{error}: {remedy}")).into(),
                None => error,
            }
        })
    }

    /// What to do about a selection that has no samples.
    fn remedy(&self, selection: &Selection) -> Option<String> {
        let is_narrowed = !selection.describe().is_empty();
        Some(match (self, selection.pid.map(check_process)) {
            (Self::Files(_), _) => {
                is_narrowed.then_some("`profctl top --by process` lists what the file has")?.into()
            }
            (_, Some(Err(unknown))) => unknown.to_string(),
            (Self::Own(_), _) => {
                "nothing selected used the CPU meanwhile; sample for longer with --duration".into()
            }
            (Self::Daemon(_), _) => is_narrowed
                .then_some("widen --since, or see what ran with `profctl top --by process`")?
                .into(),
        })
    }

    /// Points to `doctor` if many samples are affected.
    pub fn mention_doctor(&self, answer: &Answer, selection: &Selection) {
        let Some(percent) = answer.affected_percent else { return };
        let inputs = match self {
            Self::Files(paths) => {
                paths.iter().map(|path| format!(" --input {}", path.display())).collect()
            }
            Self::Own(_) => " --input FILE` on a `profctl record".into(),
            Self::Daemon(_) => {
                let times = [("since", &selection.since), ("until", &selection.until)].into_iter();
                times
                    .filter_map(|(flag, time)| Some(format!(" --{flag} '{}'", time.as_ref()?)))
                    .collect::<String>()
            }
        };
        let flags = if matches!(self, Self::Own(_)) { String::new() } else { selection.describe() };
        let command = format!("profctl doctor{inputs} {flags}");
        log::info!(
            "{percent:.0}% of the samples lack names, lines or callers: `{}` says why",
            command.trim_end()
        );
    }
}

fn answer(question: &Question, profile: Profile) -> Result<Answer> {
    let reply = question.answer(profile)?;
    Ok(Answer { affected_percent: reply.summary.notable_affected_percent(), body: reply.body })
}

/// A file's samples have no times of their own, so a range takes all of them or none.
fn within(profile: Profile, range: Option<Span>) -> Result<Profile> {
    match (range, profile.meta.span) {
        (None, _) => Ok(profile),
        (Some(range), Some(span)) if range.hull(span) == range => Ok(profile),
        (Some(_), Some(Span { start, end })) => {
            bail!(
                "the input covers {start:.0} to {end:.0} and cannot be cut by time: leave out --since and --until"
            )
        }
        (Some(_), None) => bail!("the input has no times: leave out --since and --until"),
    }
}

fn read_files(paths: &[PathBuf], sample_type: Option<&str>) -> Result<Profile> {
    let mut merged: Option<Profile> = None;
    for path in paths {
        let read = || {
            let profile = formats::read(&read_bytes(path)?, sample_type)?;
            anyhow::Ok(match merged.take() {
                Some(before) => formats::merge(before, profile)?,
                None => profile,
            })
        };
        merged = Some({ read }().with_context(|| format!("cannot read {}", path.display()))?);
    }
    merged.context("there is no input")
}

fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let limit = formats::MAX_INPUT + 1;
    if path == Path::new("-") {
        io::stdin().take(limit).read_to_end(&mut bytes)?;
    } else {
        File::open(path)?.take(limit).read_to_end(&mut bytes)?;
    }
    if bytes.len() as u64 == limit {
        Err(anyhow!("it is larger than the limit of 1 GiB"))
    } else {
        Ok(bytes)
    }
}
