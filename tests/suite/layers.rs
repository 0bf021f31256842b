//! The source tree keeps to its architecture.

use std::path::{Path, PathBuf};

use itertools::Itertools;

/// A folder imports only from those before it.
const LAYERS: [&str; 10] = ["cluster", "schedule", "guard", "plan", "api", "ledger", "store", "server", "agent", "cli"];
/// These do no I/O and read no clock.
const CORE: usize = 4;
const OUTSIDE_WORLD: [&str; 9] =
    ["tokio", "async ", "fs::", "net::", "env::", "process::", "::now(", "println!", "SystemTime"];

/// Each file below `src/`, with its code less its comments.
fn sources(folder: &str) -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let files = walkdir::WalkDir::new(root.join(folder)).into_iter().map(|entry| entry.unwrap().into_path());
    let code = |path: &Path| {
        std::fs::read_to_string(path).unwrap().lines().filter(|it| !it.trim().starts_with("//")).join("\n")
    };
    files.filter(|path| path.is_file()).map(|path| (path.strip_prefix(&root).unwrap().into(), code(&path))).collect()
}

/// The first name of each path that starts at `root`, such as `a` and `d` in `crate::{a::{b, c}, d}`.
fn named_from<'c>(root: &str, code: &'c str) -> Vec<&'c str> {
    let name = |text: &'c str| text.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap();
    let mut names = Vec::new();
    for rest in code.split(root).skip(1) {
        names.push(name(rest));
        let mut depth = 0;
        for (at, mark) in rest.char_indices() {
            depth += i32::from(mark == '{') - i32::from(mark == '}');
            match (depth, mark) {
                (..=0, _) => break,
                (1, '{' | ',') => names.push(name(&rest[at + 1..])),
                _ => {}
            }
        }
    }
    names.retain(|name| !name.is_empty());
    names
}

#[test]
fn paths_are_found_in_nested_imports() {
    let code = "use crate::{a::{b, c}, d,\n};\nfn f() { crate::e::g(x, y) }";
    assert_eq!(named_from("crate::", code), ["a", "d", "e"]);
}

#[test]
fn each_folder_imports_only_from_those_above_it() {
    let folders =
        sources("").into_iter().filter_map(|(path, _)| Some(path.parent()?.iter().next()?.to_str()?.to_owned()));
    assert_eq!(folders.sorted().dedup().collect_vec(), LAYERS.into_iter().sorted().collect_vec());
    for (place, layer) in LAYERS.iter().enumerate() {
        for (path, code) in sources(layer) {
            let depth = path.iter().count() - usize::from(path.ends_with("mod.rs"));
            for name in [named_from("crate::", &code), named_from(&"super::".repeat(depth), &code)].concat() {
                let layer = if name == "client" { "api" } else { name };
                assert!(LAYERS[..=place].contains(&layer), "{} uses {name}, which is below it", path.display());
            }
        }
    }
}

#[test]
fn the_core_does_no_io_and_reads_no_clock() {
    for (path, code) in LAYERS[..CORE].iter().flat_map(|layer| sources(layer)) {
        assert_eq!(OUTSIDE_WORLD.iter().find(|word| code.contains(*word)), None, "in {}", path.display());
    }
}
