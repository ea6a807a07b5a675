//! Images' names, and the fields that hold them.

use ocx_protocol::image::Reference;
use serde_json::json;

use crate::{assert_refused, resolved};

#[test]
fn a_name_means_what_it_means_to_docker() {
    let digest = format!("sha256:{}", "0a".repeat(32));
    let pinned = format!("docker.io/library/debian@{digest}");
    for (written, whole) in [
        ("debian", "docker.io/library/debian:latest"),
        ("debian:12", "docker.io/library/debian:12"),
        ("docker://debian:12", "docker.io/library/debian:12"),
        ("index.docker.io/debian:12", "docker.io/library/debian:12"),
        ("team/my_tools:V1.0-rc", "docker.io/team/my_tools:V1.0-rc"),
        ("localhost/a", "localhost/a:latest"),
        ("localhost:5000/a/b", "localhost:5000/a/b:latest"),
        ("IMAGES.example.org/team/a:1", "images.example.org/team/a:1"),
        (&format!("debian@{digest}"), &pinned),
        (&format!("debian:12@{digest}"), &pinned),
    ] {
        assert_eq!(written.parse::<Reference>().unwrap().to_string(), whole);
    }
}

#[test]
fn a_wrong_name_is_told_its_fault() {
    for (written, words) in [
        ("", "not an image's name"),
        ("debian 12", "not an image's name"),
        ("-debian", "not an image's name"),
        ("a/../b", "not an image's name"),
        ("*.example.org/a", "not an image's name"),
        ("example.org:0/a", "not an image's name"),
        ("Debian:12", "lower case"),
        ("debian:", "no proper tag"),
        ("debian@sha256:abc", "no proper digest"),
        ("https://images.example.org/a", "like an address"),
        ("python:$VERSION", "matrix"),
    ] {
        let said = written.parse::<Reference>().unwrap_err().to_string();
        assert!(said.contains(words), "{written}: {said}");
    }
}

#[test]
fn a_run_names_an_image_before_it_changes_one() {
    let image = ("/sandbox/image", json!("images.example.org/team/$$project$$"));
    let run = resolved(&[image.clone(), ("/sandbox/packages", json!(["g++", "make=4.3"]))]);
    assert_eq!(run.unwrap().run.image(), Some("images.example.org/team/demo"));
    assert_refused(resolved(&[("/sandbox/image", json!("A"))]), "sandbox.image", "lower case");
    assert_refused(resolved(&[("/sandbox/setup", json!("true"))]), "sandbox.setup", "is none");
    for (package, words) in [("--force", "not a package"), ("make gcc", "by itself")] {
        let outcome = resolved(&[image.clone(), ("/sandbox/packages", json!([package]))]);
        assert_refused(outcome, "sandbox.packages[0]", words);
    }
}
