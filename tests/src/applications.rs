//! Three real compilers with some seconds of work each. Each function makes the input, and returns the command.

use crate::Scratch;

/// Compiles the module `java.xml`.
pub fn javac(scratch: &Scratch, flags: &str) -> String {
    scratch.run("$T/openjdk21/bin/jar xf $T/openjdk21/lib/jvm/lib/src.zip java.xml; find java.xml/*/ -name '*.java' > files");
    format!(
        "$T/openjdk21/bin/javac {flags} --patch-module java.xml=java.xml -d $(mktemp -d -p .) @files"
    )
}

/// Checks itself. `flags` are Node's.
pub fn typescript(flags: &str) -> String {
    let folder = "$W/../../node_modules/typescript/lib";
    format!(
        "$T/nodejs24/bin/node {flags} {folder}/tsc.js --noEmit --allowJs --checkJs {folder}/_tsc.js"
    )
}

pub fn c_sharp(scratch: &Scratch) -> String {
    let record = |index: u32| {
        format!(
            "record R{index}(int A); class C{index} {{ int M(R{index}[] all) => all.GroupBy(it => it.A).Sum(it => it.Key); }}\n"
        )
    };
    let records = String::from_iter((0..3000).map(record));
    scratch.write("Big.cs", format!("using System.Linq;\n{records}"));
    "$W/dotnet/compile.sh $T/dotnet-sdk10/lib/dotnet Big.cs -target:library -out:$(mktemp -p .).dll"
        .into()
}
