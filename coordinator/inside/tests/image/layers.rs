//! What stacks of layers come to.

use fastrand::Rng;
use ocx_inside::image::Failure;

use crate::listing::{assert_same, list};
use crate::workshop::{Layer, Workshop, layer};

fn assert_as_umoci(layers: &[Layer]) -> Vec<String> {
    let shop = Workshop::of(layers);
    let theirs = shop.umoci().unwrap();
    shop.unpack().unwrap();
    assert_same(&shop.path("root"), &theirs, "");
    theirs.into_keys().skip(1).collect()
}

#[test]
fn whiteouts_hide_only_lower_layers_wherever_they_stand() {
    let lower = ["a/old", "a/sub/old", "b/old", "c/deep/old", "d/old", "gone", "kept"];
    let lower = lower.iter().fold(layer(), |layer, name| layer.file(name, "lower"));
    let upper = layer().file("a/sub/new", "1").file("a/.wh..wh..opq", "").file("a/late", "2");
    let upper = upper.file("b/.wh..wh..opq", "").file("b/new", "3").file(".wh.c", "");
    let upper = upper.file("d/new", "4").file(".wh.d", "").file(".wh.gone", "");
    let upper = upper.file("mine", "5").file(".wh.mine", "").file("no/such/.wh.file", "");
    let names = assert_as_umoci(&[lower.file(".wh.kept", ""), upper]);
    assert_eq!(names.join(" "), "/a /a/late /a/sub /a/sub/new /b /b/new /d /d/new /kept /mine");
}

#[test]
fn any_kind_of_entry_replaces_any_other() {
    let kinds: [fn(Layer, &str) -> Layer; 4] = [
        |layer, name| layer.file(name, name),
        |layer, name| layer.directory(name, 0o555).file(&format!("{name}/in/side"), ""),
        |layer, name| layer.symlink(name, "place"),
        |layer, name| layer.hard_link(name, "place/original"),
    ];
    let mut lower = layer().file("place/original", "original");
    let mut upper = layer();
    for pair in 0..16 {
        lower = kinds[pair / 4](lower, &pair.to_string());
        upper = kinds[pair % 4](upper, &pair.to_string());
    }
    assert_as_umoci(&[lower, upper]);
}

#[test]
fn later_entries_and_layers_write_in_read_only_directories() {
    let lower = layer().directory("./", 0o555).directory("a", 0o555).directory("a/b", 0o500);
    let lower = lower.file("a/b/old", "").file("a/gone", "").entry(b'0', "a/ro", 0o444, "", b"1");
    let upper = layer().file("a/.wh.gone", "").file("a/b/.wh..wh..opq", "").file("a/ro", "2");
    assert_as_umoci(&[lower, upper.file("a/b/c/new", "").hard_link("a/link", "/a/ro")]);
}

#[test]
fn relative_links_that_stay_inside_are_followed() {
    let lower =
        layer().file("usr/lib/old", "").symlink("lib", "usr/lib").symlink("usr/up", "../lib");
    let lower =
        lower.symlink("dangling", "usr/later").symlink("absolute", "/usr").symlink("here", ".");
    let upper = layer().file("usr/up/new", "1").file("lib/.wh..wh..opq", "").file("dangling/x", "");
    let upper = upper.hard_link("two", "lib/new").hard_link("twin", "absolute");
    let names = assert_as_umoci(&[lower, upper.directory("here/here", 0o755).file("here/y", "")]);
    assert!(names.contains(&"/usr/lib/new".into()) && names.contains(&"/here/y".into()));
}

#[test]
fn long_names_times_and_modes_are_kept() {
    let long = ["long"; 60].join("/");
    let only = layer().file(&long, "1").symlink("soft", &long).hard_link("hard", &long);
    let only =
        only.pax(&[("SCHILY.xattr.user.a", "1\n2"), ("path", "two\nlines"), ("mtime", "12.5")]);
    let only =
        only.file("short", "2").pax(&[("linkpath", "far"), ("mtime", "-1.25")]).symlink("l", "x");
    let only = only.entry(b'0', "/open", 0o777, "", b"").directory("sticky", 0o1777);
    assert_as_umoci(&[only.directory("shared", 0o2775).directory("shared/plain", 0o755)]);
}

#[test]
fn special_files_and_setuid_bits_are_left_out_and_counted() {
    let lower =
        layer().file("was", "").entry(b'3', "null", 0o666, "", b"").entry(b'6', "pipe", 0, "", b"");
    let upper = layer().entry(b'4', "was", 0o600, "", b"").hard_link("twin", "null");
    let upper = upper.entry(b'0', "su", 0o6755, "", b"").directory("shut", 0);
    let shop = Workshop::of(&[lower, upper.entry(b'0', "shut/shadow", 0, "", b"")]);
    let about = shop.unpack().unwrap();
    assert_eq!((about.special_files, about.setuid_files), (4, 1));
    let tree = list(&shop.path("root"));
    assert!(["/was", "/null", "/pipe", "/twin"].iter().all(|name| !tree.contains_key(*name)));
    assert_eq!(
        ["/su", "/shut", "/shut/shadow"].map(|it| &tree[it].mode),
        ["100755", "40500", "100400"]
    );
}

/// Few names, so that entries often meet.
fn random_layer(random: &mut Rng, last_file: &mut Option<String>) -> Layer {
    (0..random.usize(1..9)).fold(layer(), |mut layer, _| {
        let pick = |random: &mut Rng| random.choice(["a", "b", "c"]).unwrap();
        let mut parent = String::new();
        for _ in 0..random.usize(..3) {
            parent = format!("{parent}{}/", pick(random));
            if random.u8(..8) > 0 {
                layer = layer.directory(&parent, random.choice([0o755, 0o555, 0o700]).unwrap());
            }
        }
        let name = format!("{parent}{}", pick(random));
        match (random.u8(..9), last_file.take()) {
            (0, _) => layer.directory(&name, 0o555),
            (1, _) => layer.symlink(&name, &format!("{}/more", pick(random))),
            (2 | 3, _) => layer.file(&format!("{parent}.wh.{}", pick(random)), ""),
            (4, _) => layer.file(&format!("{parent}.wh..wh..opq"), ""),
            (5 | 6, Some(file)) if file != name => layer.hard_link(&name, &file),
            _ => layer.file(last_file.insert(name), &random.u32(..).to_string()),
        }
    })
}

#[test]
fn random_stacks_come_out_as_umocis() {
    let mut compared = 0;
    for seed in 0..60 {
        let mut random = Rng::with_seed(seed);
        let mut last_file = None;
        let shop = Workshop::of(&[(); 3].map(|()| random_layer(&mut random, &mut last_file)));
        match (shop.unpack(), shop.umoci()) {
            (Ok(_), Ok(theirs)) => {
                assert_same(&shop.path("root"), &theirs, &format!("seed {seed}"));
                compared += 1;
            }
            (Err(Failure::BadImage(_)), Err(_)) => {}
            (ours, theirs) => panic!("seed {seed}: {ours:?}, but umoci: {:?}", theirs.map(drop)),
        }
    }
    assert!(compared >= 30, "only {compared} stacks were valid");
}
