//! The guest's root file system. Both kernels have NVMe and ext4 built in, so there is no initramfs.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use tempfile::NamedTempFile;

use crate::common::stdout_of;

/// A sparse image with busybox, `init`, this executable, the server and their libraries, and
/// with a copy of the directory `data` as `/data`.
pub fn make_image(data: Option<&Path>) -> NamedTempFile {
    let root = tempfile::tempdir().unwrap();
    let install = |from: &Path, to: &Path| {
        let to = root.path().join(to.strip_prefix("/").unwrap());
        fs::create_dir_all(to.parent().unwrap()).unwrap();
        fs::copy(from, &to).unwrap_or_else(|cause| panic!("{}: {cause}", from.display()));
    };
    let init = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/guest/harness/init");
    install(&init, "/init".as_ref());
    for name in ["/bin/busybox", "/bin/sh"] {
        install("/bin/busybox".as_ref(), name.as_ref());
    }
    for program in [env::current_exe().unwrap(), env!("CARGO_BIN_EXE_elasticbuf").into()] {
        libraries(&program).iter().chain([&program]).for_each(|file| install(file, file));
    }
    for directory in ["cgroup", "dev", "proc", "sys", "tmp"] {
        fs::create_dir_all(root.path().join(directory)).unwrap();
    }
    if let Some(data) = data {
        stdout_of(
            Command::new("cp").arg("-a").arg(data).arg(root.path().join("data")).output().unwrap(),
        );
    }

    let image = NamedTempFile::new().unwrap();
    let mut mkfs = Command::new("/sbin/mkfs.ext4");
    // Few inodes, or the guest would spend its first minutes clearing their tables.
    mkfs.args(["-q", "-N", "4096", "-d"]).arg(root.path()).arg(image.path()).arg("8G");
    stdout_of(mkfs.output().unwrap());
    image
}

fn libraries(program: &Path) -> Vec<PathBuf> {
    let listing = stdout_of(Command::new("ldd").arg(program).output().unwrap());
    listing.split_whitespace().filter(|word| word.starts_with('/')).map(PathBuf::from).collect()
}
