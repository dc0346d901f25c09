//! A pack: a profile with its code, sources and counts, which opens on another machine.
//!
//! # Format, version 1
//!
//! A zip archive with these entries:
//!
//! | entry | holds |
//! | --- | --- |
//! | `manifest.json` | a [`Manifest`] |
//! | `profile.pb.gz` | the profile, as pprof |
//! | `code.json` | a list of [`PackedModule`] |
//! | `sources/N` | the text of the manifest's source number N |
//!
//! No entry is named after a path, and nothing is ever extracted.

use std::io::{self, BufWriter, Cursor, Read, Write};

use profiler_profile::{
    ModuleId, Profile, SourceFile,
    code::FunctionCode,
    counts::{CountedRun, FunctionCounts},
    symbols::NamedProfile,
};
use serde::{Deserialize, Serialize, Serializer};
use zip::{ZipArchive, ZipWriter, write::SimpleFileOptions};

use crate::{FormatError, expansion_limit, pprof};

pub const FORMAT_VERSION: u32 = 1;
const FORMAT: &str = "profiler-pack";

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Manifest {
    format: String,
    format_version: u32,
    sources: Vec<PackedSource>,
    #[serde(skip_serializing_if = "Option::is_none")]
    counted: Option<CountedRun>,
}

#[derive(Serialize, Deserialize)]
struct PackedSource {
    path: String,
    newer_than_binary: bool,
}

/// Its first three fields say which of the profile's modules it is.
#[derive(Serialize, Deserialize)]
struct PackedModule {
    path: String,
    build_id: String,
    content_hash: String,
    functions: Vec<FunctionCode>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    counts: Vec<FunctionCounts>,
}

pub fn write(named: &NamedProfile) -> Vec<u8> {
    crate::in_memory(|out| write_to(named, out))
}

pub fn write_to(named: &NamedProfile, out: &mut dyn Write) -> io::Result<()> {
    let profile = &named.profile;
    let sources = profile.sources.iter().map(|(path, it)| PackedSource {
        path: path.clone(),
        newer_than_binary: it.newer_than_binary,
    });
    let manifest = Manifest {
        format: FORMAT.into(),
        format_version: FORMAT_VERSION,
        sources: sources.collect(),
        counted: profile.counted.clone(),
    };
    let code: Vec<_> = profile.code.iter().collect();
    let modules = code.chunk_by(|(a, _), (b, _)| a.0 == b.0).map(|functions| {
        let module = profile.module(functions[0].0.0).clone();
        let counts =
            functions.iter().filter_map(|(key, _)| profile.counts.get(key)).cloned().collect();
        let functions = functions.iter().map(|(_, code)| (*code).clone()).collect();
        PackedModule {
            path: module.path,
            build_id: module.build_id,
            content_hash: module.content_hash,
            functions,
            counts,
        }
    });
    let (mut archive, options) =
        (ZipWriter::new_stream(UntilFailure::new(out)), SimpleFileOptions::default());
    archive.start_file("manifest.json", options)?;
    archive.write_all(&serde_json::to_vec_pretty(&manifest)?)?;
    archive.start_file("profile.pb.gz", options)?;
    pprof::write_to(named, &mut archive)?;
    archive.start_file("code.json", options)?;
    let mut json = serde_json::Serializer::new(BufWriter::new(&mut archive));
    json.collect_seq(modules)?;
    json.into_inner().into_inner().map_err(io::IntoInnerError::into_error)?;
    for (number, source) in profile.sources.values().enumerate() {
        archive.start_file(format!("sources/{number}"), options)?;
        archive.write_all(source.text.as_bytes())?;
    }
    archive.finish()?;
    Ok(())
}

/// Discards what comes after a failure. An archive that is dropped tries to finish itself, and would complain on
/// standard error if it could not.
struct UntilFailure<'a>(Option<&'a mut dyn Write>);

impl<'a> UntilFailure<'a> {
    fn new(out: &'a mut dyn Write) -> Self {
        Self(Some(out))
    }
}

impl Write for UntilFailure<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let Some(out) = self.0.take() {
            out.write_all(bytes)?;
            self.0 = Some(out);
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn read(bytes: &[u8], sample_type: Option<&str>) -> Result<Profile, FormatError> {
    let damaged =
        |cause: &dyn std::fmt::Display| FormatError::Damaged(format!("not a valid pack: {cause}"));
    let mut archive = ZipArchive::new(Cursor::new(bytes)).map_err(|error| damaged(&error))?;
    if archive.index_for_name("manifest.json").is_none() {
        return Err(FormatError::Foreign("a zip archive, but no pack: unpack it first"));
    }
    let limit = expansion_limit(bytes.len());
    let mut room = limit;
    let mut entry = |name: &str| {
        let mut contents = Vec::new();
        let file = archive.by_name(name).map_err(|error| damaged(&error))?;
        file.take(room + 1).read_to_end(&mut contents).map_err(|error| damaged(&error))?;
        room = room.checked_sub(contents.len() as u64).ok_or(FormatError::TooLarge(limit))?;
        Ok::<_, FormatError>(contents)
    };
    let manifest = entry("manifest.json")?;
    // The version comes first, as a later one may have changed anything else.
    let head: serde_json::Value =
        serde_json::from_slice(&manifest).map_err(|error| damaged(&error))?;
    match (head["format"].as_str(), head["format_version"].as_u64()) {
        (Some(FORMAT), Some(version)) if version > FORMAT_VERSION.into() => {
            return Err(FormatError::NewerPack(version));
        }
        (Some(FORMAT), Some(_)) => {}
        _ => return Err(FormatError::Foreign("a zip archive, but no pack: unpack it first")),
    }
    let manifest: Manifest = serde_json::from_value(head).map_err(|error| damaged(&error))?;

    let mut profile =
        pprof::read(super::inflate(&entry("profile.pb.gz")?, limit)?.into(), sample_type)?;
    let modules: Vec<PackedModule> =
        serde_json::from_slice(&entry("code.json")?).map_err(|error| damaged(&error))?;
    for packed in modules {
        let identity = (&packed.path, &packed.build_id, &packed.content_hash);
        let id = profile
            .modules()
            .iter()
            .position(|it| (&it.path, &it.build_id, &it.content_hash) == identity);
        if let Some(id) = id.map(|id| ModuleId(id as u32)) {
            profile.dictionary.add_code(id, packed.functions);
            profile
                .dictionary
                .counts
                .extend(packed.counts.into_iter().map(|it| ((id, it.address), it)));
        }
    }
    profile.dictionary.counted = manifest.counted;
    for (PackedSource { path, newer_than_binary }, number) in manifest.sources.into_iter().zip(0..)
    {
        let text = String::from_utf8_lossy(&entry(&format!("sources/{number}"))?).into_owned();
        profile.dictionary.sources.insert(path, SourceFile { text, newer_than_binary });
    }
    Ok(profile)
}
