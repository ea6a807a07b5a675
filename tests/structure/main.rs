//! The direction of imports, among each crate's modules and among the crates.

mod imports;

use std::path::Path;
use std::process::Command;

use imports::Crate;

fn cargo(arguments: &[&str]) -> String {
    let output = Command::new(env!("CARGO"))
        .args(arguments)
        .arg("--frozen")
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn no_crate_has_a_circle_of_imports() {
    let metadata = cargo(&["metadata", "--no-deps", "--format-version=1"]);
    let metadata: serde_json::Value = serde_json::from_str(&metadata).unwrap();
    let mut found = String::new();
    for package in metadata["packages"].as_array().unwrap() {
        for target in package["targets"].as_array().unwrap() {
            if target["kind"][0] == "lib" || target["kind"][0] == "bin" {
                let root = target["src_path"].as_str().unwrap();
                for circle in Crate::read(Path::new(root)).circles() {
                    found += &format!("\n{}: {circle}", target["name"]);
                }
            }
        }
    }
    assert!(found.is_empty(), "{found}");
}

#[test]
fn a_circle_is_found_however_it_is_written_and_a_mere_re_export_is_none() {
    let circles = |[lib, a, b]: [&str; 3]| {
        let dir = tempfile::tempdir().unwrap();
        for (name, text) in [("lib.rs", &*format!("mod a; mod b; {lib}")), ("a.rs", a), ("b.rs", b)]
        {
            std::fs::write(dir.path().join(name), text).unwrap();
        }
        Crate::read(&dir.path().join("lib.rs")).circles()
    };
    let a = "use crate::{b::{self, B}}; pub struct A;";
    assert_eq!(circles(["", a, "fn f() { super::a::A; }"]), ["a -> b -> a"]);
    assert_eq!(circles(["pub use a::A;", a, "use crate::A as Other;"]), ["a -> b -> a"]);
    assert_eq!(circles(["struct T(a::A);", "use super::T;", ""]), ["crate -> a -> crate"]);
    assert!(circles(["pub use a::A; pub use b::B;", "use crate::B;", "pub struct B;"]).is_empty());
    assert!(circles(["struct T;", "impl super::T {}", "impl crate::T {}"]).is_empty());
    assert!(
        circles(["", a, "// crate::a\n#[cfg(test)] mod tests { use crate::a::A; }"]).is_empty()
    );
}

#[test]
fn each_crate_uses_only_those_below_it_and_core_does_no_io() {
    for (package, banned) in [
        ("ocx-fossil", &["ocx-inside", "ocx-client", "ocx-core"][..]),
        ("ocx-inside", &["ocx-fossil", "ocx-client", "ocx-core", "hyper"]),
        ("ocx-client", &["ocx-core"]),
        ("ocx-core", &["ocx-client", "tokio", "hyper", "rusqlite"]),
    ] {
        let tree = cargo(&["tree", "--edges=normal", "--prefix=none", "--package", package]);
        let names: Vec<_> = tree.lines().filter_map(|line| line.split(' ').next()).collect();
        assert!(names.contains(&"ocx-protocol"), "{tree}");
        for name in banned {
            assert!(!names.contains(name), "{package} depends on {name}");
        }
    }
}

/// The package `ocx-node` installs both programs, so its manifest cannot say this.
#[test]
fn only_ocx2_and_its_manual_use_the_client() {
    let node = Path::new(env!("CARGO_MANIFEST_DIR")).join("../coordinator/node");
    let mut grep = Command::new("grep");
    grep.args(["-rlw", "--include=*.rs", "ocx_client"]).current_dir(node);
    let found = String::from_utf8(grep.output().unwrap().stdout).unwrap();
    let mut files: Vec<_> = found.lines().collect();
    files.sort_unstable();
    assert_eq!(files, ["examples/manuals.rs", "src/bin/ocx2.rs"]);
}
