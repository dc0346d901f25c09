//! The programs built for arm64, on its kernels with pages of 4 and of 16 KiB.

use profiler_tests::{
    Run, Scratch,
    guest::{Reports, fetched, lay_out_arm64, run_in_memory},
    row,
};

/// `sample NAME COMMAND...` reports a command's stacks.
const SAMPLE: &str = r#"
sample() { name=$1; shift; profctl record $SOURCE -F ${FREQUENCY:-199} --output /$name.pb -- "$@" >/dev/null; report $name folded --input /$name.pb; }
"#;
const GCC: &str = "aarch64-linux-gnu-gcc -O2 -g -mbranch-protection=standard";
const GO: &str = "GOARCH=arm64 CC=aarch64-linux-gnu-gcc go build -buildvcs=false";

fn run(kernel: &str, prepare: &str, script: &str) -> (Scratch, Reports) {
    let scratch = Scratch::default();
    lay_out_arm64(&scratch, "profctl profiler-daemon");
    scratch.run(&format!("bin=$PWD/root/bin; debian={}\n{prepare}", fetched("arm64").display()));
    let reports = run_in_memory(&scratch, kernel, &format!("{SAMPLE}\n{script}"));
    (scratch, reports)
}

fn native_code_on(kernel: &str) {
    let prepare = format!(
        "for it in split stacks; do {GCC} $W/$it.c -o $bin/$it; done; {GCC} $W/incidents/stage.c -o $bin/stage
         {GCC} -O3 $W/loops.c -o $bin/loops; cp $W/loops.c $bin
         cp $W/../../profctl/tests/data/counted.pack root
         (cd $W/go; {GO} -ldflags=-s -o $bin/go); (cd $W/cgo; CGO_ENABLED=1 {GO} -o $bin/cgo)
         (cd $W/go_library; CGO_ENABLED=1 {GO} -buildmode=c-shared -o $bin/libgo.so)
         echo 'void Enter(void); int main(void) {{ Enter(); return 0; }}' | {GCC} -xc - -L$bin -lgo -Wl,-rpath,/bin -o $bin/calls-go"
    );
    let (scratch, reports) = run(kernel, &prepare, include_str!("../../guest/arm64.sh"));
    for (case, path) in [
        ("split", "_start;*;main;simulate;step;major_part"),
        ("perf", "_start;*;main;simulate;step;major_part"),
        ("prologues", "_start;*;main;prologues;calls_saver"),
        ("deep", "_start;*;main;deep;recurse;recurse;*;plain;middle;leaf"),
        ("huge", "_start;*;main;huge;with_array;plain;middle;leaf"),
        ("in_signal", "_start;*;main;in_signal;interrupted;*;handler;plain;middle;leaf"),
        ("on_alternate_stack", "_start;*;main;on_alternate_stack;interrupted;*;handler;plain"),
        ("ends_in_call", "main;ends_in_call;never_returns;plain"),
        ("through_plt", "_start;*;main;through_plt"),
        ("in_vdso", "_start;*;main;in_vdso;clock_gettime"),
        ("in_kernel", "_start;*;main;in_kernel;*;el0_svc;*;vfs_read"),
        ("in_thread", "thread_main;plain;middle;leaf"),
        ("in_context", "coroutine_main;plain;middle;leaf"),
        ("compute", "runtime.goexit;runtime.main;main.main;main.compute;main.mix"),
        ("clock", "runtime.goexit;*;main.main;main.readClock;time.Now"),
        ("cgo", "runtime.goexit;*;main.callC;*;runtime.asmcgocall;*;c_entry;c_leaf"),
        ("calls-go", "_start;*;main;Enter;*;main.churn"),
    ] {
        eprintln!("{case}");
        // The manual lists what is cut here, all of it at a program's start.
        reports.stacks(case).assert_whole(97.0).assert_has(path, 45.0);
    }
    let allocating = reports.stacks("allocate");
    allocating.assert_whole(95.0).assert_has("main.allocate;*;runtime.systemstack;runtime.*", 1.0);
    let growing = reports.stacks("grow");
    growing
        .assert_whole(95.0)
        .assert_has("runtime.goexit;*;main.recurse;runtime.morestack;runtime.newstack", 10.0);

    let grown = row(&reports.json("growth"), "remember")["total"].as_f64().unwrap();
    assert!((grown / f64::from(32 << 20) - 1.0).abs() < 0.25, "{grown}");
    assert!(reports.json("heap")["total"].as_f64() >= Some(4e6));
    reports.stacks("hang").assert_has("await_work;*;do_futex", 20.0);
    assert!(
        reports.text("counts").contains("only on x86-64")
            && reports.text("trace").contains("only on x86-64")
    );

    // Each processor opens what the other has stored.
    assert!(reports.text("from-x86").contains("vector"), "{}", reports.text("from-x86"));
    reports.save(&scratch, "loops.pack");
    let loops = scratch.json("loops --input loops.pack");
    let of = |function: &str| {
        let mut rows =
            loops["rows"].as_array().unwrap().iter().filter(|it| it["function"] == function);
        rows.find(|it| it["self_percent"].as_f64() > Some(1.0)).unwrap_or_else(|| panic!("{loops}"))
    };
    assert!(of("sweep")["vector_bits"] == 128 && of("settle")["arithmetic"] == "scalar", "{loops}");
    assert!(
        of("settle")["reasons"].to_string().contains("dependence")
            && of("sweep")["reasons"][0].is_null(),
        "{loops}"
    );
    assert!(scratch.profctl("annotate sweep --asm --input loops.pack").text().contains("fmla"));
    reports.save(&scratch, "history.tar");
    scratch.run("tar -xf history.tar");
    let query = "profiler-daemon --data-dir var/lib/profiler --socket socket & \
        until profctl status >/dev/null 2>&1; do sleep 0.1; done; profctl annotate simulate --asm --since 1h";
    let history = scratch
        .exec(&format!("unshare --pid --fork --kill-child --mount-proc sh -c '{query}'"))
        .text();
    assert!(history.contains("stp     x29, x30"), "{history}");
}

