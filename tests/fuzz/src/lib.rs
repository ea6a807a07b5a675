//! What the fuzz targets share: their first inputs, which are made from `examples/`.

use std::{env, fs, path::Path};

use ocx_fossil::artifact::{self, Thread};

/// The node that the examples name.
pub const NODE: &str = "lab-1";
/// Some artifact's hash.
pub const HASH: &str = "3f9a1c07be5d42e8a6710c94d2fb385e60a7c41d9e82b5f3047c6ad1e9b8f250";

/// Adds `inputs` to the corpus in `$OCX_FUZZ_CORPUS`, before libFuzzer reads it.
pub fn seed(inputs: impl IntoIterator<Item = impl AsRef<[u8]>>) {
    let Some(corpus) = env::var_os("OCX_FUZZ_CORPUS") else { return };
    for input in inputs {
        fs::write(Path::new(&corpus).join(artifact::hash_of(input.as_ref())), input).unwrap();
    }
}

/// The text of each example post.
pub fn posts() -> Vec<String> {
    examples("", "md")
}

/// The text of each file in `examples/DIRECTORY` that has this extension.
pub fn examples(directory: &str, extension: &str) -> Vec<String> {
    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples");
    let paths = fs::read_dir(examples.join(directory)).unwrap().map(|file| file.unwrap().path());
    let wanted = paths.filter(|path| path.extension().is_some_and(|it| it == extension));
    wanted.map(|path| fs::read_to_string(path).unwrap()).collect()
}

/// Each example as a new thread, a reply and a ticket comment; and a cluster.
pub fn artifacts() -> Vec<Vec<u8>> {
    let threads = [Thread::Forum(HASH.into()), Thread::Ticket(HASH[..40].into())];
    let mut all = vec![sealed(format!("M {HASH}\nM {}\n", &HASH[..40]).as_bytes())];
    for text in posts() {
        all.push(artifact::new_thread("A title", "ann", 0, &text));
        all.extend(threads.iter().map(|thread| artifact::reply(thread, HASH, "ann", 0, &text)));
    }
    all
}

/// `cards` with the `Z` card that a fuzzer would never guess.
pub fn sealed(cards: &[u8]) -> Vec<u8> {
    use md5::{Digest, Md5};
    [cards, format!("Z {}\n", hex::encode(Md5::digest(cards))).as_bytes()].concat()
}
