//! Makes layers and images, and unpacks them as an ordinary user.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use flate2::write::GzEncoder;
use nix::unistd::{Uid, setfsuid};
use ocx_inside::image::{self, Failure};
use ocx_protocol::unpacker::About;
use serde_json::{Value, json};
use tar::Header;
use tempfile::TempDir;

use crate::listing::{Listing, list};

pub const TAR: &str = "application/vnd.oci.image.layer.v1.tar";
pub const GZIP: &str = "application/vnd.oci.image.layer.v1.tar+gzip";
pub const ZSTD: &str = "application/vnd.oci.image.layer.v1.tar+zstd";
pub const MAX_BYTES: u64 = 8 << 20;

/// A tar archive without its end mark. It takes any name, which the tar crate's builder does not.
#[derive(Clone, Default)]
pub struct Layer(pub Vec<u8>);

pub fn layer() -> Layer {
    Layer::default()
}

impl Layer {
    pub fn entry(mut self, flag: u8, name: &str, mode: u32, link: &str, data: &[u8]) -> Self {
        let mut header = Header::new_gnu();
        for (flag, text) in [(b'L', name), (b'K', link)] {
            if text.len() > 100 {
                self = self.entry(flag, "long", 0, "", text.as_bytes());
            }
        }
        let fields = header.as_old_mut();
        fields.name.iter_mut().zip(name.bytes()).for_each(|(to, byte)| *to = byte);
        fields.linkname.iter_mut().zip(link.bytes()).for_each(|(to, byte)| *to = byte);
        fields.linkflag = [flag];
        header.set_mode(mode);
        header.set_size(data.len() as u64);
        header.set_mtime(1_000_000_000 + self.0.len() as u64);
        header.set_cksum();
        self.0.extend([header.as_bytes(), data].concat());
        self.0.resize(self.0.len().next_multiple_of(512), 0);
        self
    }

    pub fn file(self, name: &str, text: &str) -> Self {
        self.entry(b'0', name, 0o644, "", text.as_bytes())
    }

    pub fn directory(self, name: &str, mode: u32) -> Self {
        self.entry(b'5', name, mode, "", b"")
    }

    pub fn symlink(self, name: &str, target: &str) -> Self {
        self.entry(b'2', name, 0o777, target, b"")
    }

    pub fn hard_link(self, name: &str, target: &str) -> Self {
        self.entry(b'1', name, 0o644, target, b"")
    }

    pub fn pax(self, records: &[(&str, &str)]) -> Self {
        let record = |(key, value): &(&str, &str)| {
            let rest = format!(" {key}={value}\n");
            let length = (0..).find(|it: &usize| *it == it.to_string().len() + rest.len());
            format!("{}{rest}", length.unwrap())
        };
        self.entry(b'x', "pax", 0, "", records.iter().map(record).collect::<String>().as_bytes())
    }
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn sha256(bytes: &[u8]) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, bytes))
}

/// Does `work` with no more rights to files than an ordinary user, even if the tests run as root.
pub fn unprivileged<T>(work: impl FnOnce() -> T) -> T {
    // It holds for this thread and those it starts, and does nothing unless we are root.
    let before = setfsuid(Uid::from_raw(65534));
    let result = work();
    setfsuid(before);
    result
}

/// A directory with `layers`, `root`, and beside them `outside/canary`, which the unpacker could change.
pub struct Workshop {
    top: TempDir,
    outside: Listing,
    pub config: Value,
    pub manifest: Value,
}

impl Workshop {
    pub fn empty() -> Self {
        let top = TempDir::new().unwrap();
        fs::set_permissions(&top, Permissions::from_mode(0o777)).unwrap();
        unprivileged(|| {
            for name in ["layers", "root", "outside"] {
                fs::create_dir(top.path().join(name)).unwrap();
            }
            fs::write(top.path().join("outside/canary"), "alive").unwrap();
        });
        let architecture =
            std::env::consts::ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64");
        let rootfs = json!({"type": "layers", "diff_ids": []});
        let config = json!({"os": "linux", "architecture": architecture, "rootfs": rootfs});
        let manifest = json!({"schemaVersion": 2, "layers": []});
        Self { outside: list(&top.path().join("outside")), top, config, manifest }
    }

