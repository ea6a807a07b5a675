//! Lets `ocx2` run in an image that has another C library, or none.

fn main() {
    // `ocx_core::jail::image::LIBRARIES`, which no host has. Unlike a RUNPATH, an RPATH comes before the
    // image's LD_LIBRARY_PATH, and serves the libraries' own needs too.
    println!("cargo::rustc-link-arg-bin=ocx2=-Wl,--disable-new-dtags,-rpath,/.ocx/lib");
    println!("cargo::rerun-if-changed=build.rs");
}
