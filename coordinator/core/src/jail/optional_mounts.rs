//! The host's files that ordinary tools read. A jail gets those that the jailer's policy allows.

use std::path::Path;

use ocx_protocol::wire::Jail;

/// The host's time zone. A run that sets no `TZ` counts on UTC, so only one that does gets these.
pub const TIME_ZONE: [&str; 2] = ["/etc/localtime", "/etc/timezone"];

/// The default of `read_only_if_allowed`. Nothing here is a usual place for a password or token,
/// which is why Maven's and OpenSSL's directories are not listed whole, and Perl's not at all.
pub const USUAL: &[&str] = &[
    "/sbin",
    "/etc/X11/rgb.txt",
    "/etc/debian_version",
    "/etc/dpkg/origins",
    "/etc/fonts",
    "/etc/groff",
    "/etc/java-8-openjdk",
    "/etc/java-11-openjdk",
    "/etc/java-17-openjdk",
    "/etc/java-21-openjdk",
    "/etc/java-25-openjdk",
    "/etc/ld.so.conf",
    "/etc/ld.so.conf.d",
    "/etc/locale.alias",
    "/etc/localtime",
    "/etc/lsb-release",
    "/etc/manpath.config",
    "/etc/maven/logging",
    "/etc/maven/m2.conf",
    "/etc/mime.types",
    "/etc/os-release",
    "/etc/protocols",
    "/etc/python3.11",
    "/etc/python3.12",
    "/etc/python3.13",
    "/etc/rpc",
    "/etc/services",
    "/etc/sgml",
    "/etc/shells",
    "/etc/ssl/certs",
    "/etc/ssl/openssl.cnf",
    "/etc/timezone",
    "/etc/xml",
];

/// Those of `paths` that can be added to `jail` without changing anything that it asks for. They
/// serve the host's programs, so a jail without `/usr` gets none.
pub fn fitting<'a>(paths: impl Iterator<Item = &'a str>, jail: &Jail) -> Vec<String> {
    if !jail.read_only.iter().any(|path| path == "/usr") {
        return Vec::new();
    }
    let made = jail.trees.iter().map(|it| &it.at).chain(jail.files.iter().map(|it| &it.at));
    let taken = made.chain(&jail.proc).chain(&jail.dev).chain(&jail.tmp).chain(&jail.read_only);
    let is_free = |path: &&str| {
        !taken.clone().any(|at| Path::new(at).starts_with(path) || Path::new(path).starts_with(at))
    };
    let sets_zone = jail.env.iter().any(|variable| variable.starts_with("TZ="));
    let paths = paths.filter(is_free).filter(|path| sets_zone || !TIME_ZONE.contains(path));
    paths.map(str::to_owned).collect()
}
