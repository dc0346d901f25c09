//! Makes the recordings in `tests/recorded`. With arguments, only those whose folders' names begin with one.
#![expect(clippy::unwrap_used, reason = "a tool for developers, which stops at any failure")]

mod eh_frame;
mod live;
mod reduce;

use std::fs;

use profiler_tests::{
    Scratch, isolate_program,
    recorded::{self, Recording, cases},
};

fn main() {
    isolate_program();
    let wanted: Vec<String> = std::env::args().skip(1).collect();
    for runtime in cases::ALL {
        for version in runtime.versions {
            let name = runtime.folder_of(version);
            if wanted.is_empty() || wanted.iter().any(|it| name.starts_with(it)) {
                record(runtime, version);
            }
        }
    }
}

fn record(runtime: &cases::Runtime, version: &str) {
    let (scratch, mut paths) = (Scratch::default(), Vec::new());
    let (mut scenes, mut expected) = (Vec::new(), Vec::new());
    for case in runtime.cases {
        let command = (runtime.prepare)(&scratch, version, case.flags);
        let (scene, stacks) = live::record(&scratch, &command, case, &mut paths);
        scenes.push(scene);
        expected.push((case.name, stacks));
    }
    let recording = Recording { files: reduce::files(&paths, &scenes, &expected), scenes };
    drop(scratch);
    let listing = recorded::listing(&expected);
    assert_eq!(recorded::listing(&recording.replay()), listing, "the replay differs from the run");

    let bytes = postcard::to_stdvec(&recording).unwrap();
    assert!(live::is_free_of_local_names(&bytes));
    let (folder, compressed) = (
        recorded::folder().join(runtime.folder_of(version)),
        zstd::bulk::compress(&bytes, 19).unwrap(),
    );
    println!("{}: {} KiB", runtime.folder_of(version), compressed.len() >> 10);
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join(Recording::FILE), compressed).unwrap();
    fs::write(folder.join(Recording::FRAMES), listing).unwrap();
}
