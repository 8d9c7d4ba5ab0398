//! The guest's root file system. Both kernels have NVMe and ext4 built in, so there is no initramfs.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use tempfile::NamedTempFile;

use crate::{elasticbuf_path, stdout_of};

/// In the guest, a link to PostgreSQL's `bin` directory.
pub const POSTGRESQL: &str = "/postgresql";

pub const POSTGRESQL_PROGRAMS: [&str; 6] =
    ["postgres", "initdb", "pgbench", "psql", "pg_amcheck", "pg_isready"];
const POSTGRESQL_MODULES: [&str; 6] =
    ["pg_elasticbuf", "plpgsql", "dict_snowball", "amcheck", "pg_buffercache", "pg_prewarm"];

/// What a guest has beside busybox, `init`, this executable and the server.
#[derive(Clone, Copy, Default)]
pub struct Contents<'a> {
    /// A directory of which the guest's `/data` is a copy. Making files is far quicker on the host.
    pub data: Option<&'a Path>,
    /// The `bin` directory of a PostgreSQL that has the extension.
    pub postgresql: Option<&'a Path>,
}

/// A sparse image. `add` can put more in it.
pub fn make_image(contents: Contents, add: impl FnOnce(&Root)) -> NamedTempFile {
    let directory = tempfile::tempdir().unwrap();
    let root = Root(directory.path());
    root.copy(concat!(env!("CARGO_MANIFEST_DIR"), "/guest/init"), "/init");
    root.copy("/bin/busybox", "/bin/busybox");
    root.copy("/bin/busybox", "/bin/sh");
    root.install(&env::current_exe().unwrap());
    root.install(&elasticbuf_path());
    for directory in ["cgroup", "dev", "proc", "sys", "tmp"] {
        fs::create_dir_all(root.0.join(directory)).unwrap();
    }
    if let Some(data) = contents.data {
        root.copy_directory(data, "/data".as_ref());
    }
    if let Some(bin) = contents.postgresql {
        root.install_postgresql(bin);
        root.install("/usr/bin/setpriv".as_ref());
        root.copy("/etc/passwd", "/etc/passwd");
        symlink(bin, root.place(POSTGRESQL.as_ref())).unwrap();
    }
    add(&root);

    let image = NamedTempFile::new().unwrap();
    let mut mkfs = Command::new("/sbin/mkfs.ext4");
    // Few inodes, or the guest would spend its first minutes clearing their tables.
    mkfs.args(["-q", "-N", "16384", "-d"]).arg(root.0).arg(image.path()).arg("8G");
    stdout_of(mkfs.output().unwrap());
    image
}

/// The directory from which the image is made.
pub struct Root<'a>(pub &'a Path);

impl Root<'_> {
    /// Where a path of the guest's is on the host. Makes the directories above it.
    pub fn place(&self, path: &Path) -> PathBuf {
        let place = self.0.join(path.strip_prefix("/").unwrap());
        fs::create_dir_all(place.parent().unwrap()).unwrap();
        place
    }

    pub fn copy(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) {
        let copied = fs::copy(&from, self.place(to.as_ref()));
        copied.unwrap_or_else(|cause| panic!("{}: {cause}", from.as_ref().display()));
    }

    pub fn copy_directory(&self, from: &Path, to: &Path) {
        stdout_of(Command::new("cp").arg("-aL").arg(from).arg(self.place(to)).output().unwrap());
    }

    /// A program or a library, and the libraries that it needs, where they are on the host.
    pub fn install(&self, program: &Path) {
        // It fails for a static program, and lists nothing.
        let listing = Command::new("ldd").arg(program).output().unwrap().stdout;
        let listing = String::from_utf8(listing).unwrap();
        let libraries = listing.split_whitespace().filter(|word| word.starts_with('/'));
        libraries.map(Path::new).chain([program]).for_each(|file| self.copy(file, file));
    }

    pub fn install_postgresql(&self, bin: &Path) {
        let directory = |option| {
            let output = Command::new(bin.join("pg_config")).arg(option).output().unwrap();
            PathBuf::from(stdout_of(output).trim())
        };
        let (modules, share) = (directory("--pkglibdir"), directory("--sharedir"));
        POSTGRESQL_PROGRAMS.iter().for_each(|name| self.install(&bin.join(name)));
        for name in POSTGRESQL_MODULES {
            self.install(&modules.join(name).with_extension("so"));
        }
        for files in ["extension", "timezonesets", "tsearch_data"].map(|name| share.join(name)) {
            self.copy_directory(&files, &files);
        }
        // What initdb reads.
        let files = fs::read_dir(share).unwrap().map(|entry| entry.unwrap().path());
        files.filter(|path| path.is_file()).for_each(|file| self.copy(&file, &file));
    }
}
