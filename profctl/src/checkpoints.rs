//! Keeps a recording's file up to date while it runs, so that one that is killed loses only its last seconds.
//!
//! New samples are appended. When the file must be written anew, another thread does that beside it, while the
//! appending goes on, and the new file takes its place only once it has caught up.

use std::{
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    sync::mpsc,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use profiler_engine::Bookmark;
use profiler_formats::pprof::Journal;
use profiler_profile::{Profile, symbols::NamedProfile};

use crate::{output::Output, recorder::Samples};

/// A sample takes up to two seconds to reach the store.
const INTERVAL: Duration = Duration::from_millis(1500);
const NAMING_TIMEOUT: Duration = Duration::from_secs(1);
/// Each part repeats the stacks of the one before. After this many bytes, the file is written anew.
const MAX_APPENDED_BYTES: u64 = 256 << 20;
/// A new file that is still behind after so many parts takes the old one's place all the same.
const MAX_CATCH_UPS: usize = 8;
/// An older file is not given up for an empty part before this checkpoint.
const FIRST_EMPTY_CHECKPOINT: u64 = 3;
/// After a failure, as on a full disk, the next try at a new file waits this many times as long as that one took.
const BACK_OFF_FACTOR: u32 = 10;
const UNFINISHED: &str =
    "this recording was killed or is still going on, so its last seconds are missing";

/// Dropping it appends what is left, and ends the writing.
pub struct Checkpoints {
    stop: Option<mpsc::Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

impl Checkpoints {
    /// `None` for a pipe or a device, which can be written only once.
    pub fn start(samples: Samples, path: &Path) -> Option<Self> {
        if path == Path::new("-") || fs::metadata(path).is_ok_and(|it| !it.is_file()) {
            return None;
        }
        let (writer, (stop, stopped)) = (Writer::new(samples, path), mpsc::channel());
        let thread = thread::spawn(move || writer.run(&stopped));
        Some(Self { stop: Some(stop), thread: Some(thread) })
    }
}

impl Drop for Checkpoints {
    fn drop(&mut self) {
        self.stop = None;
        _ = self.thread.take().map(JoinHandle::join);
    }
}

/// Samples that keep coming.
trait Recording: Clone + Send + 'static {
    /// How far they have been read.
    type Position: Default + Send;

    /// Makes them readable. Returns whether all have their names.
    fn flush(&self) -> Result<bool>;

    /// A profile for each event, of what is past `position`, which moves on.
    fn read(&self, position: &mut Self::Position) -> Result<Vec<Profile>>;
}

impl Recording for Samples {
    /// One for each event.
    type Position = Vec<Bookmark>;

    fn flush(&self) -> Result<bool> {
        let has_names = self.handle.flush_within(NAMING_TIMEOUT);
        anyhow::ensure!(!self.handle.cannot_write(), "no temporary folder can take the samples");
        Ok(has_names)
    }

    fn read(&self, bookmarks: &mut Vec<Bookmark>) -> Result<Vec<Profile>> {
        let events = self.handle.sample_types();
        if bookmarks.is_empty() {
            bookmarks.resize_with(events.len(), Bookmark::default);
        }
        bookmarks.iter().zip(events).map(|(bookmark, event)| self.after(bookmark, event)).collect()
    }
}

/// What one file has.
struct Contents<R: Recording> {
    journal: Journal,
    position: R::Position,
    has_samples: bool,
    /// Whether some functions were written before they had their names.
    lacks_names: bool,
}

impl<R: Recording> Contents<R> {
    fn new() -> Self {
        Self {
            journal: Journal::default(),
            position: Default::default(),
            has_samples: false,
            lacks_names: false,
        }
    }

    fn next_part(&mut self, recording: &R, has_names: bool) -> Result<Vec<u8>> {
        let mut profiles = recording.read(&mut self.position)?;
        profiles.iter_mut().for_each(|it| it.meta.warnings = vec![UNFINISHED.into()]);
        self.has_samples |= profiles.iter().any(|it| !it.part.samples.is_empty());
        self.lacks_names |= !has_names;
        Ok(self.journal.next_part(&Vec::from_iter(profiles.into_iter().map(NamedProfile::new))))
    }
}

/// A new file, which is not in its place yet.
type Draft<R> = (Contents<R>, Output);

struct Writer<R: Recording> {
    recording: R,
    path: PathBuf,
    /// Of the file at `path`. `None` until it is ours, and when a part could not be appended.
    contents: Option<Contents<R>>,
    /// Not so in a folder that we may not write to.
    is_replaceable: bool,
    /// With when it began.
    draft: Option<(Instant, JoinHandle<Result<Draft<R>>>)>,
    next_try: Instant,
    checkpoints: u64,
}

impl<R: Recording> Writer<R> {
    fn new(recording: R, path: &Path) -> Self {
        Self {
            recording,
            path: path.into(),
            contents: None,
            is_replaceable: false,
            draft: None,
            next_try: Instant::now(),
            checkpoints: 0,
        }
    }

    fn run(mut self, stopped: &mpsc::Receiver<()>) {
        let (mut has_warned, mut began) = (false, Instant::now());
        while stopped.recv_timeout(INTERVAL.saturating_sub(began.elapsed()))
            == Err(mpsc::RecvTimeoutError::Timeout)
        {
            began = Instant::now();
            if let Err(error) = self.checkpoint()
                && !std::mem::replace(&mut has_warned, true)
            {
                log::warn!("the recording would not outlast a kill: {error:#}");
            }
        }
        // The file is written whole next, which takes long and may fail.
        if self.contents.is_some() {
            _ = self.recording.flush().and_then(|has_names| self.append(has_names));
        }
        _ = self.draft.map(|(_, thread)| thread.join());
    }

    fn checkpoint(&mut self) -> Result<()> {
        let has_names = self.recording.flush()?;
        self.checkpoints += 1;
        self.append(has_names)?;

        let finished = self.draft.take_if(|(_, thread)| thread.is_finished());
        let began = finished.as_ref().map_or_else(Instant::now, |(began, _)| *began);
        let result = match (finished, &self.contents) {
            (Some((_, thread)), _) => {
                let draft =
                    thread.join().unwrap_or_else(|_| Err(anyhow!("writing it anew has failed")));
                draft.and_then(|draft| self.replace_with(draft, has_names))
            }
            _ if self.draft.is_some() || began < self.next_try => Ok(()),
            (None, None) => Output::open(Some(&self.path), true)
                .and_then(|output| self.replace_with((Contents::new(), output), has_names)),
            (None, Some(Contents { journal, lacks_names, .. })) => {
                let is_due =
                    (*lacks_names && has_names) || journal.appended_bytes > MAX_APPENDED_BYTES;
                if is_due && self.is_replaceable { self.begin_draft() } else { Ok(()) }
            }
        };
        result.inspect_err(|_| self.next_try = Instant::now() + BACK_OFF_FACTOR * began.elapsed())
    }

    /// A part that is cut off costs only itself, but none can follow it.
    fn append(&mut self, has_names: bool) -> Result<()> {
        let Some(mut contents) = self.contents.take() else { return Ok(()) };
        let part = contents.next_part(&self.recording, has_names)?;
        File::options().append(true).open(&self.path)?.write_all(&part)?;
        self.contents = Some(contents);
        Ok(())
    }

    fn begin_draft(&mut self) -> Result<()> {
        let (recording, mut output) =
            (self.recording.clone(), Output::open(Some(&self.path), true)?);
        let write = move || {
            let mut contents = Contents::new();
            // What comes while one part is written is the next.
            for _ in 0..MAX_CATCH_UPS {
                let (began, has_names) = (Instant::now(), recording.flush()?);
                output.append(&contents.next_part(&recording, has_names)?)?;
                output.sync()?;
                if began.elapsed() < INTERVAL {
                    break;
                }
            }
            Ok((contents, output))
        };
        self.draft = Some((Instant::now(), thread::Builder::new().spawn(write)?));
        Ok(())
    }

    fn replace_with(&mut self, (mut contents, output): Draft<R>, has_names: bool) -> Result<()> {
        let part = contents.next_part(&self.recording, has_names)?;
        if !contents.has_samples && self.checkpoints < FIRST_EMPTY_CHECKPOINT && self.path.exists()
        {
            return Ok(());
        }
        self.is_replaceable = matches!(output, Output::Replacing(..));
        output.write(&part)?;
        self.contents = Some(contents);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    };

    use super::*;

    #[derive(Default)]
    struct Fake {
        samples: AtomicUsize,
        has_names: AtomicBool,
        /// A reading from the beginning waits for it.
        gate: Mutex<()>,
    }

    impl Recording for Arc<Fake> {
        type Position = usize;

        fn flush(&self) -> Result<bool> {
            Ok(self.has_names.load(SeqCst))
        }

        fn read(&self, position: &mut usize) -> Result<Vec<Profile>> {
            let before = std::mem::replace(position, self.samples.load(SeqCst));
            if before == 0 {
                drop(self.gate.lock());
            }
            let mut profile =
                profiler_formats::read(format!("main {}", *position - before).as_bytes(), None)?;
            profile.part.samples.retain(|it| it.value > 0);
            Ok(vec![profile])
        }
    }

    fn total_in(path: &Path) -> i64 {
        profiler_formats::read(&fs::read(path).unwrap(), None).unwrap().part.total()
    }

    #[test]
    fn the_file_is_up_to_date_while_it_is_written_anew() {
        use std::os::unix::fs::MetadataExt;

        let (folder, fake) = (tempfile::tempdir().unwrap(), Arc::new(Fake::default()));
        let (file, link) = (folder.path().join("out.pb"), folder.path().join("link.pb"));
        std::os::unix::fs::symlink("out.pb", &link).unwrap();
        let mut writer = Writer::new(fake.clone(), &link);
        let checkpoint = |writer: &mut Writer<_>| {
            let total = fake.samples.fetch_add(10, SeqCst) + 10;
            writer.checkpoint().unwrap();
            assert_eq!(total_in(&file), total as i64);
            fs::metadata(&file).unwrap().ino()
        };
        let first = checkpoint(&mut writer);

        let gate = fake.gate.lock();
        fake.has_names.store(true, SeqCst);
        assert_eq!([(); 4].map(|()| checkpoint(&mut writer)), [first; 4]);
        drop(gate);
        while !writer.draft.as_ref().unwrap().1.is_finished() {
            thread::yield_now();
        }
        let second = checkpoint(&mut writer);
        assert!(second != first && checkpoint(&mut writer) == second && link.is_symlink());

        // What comes after the last checkpoint is there before the final writing begins.
        fake.samples.fetch_add(3, SeqCst);
        let (_, stopped) = mpsc::channel();
        writer.run(&stopped);
        assert_eq!(total_in(&file), 73);
    }

    #[test]
    fn an_older_file_waits_for_the_first_samples() {
        let (older, fake) = (tempfile::NamedTempFile::new().unwrap(), Arc::new(Fake::default()));
        fs::write(&older, "main 7").unwrap();
        let mut writer = Writer::new(fake.clone(), older.path());
        writer.checkpoint().unwrap();
        assert_eq!(total_in(older.path()), 7);
        fake.samples.store(2, SeqCst);
        writer.checkpoint().unwrap();
        assert_eq!(total_in(older.path()), 2);
    }
}