    pub fn of(layers: &[Layer]) -> Self {
        let mut shop = Self::empty();
        for Layer(tar) in layers {
            let tar = [tar, &[0; 1024][..]].concat();
            shop.add(GZIP, &gzip(&tar));
            let sums = shop.config["rootfs"]["diff_ids"].as_array_mut().unwrap();
            sums.push(format!("sha256:{}", sha256(&tar)).into());
        }
        shop
    }

    pub fn of_blob(media_type: &str, bytes: &[u8]) -> Self {
        let mut shop = Self::empty();
        shop.add(media_type, bytes);
        shop
    }

    fn add(&mut self, media_type: &str, bytes: &[u8]) {
        let descriptor = self.store(media_type, bytes);
        self.manifest["layers"].as_array_mut().unwrap().push(descriptor);
    }

    pub fn store(&self, media_type: &str, bytes: &[u8]) -> Value {
        let hex = sha256(bytes);
        self.write(&format!("layers/{hex}"), bytes);
        json!({"mediaType": media_type, "digest": format!("sha256:{hex}"), "size": bytes.len()})
    }

    pub fn write(&self, name: &str, bytes: &[u8]) {
        fs::write(self.path(name), bytes).unwrap();
        fs::set_permissions(self.path(name), Permissions::from_mode(0o644)).unwrap();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.top.path().join(name)
    }

    pub fn blob_path(&self, descriptor: &Value) -> PathBuf {
        self.path(&descriptor["digest"].as_str().unwrap().replace("sha256:", "layers/"))
    }

    /// Stores the configuration, unless the manifest has one.
    fn whole_manifest(&self) -> Vec<u8> {
        let mut manifest = self.manifest.clone();
        if manifest["config"].is_null() {
            let config = self.config.to_string();
            manifest["config"] =
                self.store("application/vnd.oci.image.config.v1+json", config.as_bytes());
        }
        manifest.to_string().into()
    }

    pub fn unpack(&self) -> Result<About, Failure> {
        self.write("layers/manifest.json", &self.whole_manifest());
        self.unpack_from(&self.path("layers"))
    }

    pub fn unpack_from(&self, layers: &Path) -> Result<About, Failure> {
        self.watching_the_canary(|| image::unpack(layers, &self.path("root"), MAX_BYTES))
    }

    pub fn seal(&self) -> About {
        self.watching_the_canary(|| image::seal(&self.path("root"))).unwrap()
    }

    fn watching_the_canary<T>(&self, work: impl FnOnce() -> T) -> T {
        let result = unprivileged(work);
        assert_eq!(list(&self.path("outside")), self.outside);
        result
    }

    /// Makes the image `oci:image`, in the layout that umoci and skopeo read.
    pub fn lay_out(&self) {
        let mut manifest =
            self.store("application/vnd.oci.image.manifest.v1+json", &self.whole_manifest());
        manifest["annotations"] = json!({"org.opencontainers.image.ref.name": "image"});
        fs::create_dir_all(self.path("oci/blobs/sha256")).unwrap();
        for blob in fs::read_dir(self.path("layers")).unwrap().map(Result::unwrap) {
            fs::copy(blob.path(), self.path("oci/blobs/sha256").join(blob.file_name())).unwrap();
        }
        self.write("oci/oci-layout", br#"{"imageLayoutVersion": "1.0.0"}"#);
        let index = json!({"schemaVersion": 2, "manifests": [manifest]});
        self.write("oci/index.json", index.to_string().as_bytes());
    }

    /// What umoci makes of the image, or its complaint.
    pub fn umoci(&self) -> Result<Listing, String> {
        self.lay_out();
        self.run("umoci raw unpack --rootless --image oci:image theirs")?;
        Ok(list(&self.path("theirs")))
    }

    /// Runs a program whose package has its name.
    pub fn run(&self, line: &str) -> Result<Vec<u8>, String> {
        let mut words = line.split_whitespace();
        let program = words.next().unwrap();
        let output = Command::new(program).args(words).current_dir(&self.top).output();
        let output =
            output.unwrap_or_else(|error| panic!("install the package {program}: {error}"));
        if output.status.success() {
            Ok(output.stdout)
        } else {
            Err(String::from_utf8_lossy(&output.stderr).into())
        }
    }
}

impl Drop for Workshop {
    /// The standard library copes with neither read-only directories nor great depth.
    fn drop(&mut self) {
        let _ = self.run("chmod -R u+rwx .");
        let _ = self.run("rm -rf root");
    }
}