#[test]
#[ignore = "part of `cargo xtask vm`, as it needs a build for arm64"]
fn native_code_and_go_on_linux_6_1() {
    native_code_on("arm64-6.1");
}

#[test]
#[ignore = "part of `cargo xtask vm`, as it needs a build for arm64"]
fn native_code_and_go_with_large_pages() {
    native_code_on("arm64-6.12-16k");
}

const COPY_DEBIAN: &str =
    "cp -a $debian/usr $debian/etc root; rm -r root/usr/share/doc root/usr/share/man";

/// Of the samples in the two functions, the first has three quarters.
#[track_caller]
fn assert_split(reports: &Reports, case: &str, path: &str, names: [&str; 2]) {
    eprintln!("{case}");
    let all = reports.stacks(case);
    let own =
        all.only(|frames| frames.iter().any(|frame| names.iter().any(|it| frame.ends_with(it))));
    // Emulation makes a runtime's start as long as its work.
    assert!(own.total() > 150, "{all}");
    own.assert_whole(97.0);
    own.assert_path(&format!("{path}{}*", names[0]), 55.0)
        .assert_path(&format!("{path}{}*", names[1]), 12.0);
}

#[test]
#[ignore = "part of `cargo xtask vm`, as it needs a build for arm64"]
fn interpreters() {
    let prepare = format!(
        "{COPY_DEBIAN}; rm -r root/usr/lib/jvm; cp $W/interpreted/cases.* $W/python/cases.py root"
    );
    let script = "export WORK_SECONDS=3
        sample python python3.11 /cases.py threads
        sample ruby ruby3.1 --disable-gems /cases.rb threads
        sample perl perl /cases.pl threads
        sample php php8.2 -n /cases.php split
        sample php-jit php8.2 -n -d zend_extension=opcache -d opcache.enable_cli=1 -d opcache.jit_buffer_size=16M \
            -d opcache.file_update_protection=0 /cases.php split
        sample lua lua5.4 /cases.lua coroutines
        sample luajit luajit /cases.lua split
        sample luajit-off luajit -joff /cases.lua coroutines";
    let (_, reports) = run("arm64-6.12-16k", &prepare, script);
    for (case, path) in [
        ("python", "split;repeat;Solver.step;Solver."),
        (
            "ruby",
            "Shop::Solver.run;Object#repeat;block in Shop::Solver.run;Shop::Solver#step;Shop::Solver#",
        ),
        ("perl", "main::split;main::repeat;Solver::step;Solver::"),
        ("php", "split;repeat;Solver::step;Solver::"),
        ("php-jit", "split;repeat;Solver::step;Solver::"),
        ("lua", "main chunk;*;resume;*;again;work;step;"),
        ("luajit", "main chunk;*;again;work;step;"),
        ("luajit-off", "main chunk;*;resume;*;again;work;step;"),
    ] {
        assert_split(&reports, case, path, ["major", "minor"]);
    }
}

#[test]
#[ignore = "part of `cargo xtask vm`, as it needs a build for arm64"]
fn java_and_node() {
    let prepare = format!(
        "{COPY_DEBIAN}; rm -r root/usr/lib/ruby root/usr/lib/python3* root/usr/share/perl
         javac --release 17 -d root $W/java/Shop.java; cp -a {} root/node
         cp $W/node/shop.cjs root/node; ln -s usr/lib root/node/lib",
        fetched("arm64-node").display()
    );
    let script = "export WORK_SECONDS=8
        java='/usr/lib/jvm/java-17-openjdk-arm64/bin/java -Xshare:off -XX:+UseSerialGC'
        sample java $java com.shop.Shop split
        sample java-calls $java -XX:TieredStopAtLevel=1 com.shop.Shop calls
        sample java-interpreted $java -Xint com.shop.Shop calls
        node='chroot /node /usr/bin/node'
        sample node $node shop.cjs split
        sample node-calls $node shop.cjs calls
        sample node-interpreted $node --no-opt --no-sparkplug shop.cjs split";
    let (_, reports) = run("arm64-6.1", &prepare, script);
    assert_split(
        &reports,
        "java",
        "com.shop.Shop.split;com.shop.Shop.checkout;com.shop.",
        ["Cart.total", "Cart.tax"],
    );
    for case in ["node", "node-interpreted"] {
        assert_split(&reports, case, "node::Start;*;split;checkout;", ["total", "tax"]);
    }
    for (case, path) in [
        ("java-calls", "com.shop.Shop.main;com.shop.Shop.calls;com.shop.Shop.fibonacci"),
        ("java-interpreted", "com.shop.Shop.main;com.shop.Shop.calls;com.shop.Shop.fibonacci"),
        ("node-calls", "node::Start;*;calls;fibonacci"),
    ] {
        eprintln!("{case}");
        let own =
            reports.stacks(case).only(|frames| frames.iter().any(|it| it.contains("fibonacci")));
        assert!(own.total() > 150, "{own}");
        own.assert_whole(95.0).assert_path(path, 90.0);
    }
}
