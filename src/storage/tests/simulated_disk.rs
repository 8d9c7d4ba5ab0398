//! A disk in memory that loses, reorders and tears whatever has not been synced.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use super::{Directories, FileSystem, Rng};
use crate::storage::disk::{DiskFile, FileIdentity, Open};
use crate::storage::{FileId, recovery};

pub const ROOT: &str = "/data";
const SECTOR: u64 = 512;

/// Sparse, and cheap to copy.
#[derive(Clone, Default)]
struct Contents {
    size: u64,
    sectors: BTreeMap<u64, Arc<[u8; SECTOR as usize]>>,
}

#[derive(Clone)]
enum FileChange {
    /// A whole sector, and the size that the file has at least once it is written.
    Write(u64, Arc<[u8; SECTOR as usize]>, u64),
    Resize(u64),
}

impl Contents {
    fn apply(&mut self, change: &FileChange) {
        match *change {
            FileChange::Write(sector, ref bytes, size) => {
                self.sectors.insert(sector, Arc::clone(bytes));
                self.size = self.size.max(size);
            }
            FileChange::Resize(size) => {
                self.sectors.split_off(&size.div_ceil(SECTOR));
                self.size = size;
            }
        }
    }
}

#[derive(Clone, Default)]
struct Inode {
    current: Contents,
    durable: Contents,
    unsynced: Vec<FileChange>,
}

/// A creation, removal, rename or exchange, which happens entirely or not at all.
#[derive(Clone)]
struct Relink {
    inode: usize,
    from: Option<PathBuf>,
    to: Option<PathBuf>,
    /// In an exchange, the file that gets the name `from`.
    displaced: Option<usize>,
}

type DirEntries = BTreeMap<PathBuf, usize>;

impl Relink {
    fn apply(&self, names: &mut DirEntries) {
        names.retain(|name, &mut inode| (Some(name), inode) != (self.from.as_ref(), self.inode));
        names.extend(self.to.clone().map(|to| (to, self.inode)));
        names.extend(self.from.clone().zip(self.displaced));
    }
}

#[derive(Clone, Default)]
struct DiskImage {
    inodes: Vec<Inode>,
    names: DirEntries,
    durable_names: DirEntries,
    unsynced: Vec<Relink>,
}

impl DiskImage {
    fn relink(&mut self, inode: usize, from: Option<&Path>, to: Option<&Path>) {
        let (from, to) = (from.map(Into::into), to.map(Into::into));
        self.record(Relink { inode, from, to, displaced: None });
    }

    fn record(&mut self, relink: Relink) {
        relink.apply(&mut self.names);
        self.unsynced.push(relink);
    }

    fn change(&mut self, inode: usize, change: FileChange) {
        self.inodes[inode].current.apply(&change);
        self.inodes[inode].unsynced.push(change);
    }

    fn find(&self, path: &Path) -> io::Result<usize> {
        self.names.get(path).copied().ok_or(io::ErrorKind::NotFound.into())
    }

    fn lose_power(&mut self, random: &mut Rng) {
        let survival_percent = [0, 50, 95][random.usize(..3)];
        for inode in &mut self.inodes {
            for change in inode.unsynced.drain(..) {
                if random.u64(..100) < survival_percent {
                    inode.durable.apply(&change);
                }
            }
            inode.current = inode.durable.clone();
        }
        for relink in self.unsynced.drain(..).filter(|_| random.bool()) {
            relink.apply(&mut self.durable_names);
        }
        self.names = self.durable_names.clone();
    }
}

#[derive(Default)]
struct DiskState {
    image: DiskImage,
    /// Operations to go until the crash.
    countdown: Option<u64>,
    /// The disk as it was at the crash. Later operations succeed, but do not reach this.
    at_crash: Option<DiskImage>,
    full: bool,
    bytes_read: u64,
    syncs_fail: bool,
    /// Where writes fail.
    broken_dir: Option<PathBuf>,
}

#[derive(Clone, Default)]
pub struct SimulatedDisk(Arc<Mutex<DiskState>>);

impl SimulatedDisk {
    pub fn initialised() -> Self {
        let disk = Self::default();
        recovery::initialise(&Directories::new(Arc::new(disk.clone()), Path::new(ROOT))).unwrap();
        disk
    }

    fn state(&self) -> MutexGuard<'_, DiskState> {
        self.0.lock().unwrap()
    }

    /// Starts an operation that changes something.
    fn step(&self) -> MutexGuard<'_, DiskState> {
        let mut state = self.state();
        if state.countdown == Some(0) {
            state.at_crash = Some(state.image.clone());
        }
        state.countdown = state.countdown.and_then(|count| count.checked_sub(1));
        state
    }

    pub fn crash_after(&self, operations: u64) {
        self.state().countdown = Some(operations);
    }

    pub fn has_crashed(&self) -> bool {
        self.state().at_crash.is_some()
    }

    /// What is left when every process is killed, now or at the planned crash: nothing is lost yet.
    pub fn after_kill(&self) -> Self {
        let state = self.state();
        let image = state.at_crash.as_ref().unwrap_or(&state.image).clone();
        Self(Arc::new(Mutex::new(DiskState { image, ..DiskState::default() })))
    }

    pub fn after_power_loss(&self, random: &mut Rng) -> Self {
        let disk = self.after_kill();
        disk.state().image.lose_power(random);
        disk
    }

    /// While it is, no space can be reserved, and no scratch file written.
    pub fn set_full(&self, full: bool) {
        self.state().full = full;
    }

    pub fn bytes_read(&self) -> u64 {
        self.state().bytes_read
    }

    pub fn size_of(&self, file: FileId) -> u64 {
        self.open(Path::new(&format!("{ROOT}/base/{file}")), Open::Existing)
            .unwrap()
            .size()
            .unwrap()
    }

    pub fn fail_syncs(&self) {
        self.state().syncs_fail = true;
    }

    pub fn fail_writes_in(&self, dir: Option<&str>) {
        self.state().broken_dir = dir.map(|dir| Path::new(ROOT).join(dir));
    }

    pub fn file_count(&self, dir: &str) -> usize {
        self.list(&Path::new(ROOT).join(dir)).unwrap().len()
    }
}

