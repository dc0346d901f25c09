//! `profctl pack`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use profiler_formats::pack;
use profiler_profile::{Profile, symbols::NamedProfile, text};
use profiler_query::{Question, Summary};

use crate::{cli::Pack, output::Output, source::Source, sources::Sources};

/// The most source text in a pack.
const MAX_SOURCES: usize = 256 << 20;

pub fn run(socket: &Path, Pack { file, no_source, ask, folders }: Pack) -> Result<()> {
    let output = Output::open(Some(&file), true)?;
    let source = Source::new(socket, &ask.inputs.files).with_binaries(&folders.binary_dirs);
    let selection = ask.options.selection.clone();
    let answer = source.ask(Question::pack(ask.options))?;
    let profile = profiler_formats::read(&answer.body, None)?;
    let (summary, without_code) = (Summary::of_profile(&profile), profile.binaries_without_code());
    let missing =
        write_with_sources(profile, (!no_source).then_some(&folders.source_dirs), output, &file)?;
    if !without_code.is_empty() {
        log::warn!(
            "the pack has no code of {}: name the folder of the profiled builds with --binary-dir",
            without_code.join(", ")
        );
    }
    if let Some(first) = missing.first() {
        log::warn!("{} source files are left out; {first}", missing.len());
    }
    if ask.output.json {
        crate::output::print(&(serde_json::to_string(&summary)? + "\n"))?;
    }
    source.mention_caveats(&answer, &selection);
    Ok(())
}

/// Without `source_dirs`, the pack gets no sources. Returns why some are left out.
pub fn write_with_sources(
    mut profile: Profile,
    source_dirs: Option<&[PathBuf]>,
    output: Output,
    file: &Path,
) -> Result<Vec<String>> {
    let mut sources = Sources::new(
        source_dirs.unwrap_or_default(),
        std::mem::take(&mut profile.dictionary.sources),
    );
    let (mut missing, mut size) = (Vec::new(), 0);
    for (path, built) in profile.source_files().into_iter().filter(|_| source_dirs.is_some()) {
        match sources.get(&path, built) {
            Ok(found) if size + found.text.len() <= MAX_SOURCES => {
                size += found.text.len();
                profile.dictionary.sources.insert(path, found.clone());
            }
            Ok(_) => missing.push(format!("{path} does not fit")),
            Err(cause) => missing.push(cause.clone()),
        }
    }
    let (functions, files) = (profile.code.len(), profile.sources.len());
    let samples = profile.part.sample_count();
    let bytes = pack::write(&NamedProfile::new(profile));
    output.write(&bytes)?;

    let size = text::bytes(bytes.len() as f64);
    log::info!(
        "wrote {samples} samples, the code of {functions} functions and {files} source files to {} ({size})",
        file.display()
    );
    Ok(missing)
}
