//! The group's directory. Each member has two files there, and never writes to another's.
//!
//! `ID.member` is its record, which it replaces by a rename. `ID.lock` stays in place, and is locked
//! for as long as the member lives. Nobody ever waits for a lock, so a stopped member holds up no other.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use nix::fcntl::{FcntlArg, fcntl};

use super::record::MemberRecord;
use crate::sizing::text_file;

/// A member whose record is older has stopped or died.
const FRESH_FOR: Duration = Duration::from_secs(3);
/// The files of a dead member are removed at this age.
const KEPT_FOR: Duration = Duration::from_secs(3600);
const LONGEST_RECORD: u64 = 32 << 10;
/// The others may run as other users.
const READABLE: u32 = 0o644;

/// Names a member's files. It stays the same when the member restarts, and differs between members
/// in different containers, whose paths and pids may not.
pub fn member_id(data_directory: &Path) -> io::Result<String> {
    data_directory.metadata().map(|it| format!("{:x}-{:x}", it.dev(), it.ino()))
}

/// A member that is alive, or was a moment ago.
#[derive(Clone, Debug)]
pub struct Listing {
    pub id: String,
    /// Or why it cannot be used.
    pub record: Result<MemberRecord, String>,
    /// Whether the record is recent.
    pub is_fresh: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupDirectory(pub PathBuf);

impl GroupDirectory {
    /// Shows that the member lives, until every copy of the descriptor is closed. The lock is a shared
    /// one, so that several of a member's processes can each take it.
    pub fn lock(&self, id: &str) -> io::Result<File> {
        fs::create_dir_all(&self.0)?;
        let file = options().read(true).write(true).create(true).open(self.path(id, "lock"))?;
        file.set_permissions(Permissions::from_mode(READABLE))?;
        fcntl(&file, FcntlArg::F_OFD_SETLK(&whole_file(libc::F_RDLCK)))?;
        Ok(file)
    }

    /// False if someone has removed or replaced the lock's file.
    pub fn has_lock(&self, id: &str, lock: &File) -> bool {
        let identity = |it: fs::Metadata| (it.dev(), it.ino());
        let listed = self.path(id, "lock").symlink_metadata().map(identity);
        listed.is_ok_and(|listed| lock.metadata().is_ok_and(|held| identity(held) == listed))
    }

    pub fn publish(&self, id: &str, record: &MemberRecord) -> io::Result<()> {
        let draft = self.path(id, "draft");
        // One may be left from a crash. If it cannot be removed, creating it says so.
        let _ = fs::remove_file(&draft);
        let mut file = options().write(true).create_new(true).open(&draft)?;
        file.set_permissions(Permissions::from_mode(READABLE))?;
        file.write_all(record.to_string().as_bytes())?;
        fs::rename(draft, self.path(id, "member"))
    }

    /// Files that cannot be removed do no harm: they are those of a dead member.
    pub fn remove(&self, id: &str) {
        for kind in ["member", "draft", "lock"] {
            let _ = fs::remove_file(self.path(id, kind));
        }
    }

    /// In the order of the ids. It goes by the locks' names, because a listing can miss a name while a
    /// rename replaces its file.
    pub fn list(&self) -> io::Result<Vec<Listing>> {
        let mut listings = Vec::new();
        for entry in fs::read_dir(&self.0)? {
            let name = entry?.file_name();
            let id = name.to_str().and_then(|name| name.strip_suffix(".lock"));
            let is_id = |id: &&str| id.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
            listings.extend(id.filter(is_id).and_then(|id| self.read(id)));
        }
        listings.sort_by(|left, right| left.id.cmp(&right.id));
        Ok(listings)
    }

    /// Whether or not the member lives.
    pub fn last_record(&self, id: &str) -> Option<MemberRecord> {
        self.record_text(id).ok()?.0.parse().ok()
    }

    fn record_text(&self, id: &str) -> io::Result<(String, fs::Metadata)> {
        text_file::read(&self.path(id, "member"), LONGEST_RECORD, libc::O_NOFOLLOW)
    }

    /// `None` if the member is dead, or has yet to publish.
    fn read(&self, id: &str) -> Option<Listing> {
        let (record, age) = match self.record_text(id) {
            Ok((text, metadata)) => (text.parse(), metadata.modified().ok().map(age)),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return None,
            Err(cause) => (Err(cause.to_string()), None),
        };
        let is_fresh = age.is_some_and(|age| age < FRESH_FOR);
        if is_fresh || self.is_locked(id) {
            return Some(Listing { id: id.to_owned(), record, is_fresh });
        }
        if age.is_some_and(|age| age > KEPT_FOR) {
            self.remove(id);
        }
        None
    }

    fn is_locked(&self, id: &str) -> bool {
        let mut probe = whole_file(libc::F_WRLCK);
        let file = options().read(true).open(self.path(id, "lock"));
        file.is_ok_and(|file| fcntl(&file, FcntlArg::F_OFD_GETLK(&mut probe)).is_ok())
            && i32::from(probe.l_type) != libc::F_UNLCK
    }

    fn path(&self, id: &str, kind: &str) -> PathBuf {
        self.0.join(format!("{id}.{kind}"))
    }
}

/// Whoever can write to the directory must not be able to lead a member elsewhere, or to hold it up.
fn options() -> fs::OpenOptions {
    let mut options = File::options();
    options.custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    options
}

fn whole_file(kind: i32) -> libc::flock {
    libc::flock { l_type: kind as i16, l_whence: 0, l_start: 0, l_len: 0, l_pid: 0 }
}

/// A time in the future is as suspect as one in the past.
fn age(time: SystemTime) -> Duration {
    time.elapsed().unwrap_or_else(|ahead| ahead.duration())
}
