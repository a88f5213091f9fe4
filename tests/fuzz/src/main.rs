//! libFuzzer around one target. libFuzzer owns the command line, so `run` sets variables.

#![no_main]

use std::path::Path;
use std::sync::LazyLock;
use std::{env, fs, process};

use bareib_fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("FUZZ_TARGET").unwrap_or_default();
    let names = TARGETS.iter().map(|target| target.name).collect::<Vec<_>>().join(" ");
    if name.is_empty() {
        println!("{names}");
        process::exit(0);
    }
    TARGETS.iter().find(|target| target.name == name).unwrap_or_else(|| {
        eprintln!("no fuzz target is called {name}; there are: {names}");
        process::exit(2)
    })
});

libfuzzer_sys::fuzz_target!(init: prepare(), |bytes: &[u8]| {
    (TARGET.run)(bytes);
});

fn prepare() {
    let target = *TARGET;
    if let Some(corpus) = env::var_os("FUZZ_CORPUS") {
        for (index, seed) in (target.seeds)().iter().enumerate() {
            let path = Path::new(&corpus).join(format!("seed-{index}"));
            fs::write(path, seed).expect("the corpus can be written");
        }
    }
}
