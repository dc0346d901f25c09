//! Hooks a process's program, C library and dynamic loader.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::MetadataExt,
    path::Path,
    sync::Arc,
};

use profiler_agent::message::hooks;
use profiler_binary::{elf::Elf, load::Layout};
use rustc_hash::FxHashMap;

use crate::{
    Remote,
    sites::{Sites, is_empty_function},
    stubs::Stubs,
};

/// An empty function that the dynamic loader calls whenever it changes what is loaded.
const LOADER_HOOK: &str = "_dl_debug_state";
/// The beginnings of the names of the libraries that make the hooked calls, and of loaders.
const LIBRARIES: [&str; 6] = ["libc.so", "libc-2.", "libc.musl", "libpthread", "ld-", "ld.so"];
const MAX_CODE_BYTES: u64 = 256 << 20;
const MAX_SYMBOL_BYTES: u64 = 16 << 20;
const MAX_FILES: usize = 4096;

/// What is to be hooked in one file.
#[derive(Default)]
struct Found {
    layout: Layout,
    sites: Sites,
    is_loader: bool,
    /// Set if there is room for a jump, with the first byte.
    loader_hook: Option<(u64, u8)>,
}

pub struct Hooks {
    is_counting: bool,
    /// By device, inode and time of change.
    files: FxHashMap<(u64, u64, i64, i64), Arc<Found>>,
}

fn find(elf: &Elf<'_>, is_program: bool, is_counting: bool) -> Found {
    let mut sites = Sites::default();
    for section in elf.code_sections() {
        let code = elf.contents(section, MAX_CODE_BYTES).unwrap_or_default();
        sites.add(section.address, &code, is_counting);
    }
    let symbols =
        (is_program && sites.is_runtime).then(|| elf.symbol_table(MAX_SYMBOL_BYTES)).flatten();
    let symbols = symbols.as_ref().or_else(|| elf.exports().filter(|_| !is_program));
    let [hook, any_call] = symbols.map_or([None; 2], |it| it.find([LOADER_HOOK, "syscall"]));
    // A static program has the function too, for libraries that are not hooked.
    let hook = hook.filter(|_| !is_program);
    any_call.and_then(|it| sites.add_any_call(it, &elf.at_address(it, 256)?));
    let with_room = |address: u64| {
        let code = elf.at_address(address, 16).filter(|it| is_empty_function(it))?;
        Some((address, code[0]))
    };
    Found {
        layout: Layout::of(elf),
        sites,
        is_loader: hook.is_some(),
        loader_hook: hook.and_then(with_room),
    }
}

impl Hooks {
    pub fn new(is_counting: bool) -> Self {
        Self { is_counting, files: FxHashMap::default() }
    }

    fn look_at(&mut self, path: &Path, is_program: bool) -> Option<Arc<Found>> {
        let status = fs::metadata(path).ok().filter(|it| it.is_file())?;
        if self.files.len() >= MAX_FILES {
            self.files.clear();
        }
        let key = (status.dev(), status.ino(), status.ctime(), status.ctime_nsec());
        let found = self.files.entry(key).or_insert_with(|| {
            let read = || {
                Some(find(&Elf::parse(&File::open(path).ok()?).ok()?, is_program, self.is_counting))
            };
            Arc::new(read().unwrap_or_default())
        });
        Some(found.clone())
    }

    /// Hooks what is new. Returns one of [`hooks`].
    pub fn install(&mut self, process: &mut Remote<'_>) -> u64 {
        let [root, link] =
            ["root", "exe"].map(|it| Path::new("/proc").join(format!("{}/{it}", process.tid())));
        let program = fs::read_link(&link).unwrap_or_default();
        let (mut has_loader, mut is_watched) = (false, false);
        let (mut has_library, mut has_own_runtime) = (false, false);
        for region in process.regions.clone() {
            let name = region.file_name();
            let is_library = LIBRARIES.iter().any(|it| name.starts_with(it));
            if !is_library && *region.path != program {
                continue;
            }
            // The path is as we see it, unless the process has mounts of its own.
            let inside = root.join(region.path.strip_prefix("/").unwrap_or(&region.path));
            let paths = if is_library { vec![&*inside, &region.path] } else { vec![&*link] };
            let Some(found) = paths.into_iter().find_map(|it| self.look_at(it, !is_library)) else {
                continue;
            };
            let Some(bias) = found.layout.bias_in(&region) else { continue };
            if hook(process, &found, bias).is_err() {
                return hooks::IMPOSSIBLE;
            }
            has_loader |= found.is_loader;
            is_watched |= found.loader_hook.is_some();
            has_own_runtime |= !is_library && found.sites.is_runtime;
            // musl is its own loader.
            has_library |=
                found.sites.is_runtime && (name.starts_with("libc") || name.contains("musl"));
        }
        match () {
            _ if has_library || (has_own_runtime && !has_loader) => hooks::WHOLLY,
            _ if is_watched => hooks::PARTLY,
            _ => hooks::IMPOSSIBLE,
        }
    }
}

/// No thread runs the binary's code yet.
fn hook(process: &mut Remote<'_>, found: &Found, bias: u64) -> io::Result<()> {
    const JUMP: u8 = 0xe9;
    let sites = found.sites.hooked.iter().map(|it| (it.address, &it.lead[..]));
    let loader =
        found.loader_hook.iter().map(|(address, byte)| (*address, std::slice::from_ref(byte)));
    for (index, (address, expected)) in sites.chain(loader).enumerate() {
        match process.read(bias.wrapping_add(address), expected.len())? {
            code if code == expected => {}
            code if index == 0 && code[0] == JUMP => return Ok(()),
            _ => return Err(io::Error::other("its code in memory differs from that in its file")),
        }
    }
    let (entries, [start, end]) = (process.installed.entries, process.installed.stubs);
    let stubs_at = |address: u64| {
        let mut stubs = Stubs::new(address, entries);
        found
            .sites
            .hooked
            .iter()
            .try_for_each(|it| stubs.add_site(bias.wrapping_add(it.address), it))?;
        found
            .loader_hook
            .iter()
            .try_for_each(|(it, _)| stubs.add_loader_hook(bias.wrapping_add(*it)))?;
        Some((stubs.code, stubs.jumps))
    };
    let jumps = match stubs_at(start).filter(|(code, _)| start + code.len() as u64 <= end) {
        Some((_, jumps)) if jumps.is_empty() => jumps,
        Some((code, jumps)) => {
            process.write(start, &code)?;
            process.installed.stubs[0] += code.len() as u64;
            process.save().map(|()| jumps)?
        }
        None => {
            let binary = bias.wrapping_add(found.layout.hull().start);
            let len = stubs_at(binary).map_or(0, |(code, _)| code.len());
            process.map_code_near(binary, len as u64, stubs_at)?.1
        }
    };
    jumps.iter().try_for_each(|(address, jump)| process.write(*address, jump))
}
