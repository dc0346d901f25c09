//! Derives `web/answers.d.ts`, with which the page's source is checked, from the types of the answers.

use std::{collections::BTreeMap, env, fmt::Write, fs};

use profiler_query::{AnswerVisitor, Question};
use ts_rs::{Config, TS, TypeVisitor};

use super::{about::About, answers::WithContext};

const FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/web/answers.d.ts");
const HEAD: &str = "\
// Derived from the answers' types in Rust. docs/api.md explains the fields.
// `INSTA_UPDATE=always cargo xtask test types_of_the_page` writes it anew.

export type Params = Record<string, string | undefined>;
";

struct Declarations {
    config: Config,
    by_name: BTreeMap<String, String>,
    /// The name of each command's type.
    answers: BTreeMap<String, String>,
}

impl TypeVisitor for Declarations {
    fn visit<T: TS + 'static + ?Sized>(&mut self) {
        // Only derived types have a path, and a declaration.
        if T::output_path().is_none() {
            return;
        }
        let (name, declaration) = (T::ident(&self.config), T::decl(&self.config));
        match self.by_name.insert(name.clone(), declaration.clone()) {
            Some(other) => assert_eq!(other, declaration, "two types are called {name}"),
            None => T::visit_dependencies(self),
        }
    }
}

impl AnswerVisitor for Declarations {
    fn visit_answer<T: TS + 'static>(&mut self, command: &str) {
        self.visit::<T>();
        self.answers.insert(command.into(), T::name(&self.config));
    }
}

#[test]
fn the_types_of_the_page_are_those_of_the_answers() {
    let config = Config::new().with_large_int("number");
    let mut all = Declarations { config, by_name: BTreeMap::new(), answers: BTreeMap::new() };
    Question::visit_answers(&mut all);
    all.visit_answer::<About>("source");
    all.visit_answer::<WithContext>("annotate");

    let comments = regex::Regex::new(r"(?s)\s*/\*\*.*?\*/\s*").unwrap();
    let answers = all.answers.iter().map(|(command, name)| format!("  {command}: {name};\n"));
    let mut text = format!("{HEAD}export type Answers = {{\n{}}};\n", String::from_iter(answers));
    for declaration in all.by_name.values() {
        _ = writeln!(text, "export {}", comments.replace_all(declaration, " "));
    }
    if env::var("INSTA_UPDATE").is_ok_and(|it| it == "always") {
        fs::write(FILE, &text).unwrap();
    }
    assert!(fs::read_to_string(FILE).unwrap() == text, "{FILE} is out of date: see its head");
}