impl FileSystem for SimulatedDisk {
    fn open(&self, path: &Path, how: Open) -> io::Result<Box<dyn DiskFile>> {
        let image = &mut if how == Open::Empty { self.step() } else { self.state() }.image;
        if how == Open::Empty {
            match image.find(path) {
                Ok(inode) => image.change(inode, FileChange::Resize(0)),
                Err(_) => {
                    image.inodes.push(Inode::default());
                    image.relink(image.inodes.len() - 1, None, Some(path));
                }
            }
        }
        Ok(Box::new(SimulatedFile {
            disk: self.clone(),
            inode: image.find(path)?,
            path: path.into(),
        }))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let image = &mut self.step().image;
        image.find(path).map(|inode| image.relink(inode, Some(path), None))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let image = &mut self.step().image;
        image.find(from).map(|inode| image.relink(inode, Some(from), Some(to)))
    }

    fn exchange(&self, from: &Path, to: &Path) -> io::Result<()> {
        let image = &mut self.step().image;
        let (inode, displaced) = (image.find(from)?, Some(image.find(to)?));
        image.record(Relink { inode, from: Some(from.into()), to: Some(to.into()), displaced });
        Ok(())
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let names = &self.state().image.names;
        let within = names.keys().filter(|name| name.parent() == Some(dir));
        Ok(within.map(|name| name.file_name().unwrap().to_str().unwrap().to_owned()).collect())
    }

    fn create_dir(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        let image = &mut self.step().image;
        let within = |r: &mut Relink| r.from.iter().chain(&r.to).any(|p| p.parent() == Some(dir));
        for relink in image.unsynced.extract_if(.., within) {
            relink.apply(&mut image.durable_names);
        }
        Ok(())
    }
}

struct SimulatedFile {
    disk: SimulatedDisk,
    path: PathBuf,
    inode: usize,
}

/// The sectors under a range: each one's number, the part of it, and that part's place in the range.
fn sectors(offset: u64, length: usize) -> impl Iterator<Item = (u64, usize, usize, usize)> {
    let end = offset + length as u64;
    (offset / SECTOR..end.div_ceil(SECTOR)).map(move |sector| {
        let (from, to) = (offset.max(sector * SECTOR), end.min((sector + 1) * SECTOR));
        (sector, (from % SECTOR) as usize, (to - from) as usize, (from - offset) as usize)
    })
}

impl DiskFile for SimulatedFile {
    fn read(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        self.disk.state().bytes_read += buffer.len() as u64;
        let contents = &self.disk.state().image.inodes[self.inode].current;
        let length = buffer.len().min(contents.size.saturating_sub(offset) as usize);
        for (sector, within, count, at) in sectors(offset, length) {
            let bytes = contents.sectors.get(&sector).map_or(&[0; SECTOR as usize], |b| b);
            buffer[at..at + count].copy_from_slice(&bytes[within..within + count]);
        }
        Ok(length)
    }

    fn write(&self, parts: &[&[u8]], offset: u64) -> io::Result<()> {
        if self.disk.state().broken_dir.as_deref() == self.path.parent() {
            return Err(io::Error::from_raw_os_error(libc::EIO));
        }
        if self.disk.state().full && self.path.starts_with(Path::new(ROOT).join("scratch")) {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let (image, data) = (&mut self.disk.step().image, parts.concat());
        for (sector, within, count, at) in sectors(offset, data.len()) {
            let old = image.inodes[self.inode].current.sectors.get(&sector);
            let mut bytes = old.map_or([0; SECTOR as usize], |old| **old);
            bytes[within..within + count].copy_from_slice(&data[at..at + count]);
            let size = offset + (at + count) as u64;
            image.change(self.inode, FileChange::Write(sector, Arc::new(bytes), size));
        }
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        if self.disk.state().syncs_fail {
            return Err(io::Error::from_raw_os_error(libc::EIO));
        }
        let Inode { durable, unsynced, .. } = &mut self.disk.step().image.inodes[self.inode];
        unsynced.drain(..).for_each(|change| durable.apply(&change));
        Ok(())
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.disk.state().image.inodes[self.inode].current.size)
    }

    fn allocated_size(&self) -> io::Result<u64> {
        Ok(0)
    }

    /// A copy of the disk is like a snapshot: nothing tells it from the original.
    fn identity(&self) -> io::Result<FileIdentity> {
        Ok(FileIdentity { inode: 1, birth_ns: 0 })
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        self.disk.step().image.change(self.inode, FileChange::Resize(size));
        Ok(())
    }

    fn reserve(&self, _: u64, _: u64) -> io::Result<()> {
        if self.disk.state().full { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    fn start_writeback(&self, _: u64, _: u64) {}
}
