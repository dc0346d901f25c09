//! How much history takes on disk, for PostgreSQL under pgbench at the default frequency.

use std::{thread::sleep, time::Duration};

use profiler_tests::{Daemon, Run, Running, Scratch, eventually};

use crate::report;

const WARM_UP: Duration = Duration::from_secs(150);
const MEASURED: Duration = Duration::from_secs(40);

/// A server and its clients, on a socket in the scratch folder.
pub struct Database([Running; 2]);

impl Database {
    pub fn start(scratch: &Scratch) -> Self {
        let tool = |command: &str| {
            scratch.exec(&format!("setpriv --reuid postgres --regid postgres --clear-groups /usr/lib/postgresql/*/bin/{command}"))
        };
        scratch.run("install -d -o postgres database");
        tool("initdb --no-sync database/data").text();
        let server =
            tool("postgres -D database/data -k $PWD/database -h '' -c fsync=off 2>/dev/null")
                .start();
        eventually("PostgreSQL is up", || {
            tool("pgbench -h $PWD/database -i -s 10 postgres").outcome().0 == 0
        });
        Self([
            tool("pgbench -h $PWD/database -c 8 -j 2 -T 9999 postgres >/dev/null 2>&1").start(),
            server,
        ])
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        let [clients, server] = &mut self.0;
        _ = clients.0.kill();
        server.signal(rustix::process::Signal::QUIT);
        server.wait();
    }
}

pub fn run() {
    let scratch = Scratch::default();
    let _database = Database::start(&scratch);
    let _daemon = Daemon::start(&scratch, "");
    let measure_after = |pause: Duration| {
        sleep(pause);
        let bytes: f64 =
            scratch.run("du --summarize --bytes data | cut -f1").trim().parse().unwrap();
        (bytes, scratch.json("status")["samples"].as_f64().unwrap())
    };
    let (warm, end) = (measure_after(WARM_UP), measure_after(MEASURED));
    report("bytes a sample in the first 150 s", warm.0 / warm.1, "B", None);
    report("bytes a sample in the next 40 s", (end.0 - warm.0) / (end.1 - warm.1), "B", Some(5.0));
    report(
        "whole stacks",
        scratch.json("doctor")["whole_stacks_percent"].as_f64().unwrap(),
        "%",
        None,
    );
}
