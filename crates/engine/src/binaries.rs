//! Finds the binaries of a profile on this machine, for their code, and reads other files that it names.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use profiler_binary::{load::Identity, open::Root};
use profiler_profile::{Module, code::FunctionCode};
use profiler_sample::ModuleInfo;
use profiler_settings::Symbols;
use profiler_symbolize::Symbolizer;
use profiler_sys::bytes::hex;

const CODE_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Binaries {
    folders: Vec<PathBuf>,
    symbolizer: Option<Symbolizer>,
}

/// The very binary that was profiled.
pub(crate) struct Found {
    pub path: PathBuf,
    pub file: Arc<profiler_binary::OpenFile>,
    pub identity: Identity,
}

/// Where a file may have been moved to: under each folder, by ever shorter ends of its path.
pub fn candidates(path: &Path, folders: &[PathBuf]) -> Vec<PathBuf> {
    let parts: Vec<_> =
        path.components().filter(|part| matches!(part, std::path::Component::Normal(_))).collect();
    let moved = folders.iter().flat_map(|folder| {
        (0..parts.len()).map(|skip| folder.join(PathBuf::from_iter(&parts[skip..])))
    });
    moved.chain([path.into()]).collect()
}

/// Says which file was sought and where.
pub fn not_found(path: &str, folders: &[PathBuf], flag: &str) -> String {
    let folders: Vec<String> = folders.iter().map(|folder| folder.display().to_string()).collect();
    match folders.as_slice() {
        [] => format!("{path} was not found: name the folder that has it with {flag}"),
        _ => format!("{path} was not found there, nor under {}", folders.join(" or ")),
    }
}

/// A file that a profile names may be anything, so this opens only a regular one. Also returns its size, and
/// when it was modified in nanoseconds since 1970.
pub fn open_regular(path: &Path) -> io::Result<(std::fs::File, u64, i64)> {
    let file = Root::default().open(path)?;
    Ok((file.reader()?, file.version.size, file.version.modified))
}

fn mismatch(module: &Module, identity: &Identity) -> Option<String> {
    let build_id = hex(&identity.build_id);
    if !module.build_id.is_empty() {
        (build_id != module.build_id).then(|| {
            format!(
                "its build ID is {build_id:?}, and that of the profiled binary {}",
                module.build_id
            )
        })
    } else {
        (hex(&identity.content_hash) != module.content_hash)
            .then(|| "it has no build ID, and is not known to be the profiled binary".into())
    }
}

impl Binaries {
    pub fn new(folders: &[PathBuf]) -> Self {
        Self { folders: folders.into(), symbolizer: None }
    }

    pub(crate) fn symbolizer(&mut self) -> Result<&Symbolizer, String> {
        let settings = Symbols { debug_dirs: self.folders.clone(), ..Symbols::default() };
        let start = || {
            Symbolizer::start(settings, PathBuf::new(), Arc::default()).map_err(|it| it.to_string())
        };
        let symbolizer = self.symbolizer.take().map_or_else(start, Ok)?;
        Ok(self.symbolizer.insert(symbolizer))
    }

    pub(crate) fn find(&self, module: &Module) -> Result<Found, String> {
        let mut refusal = None;
        for path in candidates(Path::new(&module.path), &self.folders) {
            let opened = std::path::absolute(&path)
                .and_then(|path| Ok((Root::default().open(&path)?, path)));
            let identified = opened.and_then(|(file, path)| {
                Ok((Identity::read(&file).map_err(io::Error::other)?, file, path))
            });
            let cause = match identified {
                Err(error)
                    if matches!(
                        error.kind(),
                        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
                    ) =>
                {
                    continue;
                }
                Err(error) => error.to_string(),
                Ok((identity, file, path)) => match mismatch(module, &identity) {
                    Some(cause) => cause,
                    None => return Ok(Found { path, file: Arc::new(file), identity }),
                },
            };
            refusal.get_or_insert(format!(
                "{} was refused: {cause}; name the folder of the right one with --binary-dir",
                path.display()
            ));
        }
        Err(refusal.unwrap_or_else(|| not_found(&module.path, &self.folders, "--binary-dir")))
    }

    pub fn code(
        &mut self,
        module: &Module,
        addresses: &[u64],
    ) -> Result<Vec<FunctionCode>, String> {
        let Found { path, file, identity } = self.find(module)?;
        // Other tools write a process's addresses, which differ from the file's by a constant.
        let own = |address: &u64| {
            identity.layout.address_of(
                address.wrapping_sub(module.code.start).wrapping_add(module.code.file_offset),
            )
        };
        let bias = addresses
            .iter()
            .find_map(|address| Some(address.wrapping_sub(own(address)?.0)))
            .unwrap_or(0);
        let info = ModuleInfo::of_binary(&path.to_string_lossy(), &file, &identity);
        let addresses = addresses.iter().map(|address| address.wrapping_sub(bias)).collect();
        let mut found = self.symbolizer()?.wait_for_code(
            info,
            Some(file),
            addresses,
            Instant::now() + CODE_TIMEOUT,
        );
        found.iter_mut().for_each(|code| code.address = code.address.wrapping_add(bias));
        Ok(found)
    }
}
