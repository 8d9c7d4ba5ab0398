//! One qemu process, and the conversation with its `init` over the serial port.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;
use std::{env, fs, thread};

use super::disk::{self, Contents};

/// Only a guest that hangs is silent for this long.
const DEADLINE: Duration = Duration::from_secs(15 * 60);

/// One of Debian's cloud kernels. It has cgroup v2 under `/sys/fs/cgroup`, unless the name says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Linux {
    V6_1,
    V6_12,
    /// The memory and hugetlb controllers are mounted together on `/cgroup`.
    V6_1WithCgroupV1,
}

impl Linux {
    pub fn version(self) -> &'static str {
        if self == Self::V6_12 { "6.12" } else { "6.1" }
    }

    fn image(self) -> PathBuf {
        let kernels = env::var_os("ELASTICBUF_KERNELS");
        let kernels = kernels.map_or("/opt/elasticbuf-kernels".into(), PathBuf::from);
        let image = kernels.join(self.version());
        assert!(fs::exists(&image).unwrap(), "{image:?} is missing: run .ci/install-guests");
        image
    }

    fn command_line(self) -> String {
        let cgroups = if self == Self::V6_1WithCgroupV1 { "v1" } else { "v2" };
        format!(
            "root=/dev/nvme0n1 rootwait rw devtmpfs.mount=1 init=/init console=ttyS0 quiet panic=-1 \
             mitigations=off cgroups={cgroups}"
        )
    }
}

/// A machine of two processors. It is killed when dropped, or when this process ends.
pub struct Guest {
    linux: Linux,
    qemu: Child,
    console: Receiver<String>,
}

impl Guest {
    /// With 3GB.
    pub fn boot(linux: Linux, contents: Contents) -> Self {
        Self::boot_from(linux, disk::make_image(contents, |_| ()).path(), "3G")
    }

    pub(super) fn boot_from(linux: Linux, disk: &Path, memory: &str) -> Self {
        let mut command = qemu(linux, disk, memory);
        let (spawned, started) = mpsc::channel();
        let (lines, console) = mpsc::channel();
        // The death signal follows the thread that forks, so that must be one that outlives the test.
        thread::spawn(move || {
            let mut qemu = command.spawn().expect("qemu is missing: run .ci/install-guests");
            let output = BufReader::new(qemu.stdout.take().unwrap());
            spawned.send(qemu).unwrap();
            let text = |line: Vec<u8>| String::from_utf8_lossy(&line).trim_end().to_owned();
            output.split(b'\n').map_while(Result::ok).try_for_each(|line| lines.send(text(line)))
        });
        let mut guest = Self { linux, qemu: started.recv().unwrap(), console };
        guest.await_success();
        guest
    }

    pub fn linux(&self) -> Linux {
        self.linux
    }

    /// Runs this executable in the guest, where it must succeed. Prints and returns its output.
    pub fn run_self(&mut self, arguments: &[&str]) -> String {
        let program = env::current_exe().unwrap();
        let words = [program.to_str().unwrap()].into_iter().chain(arguments.iter().copied());
        let quoted: Vec<_> =
            words.map(|word| format!("'{}'", word.replace('\'', r"'\''"))).collect();
        writeln!(self.qemu.stdin.as_ref().unwrap(), "{}", quoted.join(" ")).unwrap();
        self.await_success()
    }

    fn await_success(&mut self) -> String {
        let linux = self.linux;
        let mut output = String::new();
        loop {
            let line = self.console.recv_timeout(DEADLINE);
            let line = line.unwrap_or_else(|cause| panic!("{linux:?} has hung or died: {cause}"));
            if let Some(status) = line.strip_prefix("guest: status ") {
                assert_eq!(status, "0", "the command failed on {linux:?}");
                return output;
            }
            if !line.is_empty() {
                println!("{linux:?}| {line}");
                output += &(line + "\n");
            }
        }
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        let _ = self.qemu.kill();
        let _ = self.qemu.wait();
    }
}

fn qemu(linux: Linux, disk: &Path, memory: &str) -> Command {
    let mut command = Command::new("setpriv");
    command.args(["--pdeathsig", "KILL", "qemu-system-x86_64"]);
    command.args(["-accel", "tcg", "-cpu", "Westmere", "-smp", "2", "-m", memory, "-nic", "none"]);
    command.args(["-nodefaults", "-no-reboot", "-display", "none", "-serial", "stdio"]);
    command.arg("-kernel").arg(linux.image()).arg("-append").arg(linux.command_line());
    command
        .arg("-drive")
        .arg(format!("id=disk,if=none,format=raw,cache=unsafe,file={}", disk.display()));
    command.args(["-device", "nvme,drive=disk,serial=disk"]);
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
    command
}
