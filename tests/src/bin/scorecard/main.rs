//! Asks questions with known answers of real, packaged programs, and says which of our answers are right.
#![expect(clippy::unwrap_used, reason = "a tool for developers, which stops at any failure")]

mod applications;
mod card;
mod peers;

use self::card::Card;

/// Each part asks its questions of one program.
type Part = fn(&mut Card);

const PARTS: &[(&str, Part)] = &[
    ("javac", applications::javac),
    ("tsc", applications::typescript),
    ("csc", applications::c_sharp),
    ("2to3", applications::python),
    ("rdoc", applications::ruby),
    ("pod2man", applications::perl),
    ("gofmt", applications::go),
];

fn main() {
    profiler_tests::isolate_program();

    let wanted: Vec<String> = std::env::args().skip(1).collect();
    let names: Vec<&str> = PARTS.iter().map(|(name, _)| *name).collect();
    assert!(wanted.iter().all(|name| names.contains(&name.as_str())), "the parts are {names:?}");
    let mut card = Card::default();
    for (name, ask) in PARTS {
        if wanted.is_empty() || wanted.iter().any(|it| it == name) {
            println!("{name}");
            ask(&mut card);
        }
    }
    println!("{card}");
}
