//! Where a command keeps a file of the archive, if that is on this machine and its words say so.
//!
//! A snapshot of a disk is the original in every byte. Only the archive can show that the original
//! has gone on since, and a command such as `cp` does not look before it writes.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use regex_automata::nfa::thompson::pikevm::PikeVM;

/// A word of the shell, with its quotes.
const WORD: &str = r#"(?:[^\s;&|<>()`'"\\]|\\.|'[^']*'|"(?:[^"\\]|\\.)*")+"#;
/// Prints each argument as the shell would expand it, and survives one that it cannot.
const EXPAND: &str = r#"set -f; for word; do (eval "printf '%s\\0' $word"); done"#;

pub struct LocalFiles {
    /// Each word that has the file's name in it.
    named: Vec<PathBuf>,
    /// The file's name in each word that is a directory, as in `cp %p /archive`.
    implied: Vec<PathBuf>,
    /// The command might wait for a lock that was taken for it.
    takes_locks: bool,
}

impl LocalFiles {
    /// `shell` expands variables and quotes. It runs no part of `command`.
    pub fn named_by(mut shell: Command, dir: &Path, command: &str, name: &str) -> io::Result<Self> {
        let pattern = PikeVM::new(WORD).expect("the pattern is valid");
        let mut cache = pattern.create_cache();
        let words = pattern.find_iter(&mut cache, command).map(|word| &command[word.range()]);
        let inert = words.filter(|word| !word.contains("$(") && !word.contains('`'));
        let output = shell.args(["-c", EXPAND, "sh"]).args(inert).output()?;
        let expanded = String::from_utf8_lossy(&output.stdout);
        // A word may be `of=PATH`, or a whole command for `sh -c`.
        let words = expanded.split('\0').flat_map(|word| {
            let is_command = word.matches(name).count() > 1;
            word.split(move |c| c == '=' || c == ' ' && is_command).chain([word])
        });
        let words: BTreeSet<_> = words.filter(|word| !word.is_empty()).collect();
        let (named, others): (Vec<_>, Vec<_>) = words.iter().partition(|word| word.contains(name));
        Ok(Self {
            named: named.into_iter().map(|word: &&str| dir.join(word)).collect(),
            implied: others.into_iter().map(|word: &&str| dir.join(word).join(name)).collect(),
            takes_locks: command.contains("flock"),
        })
    }

    /// When each file was changed that a word names, and that is not empty.
    pub fn change_times(&self) -> Vec<SystemTime> {
        let files = self.named.iter().filter_map(|path| fs::metadata(path).ok());
        let filled = files.filter(|file| file.is_file() && file.len() > 0);
        filled.filter_map(|file| file.modified().ok()).collect()
    }

    /// The first `length` bytes of each that exists, other than `source`. One that cannot be read
    /// counts as empty.
    pub fn contents(&self, source: &Path, length: u64) -> Vec<Vec<u8>> {
        let read = |path| {
            let mut bytes = Vec::new();
            let _ = File::open(path).and_then(|file| file.take(length).read_to_end(&mut bytes));
            bytes
        };
        let identity = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
        let source = identity(source);
        let is_other = |path: &&PathBuf| identity(path).is_some_and(|it| Some(it) != source);
        self.named.iter().chain(&self.implied).filter(is_other).map(read).collect()
    }

    /// Keeps other servers' archivers out of these directories until the result is dropped, where
    /// the file system can. A copy has the original's command, and so its temporary names too.
    pub fn lock_directories(&self, data_directory: &Path) -> Vec<File> {
        let parents = self.named.iter().filter_map(|path| path.parent()?.canonicalize().ok());
        // The postmaster holds the lock of the data directory.
        let own = data_directory.canonicalize().ok();
        let in_order: BTreeSet<_> =
            parents.filter(|dir| !self.takes_locks && Some(dir) != own.as_ref()).collect();
        let lock = |dir| File::open(dir).ok().filter(|dir| dir.lock().is_ok());
        in_order.into_iter().filter_map(lock).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_file_is_found_however_the_command_names_it_and_nothing_is_run() {
        let dir = tempfile::tempdir().unwrap();
        let dir = dir.path();
        for file in ["pg_wal/NAME", "wal/NAME", "my wal/NAME", "packed/NAME.gz"] {
            fs::create_dir(dir.join(file).parent().unwrap()).unwrap();
            fs::write(dir.join(file), file).unwrap();
        }
        for (command, expected) in [
            ("cp pg_wal/NAME wal/NAME", "wal/NAME"),
            ("cp pg_wal/NAME wal", "wal/NAME"),
            ("cp pg_wal/NAME wal/new&&mv wal/new wal/NAME;true", "wal/NAME"),
            ("cp 'pg_wal/NAME' \"my wal\"/NAME", "my wal/NAME"),
            (r"cp pg_wal/NAME my\ wal/", "my wal/NAME"),
            ("cp pg_wal/NAME \"$ARCHIVE/NAME\"", "wal/NAME"),
            ("dd if=pg_wal/NAME of=wal/NAME", "wal/NAME"),
            ("sh -c 'cp pg_wal/NAME wal/NAME'", "wal/NAME"),
            ("gzip <pg_wal/NAME >packed/NAME.gz", "packed/NAME.gz"),
            ("echo ${x:-$(touch ran)} \"$(touch ran)\" `touch ran` >ran; cp x wal", "wal/NAME"),
            ("scp pg_wal/NAME host:wal/NAME", ""),
        ] {
            let mut shell = Command::new("/bin/sh");
            shell.current_dir(dir).env("ARCHIVE", dir.join("wal"));
            let files = LocalFiles::named_by(shell, dir, command, "NAME").unwrap();
            let mut found = files.contents(&dir.join("pg_wal/NAME"), 100);
            found.dedup();
            assert_eq!(String::from_utf8(found.concat()).unwrap(), expected, "{command}");
        }
        assert!(!dir.join("ran").exists());
    }
}
