//! A copy of `ocx2` that runs in any image, with the host's loader and libraries beside it.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use ocx_core::config::Config;
use ocx_core::jail::image::setup::{APT_FILE, APT_SETTINGS};
use ocx_core::jail::image::{BIN, LIBRARIES, LOADER, SOCKETS};
use ocx_protocol::unpacker::TOOLS;

use crate::locks::{Lock, Mode};
use crate::tasks::blocking;
use crate::tree;

/// A linker puts the loader's name this near the start of a program.
const HEAD: usize = 4096;

/// What the copy of today's `ocx2` is called.
pub fn name(config: &Config) -> std::io::Result<String> {
    let file = config.release.join("ocx2").metadata()?;
    Ok(format!("{:x}-{:x}-{:x}", file.ino(), file.len(), file.mtime()))
}

/// Makes that copy if there is none, and returns its name.
pub async fn provide(config: &Config) -> Result<String> {
    let provided = async {
        let name = name(config)?;
        let copies = config.paths().image_tools();
        let ocx2 = config.release.join("ocx2");
        let copy = copies.join(&name);
        let _alone = Lock::take(config, TOOLS, Mode::Alone).await?;
        if !copy.exists() {
            let new = copies.join(".new");
            blocking(move || {
                tree::make_afresh(&new)?;
                fill(&ocx2, &new)?;
                Ok(fs::rename(new, copy)?)
            })
            .await?;
        }
        anyhow::Ok(name)
    };
    provided.await.context("the node cannot copy ocx2 for it; ask the operator to run doctor")
}

/// Fills `directory` with what jails see at [`TOOLS`].
pub fn fill(ocx2: &Path, directory: &Path) -> Result<()> {
    let at = |path: &str| directory.join(path.trim_start_matches(TOOLS).trim_start_matches('/'));
    let write = |path: PathBuf, bytes: &[u8]| {
        fs::write(&path, bytes)?;
        fs::set_permissions(path, PermissionsExt::from_mode(0o755))
    };
    [BIN, LIBRARIES, SOCKETS].iter().try_for_each(|it| tree::make_inside(directory, &at(it)))?;
    write(at(APT_FILE), APT_SETTINGS.as_bytes())?;

    // This is what `ldd` does. A program that is linked statically prints its version instead.
    let mut traced = Command::new(ocx2);
    let traced =
        traced.arg("--version").env_clear().env("LD_TRACE_LOADED_OBJECTS", "1").output()?;
    let mut program = fs::read(ocx2)?;
    for line in String::from_utf8(traced.stdout)?.lines() {
        match Vec::from_iter(line.split_whitespace())[..] {
            [loader, ..] if loader.starts_with('/') => {
                write(at(LOADER), &fs::read(loader)?)?;
                rename_loader(&mut program, loader).context("its loader cannot be replaced")?;
            }
            [name, "=>", library, ..] => write(at(LIBRARIES).join(name), &fs::read(library)?)?,
            _ => {}
        }
    }
    write(at(BIN).join("ocx2"), &program)?;
    Ok(tree::flush(directory, tree::usage(directory))?)
}

/// Writes [`LOADER`] over the name of the host's loader, which is longer.
fn rename_loader(program: &mut [u8], loader: &str) -> Option<()> {
    let old = format!("{loader}\0");
    let start = program.windows(old.len()).take(HEAD).position(|it| it == old.as_bytes())?;
    let place = &mut program[start..][..loader.len()];
    place.fill(0);
    place.get_mut(..LOADER.len())?.copy_from_slice(LOADER.as_bytes());
    Some(())
}
