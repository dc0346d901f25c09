//! Starts `profctl ui`, and drives a browser through its page.

use std::{
    io::{BufRead, BufReader},
    process::Stdio,
};

use crate::{Run, Running, Scratch};

/// Returns the URL too.
pub fn serve(scratch: &Scratch, command: &str) -> (Running, String) {
    let mut server = scratch.exec(&format!("{command} --no-open")).stdout(Stdio::piped()).start();
    let mut url = String::new();
    BufReader::new(server.0.stdout.as_mut().unwrap()).read_line(&mut url).unwrap();
    assert!(url.starts_with("http://"), "{url}");
    (server, url.trim().into())
}

/// Runs a script of `tests/browser`, and returns what it printed.
#[track_caller]
pub fn browse(scratch: &Scratch, script: &str, url: &str) -> String {
    scratch.run(&format!("node $W/../browser/{script}.js '{url}'"))
}
