//! Builds the programs of `workloads/{java,node,dotnet}` for one version of their runtime. Each function
//! returns the command to which the name of a case is added.

use crate::{Scratch, Stacks};

/// It compiles for the processor that the pipeline is built for.
pub const GCC: &str = if profiler_cpu::IS_ARM64 { "aarch64-linux-gnu-gcc" } else { "gcc" };

pub fn java(scratch: &Scratch, version: u32, flags: &str) -> String {
    let home = format!("$T/openjdk{version}");
    scratch.run(&format!(
        "{home}/bin/javac -d . $W/java/Shop.java
         headers=$(dirname $(find {home}/ -name jni.h -type f | head -1))
         {GCC} -O2 -g -shared -fPIC -I$headers -I$headers/linux $W/java/shop.c -o libshop.so"
    ));
    format!("{home}/bin/java -Djava.library.path=. -XX:+PerfDisableSharedMem {flags} com.shop.Shop")
}

pub fn node(scratch: &Scratch, version: u32, flags: &str) -> String {
    let home = format!("$T/nodejs{version}");
    scratch.run(&format!("{GCC} -O2 -g -shared -fPIC -I{home}/include/node $W/node/shop.c -o shop.node; cp $W/node/shop.cjs ."));
    format!("{home}/bin/node --expose-gc {flags} shop.cjs")
}

/// `flags` are the compiler's.
pub fn dotnet(scratch: &Scratch, version: u32, flags: &str) -> String {
    let home = format!("$T/dotnet-sdk{version}/lib/dotnet");
    scratch.run(&format!(
        "rm -f Shop.pdb; $W/dotnet/compile.sh {home} $W/dotnet/Shop.cs {flags}; {GCC} -O2 -g -shared -fPIC $W/dotnet/shop.c -o libshop.so"
    ));
    format!("env DOTNET_EnableDiagnostics=0 {home}/dotnet Shop.dll")
}

/// The case `churn` runs `plugin0`, `plugin3` and `plugin6` only from `call0`, and so on, and frees each before it makes the
/// next. With fewer names, one could be back in its place between two readings, which nothing shows.
#[track_caller]
pub fn assert_no_plugin_is_misnamed(stacks: &Stacks, least_named: u64) {
    let number = |name: &str, stem: &str| {
        name.to_lowercase().split_once(stem).and_then(|(_, rest)| rest.chars().next()?.to_digit(10))
    };
    let pairs = |frames: &[String]| -> Vec<bool> {
        let pair =
            |pair: &[String]| Some(number(&pair[0], "call")? == number(&pair[1], "plugin")? % 3);
        frames.windows(2).filter_map(pair).collect()
    };
    let wrong = stacks.only(|frames| pairs(frames).contains(&false));
    assert!(wrong.0.is_empty(), "{wrong}");
    let named = stacks.count(|frames| pairs(frames).contains(&true));
    assert!(named >= least_named, "{named} are named:\n{stacks}");
}
