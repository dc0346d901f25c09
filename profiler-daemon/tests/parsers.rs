//! Each parser reads real input, and survives that input with bytes changed or cut off.
//! The fuzz targets call the same functions.
#![expect(clippy::unwrap_used, reason = "helpers of tests may panic too")]

use std::{fs, process::Command};

use profiler_daemon::{binary::elf::Elf, config::Config, fuzzing};
use proptest::{prelude::*, sample::Index, test_runner::RngSeed};

/// Changes are made within the first `reach` bytes, where they are most likely to matter.
fn survives_damage<T>(original: &[u8], reach: usize, cases: u32, parse: impl Fn(&[u8]) -> T) {
    let config = ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    };
    let byte = prop_oneof![Just(0_u8), Just(0xff), Just(0x7f), any::<u8>()];
    proptest!(config, |(changes in prop::collection::vec((any::<Index>(), byte, 1..9_usize), 0..24), cut: Option<Index>)| {
        let mut bytes = original.to_vec();
        for (position, byte, len) in changes {
            bytes.iter_mut().skip(position.index(reach.min(original.len()))).take(len).for_each(|it| *it = byte);
        }
        bytes.truncate(cut.map_or(usize::MAX, |cut| cut.index(original.len())));
        parse(&bytes);
    });
}

fn compile(script: &str) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let mut shell = Command::new("sh");
    shell
        .args(["-ec", script])
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/workloads"));
    assert!(
        shell.env("OUT", folder.path().join("out")).status().unwrap().success(),
        "THIS TEST CANNOT RUN: {script}"
    );
    fs::read(folder.path().join("out")).unwrap()
}

#[test]
fn elf_and_its_unwind_information() {
    let options = "-O2 -s -Wl,-z,noseparate-code";
    for binary in [
        compile(&format!("gcc {options} stacks.c -o $OUT")),
        compile(&format!("gcc {options} -fno-asynchronous-unwind-tables stacks.c -o $OUT")),
    ] {
        assert!(fuzzing::elf(&binary) > 64);
        survives_damage(&binary, usize::MAX, 200, fuzzing::elf);
        survives_damage(&binary, 700, 100, fuzzing::elf);
    }
}

#[test]
fn gos_function_table() {
    let binary = compile("cd go; go build -buildvcs=false -ldflags=-s -o $OUT");
    let bytes = binary.as_slice();
    let elf = Elf::parse(&bytes).unwrap();
    let table = elf.section_contents(".gopclntab", u64::MAX).unwrap();
    assert!(fuzzing::go_table(&table) >= 64);
    survives_damage(&table, 72, 200, fuzzing::go_table);
    survives_damage(&table, usize::MAX, 100, fuzzing::go_table);
    survives_damage(&binary, 4096, 10, fuzzing::elf);
}

#[test]
fn btf() {
    let btf = fs::read("/sys/kernel/btf/vmlinux").expect("THIS TEST CANNOT RUN without BTF");
    assert!(fuzzing::btf(&btf).is_some_and(|offset| offset > 1000));
    survives_damage(&btf, 1 << 16, 60, fuzzing::btf);
    survives_damage(&btf, 64, 40, fuzzing::btf);
}

#[test]
fn records_from_the_kernel() {
    let record = |kind: u32, body: &[u8]| {
        [&kind.to_ne_bytes()[..], &[0, 0], &(body.len() as u16 + 16).to_ne_bytes(), body, &[1; 8]]
            .concat()
    };
    let records = [
        record(10, &[1; 80]),
        record(7, &[2; 24]),
        record(4, &[3; 24]),
        record(17, &[4; 32]),
        record(2, &[5; 16]),
    ]
    .concat();
    assert_eq!(fuzzing::kernel_records(&records), 5);
    survives_damage(&records, usize::MAX, 500, fuzzing::kernel_records);
    for kind in 1..=6_u32 {
        survives_damage(
            &[&kind.to_ne_bytes()[..], &[0; 2000]].concat(),
            64,
            100,
            fuzzing::kernel_records,
        );
    }
}

#[test]
fn files_in_proc() {
    let symbols = "ffffffff81000000 T _stext\nffffffff81000100 T _etext\nffffffffc0000000 t f\t[m]\nm 4096 0xffffffffc0000000\n";
    let text = fs::read_to_string("/proc/self/maps")
        .unwrap()
        .lines()
        .take(6)
        .collect::<Vec<_>>()
        .join("\n")
        + "\n"
        + symbols;
    assert!(fuzzing::proc_files(text.as_bytes()) > 0);
    survives_damage(text.as_bytes(), usize::MAX, 500, fuzzing::proc_files);
}

#[test]
fn files_of_runtimes() {
    let map = b"1000 10 JS:*hot /app/a.js:3:15\n0x2000 0x20 long A.b(int)\n";
    let record = [&[0, 60, 0, 0, 1, 1][..], &[9, 0, 9, 0, 1, 0, 0, 0, 0x61]].concat();
    let words: Vec<u32> = [&[0x4a69_5444, 1, 12][..], &record, &record].concat();
    for sample in [map, bytemuck::cast_slice::<_, u8>(&words)] {
        assert_eq!(fuzzing::runtime_files(sample), 2);
        survives_damage(sample, usize::MAX, 500, fuzzing::runtime_files);
    }
}

#[test]
fn blocks_of_history() {
    assert_eq!(fuzzing::history_block(&[0; 64]), 2, "an empty dictionary and an empty window");
    survives_damage(
        &[0, 0, 1, 0, 1, 1, 1, 1, 1, 1, 1, 0].repeat(8),
        usize::MAX,
        1000,
        fuzzing::history_block,
    );
}

#[test]
fn configuration() {
    let text = "frequency = 9\n[retention]\nmax_age = \"1d\"\nmax_size = \"1 GiB\"\n[symbols]\ndebuginfod_urls = [\"http://localhost\"]\n";
    assert!(Config::parse(text).is_ok());
    survives_damage(text.as_bytes(), usize::MAX, 500, |bytes| {
        Config::parse(&String::from_utf8_lossy(bytes))
    });
}
