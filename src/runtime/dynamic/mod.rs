//! Segments made at run time, attached by id, and removed with their last reference.
//!
//! The control segment lists them. It is a mapped file, so that it outlives a killed server, and
//! it takes no lock, so that the postmaster can read it whatever a child left undone.
//! `design/parallel.md` has the reasons.
#![allow(unsafe_code)]

mod object;
#[cfg(test)]
mod tests;

use std::fs::{self, File};
use std::num::NonZeroU64;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::{fmt, io, process, slice};

pub use object::DynamicKind;
use object::{DsmMapping, Object};

use crate::sys::mapping;

const CONTROL_FILE: &str = "control";
const MAX_SEGMENTS: usize = 128;
/// The low bits of an entry's state count references. The rest are its id.
const COUNT_BITS: u32 = 16;
const COUNT_MASK: u64 = (1 << COUNT_BITS) - 1;

/// What the processes attached to a segment may change. They start at zero.
pub type Words = [AtomicU64; 32];

/// Names a segment to other processes. Ids are random, so a stale one names nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DsmId(NonZeroU64);

impl DsmId {
    pub fn new(number: u64) -> Option<Self> {
        NonZeroU64::new(number).map(Self)
    }

    pub fn get(self) -> u64 {
        self.0.get()
    }

    fn random() -> io::Result<Self> {
        let bits = getrandom::u64().map_err(|cause| io::Error::other(cause.to_string()))?;
        Ok(Self(NonZeroU64::MIN | bits >> COUNT_BITS))
    }
}

impl fmt::Display for DsmId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:012x}", self.0)
    }
}

/// A disk format: one start reads what the last one left.
#[repr(C)]
struct DsmControl {
    /// The device and inode of the directory. In a copy of it, the entries are another server's.
    owner: [AtomicU64; 2],
    kind: AtomicU64,
    entries: [DsmEntry; MAX_SEGMENTS],
}

#[repr(C)]
struct DsmEntry {
    /// Zero if free. An id without references is being removed.
    state: AtomicU64,
    creator: AtomicU64,
    bytes: AtomicU64,
}

/// One server's dynamic segments. Made before `fork`; children must leave without dropping it,
/// for that removes every segment.
pub struct DynamicSegments {
    dir: PathBuf,
    kind: DynamicKind,
    control: DsmMapping,
}

impl DynamicSegments {
    /// Takes over `dir`, which no running server may be using, and removes what the last one left.
    pub fn open(dir: &Path, kind: DynamicKind) -> io::Result<Rc<Self>> {
        fs::create_dir_all(dir)?;
        let mut options = File::options();
        options.read(true).write(true).create(true).truncate(false);
        let file = options.open(dir.join(CONTROL_FILE))?;
        mapping::allocate(&file, 0..size_of::<DsmControl>() as u64)?;
        let identity = fs::metadata(dir).map(|dir| [dir.dev(), dir.ino()])?;
        let control = DsmMapping::of_file(&file, size_of::<DsmControl>())?;
        let segments = Self { dir: dir.to_owned(), kind, control };

        let control = segments.control();
        let is_ours = control.owner.each_ref().map(|word| word.load(SeqCst)) == identity;
        segments
            .remove_all(DynamicKind::from_number(control.kind.load(SeqCst)).filter(|_| is_ours));
        control.owner.iter().zip(identity).for_each(|(word, value)| word.store(value, SeqCst));
        control.kind.store(kind as u64, SeqCst);
        // A file can outlast its entry, in a copy of the directory or after a power loss.
        for entry in fs::read_dir(dir)? {
            let entry = entry?;
            if entry.file_name().as_encoded_bytes().starts_with(b"mmap.") {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(Rc::new(segments))
    }

    /// A new segment that holds a copy of `payload`.
    pub fn create(self: &Rc<Self>, payload: &[u8]) -> io::Result<DynamicSegment> {
        let (id, bytes) = (DsmId::random()?, size_of::<Words>() + payload.len());
        let state = id.get() << COUNT_BITS | 1;
        let claim =
            |entry: &DsmEntry| entry.state.compare_exchange(0, state, SeqCst, SeqCst).is_ok();
        let Some(index) = self.control().entries.iter().position(claim) else {
            return Err(io::Error::other(format!("all {MAX_SEGMENTS} segments are in use")));
        };
        let entry = &self.control().entries[index];
        // The entry comes before the object, so that no crash leaves an object unlisted.
        entry.creator.store(process::id().into(), SeqCst);
        entry.bytes.store(bytes as u64, SeqCst);
        let created = self.object(self.kind, entry, id).create();
        let memory = created.inspect_err(|_| entry.state.store(0, SeqCst))?;
        // SAFETY: the memory is `bytes` long, and no other process has the id yet.
        unsafe {
            let start = memory.base().add(size_of::<Words>());
            start.as_ptr().copy_from_nonoverlapping(payload.as_ptr(), payload.len());
        }
        let reference = DsmReference { segments: Rc::clone(self), index, id };
        Ok(DynamicSegment { memory, bytes, reference })
    }

    /// `None` if the segment's last reference has gone.
    pub fn attach(self: &Rc<Self>, id: DsmId) -> io::Result<Option<DynamicSegment>> {
        let add = |state: u64| {
            (state >> COUNT_BITS == id.get() && state & COUNT_MASK > 0).then(|| state + 1)
        };
        let refer = |entry: &DsmEntry| entry.state.try_update(SeqCst, SeqCst, add).is_ok();
        let entries = &self.control().entries;
        let Some(index) = entries.iter().position(refer) else { return Ok(None) };
        let reference = DsmReference { segments: Rc::clone(self), index, id };
        let object = self.object(self.kind, &entries[index], id);
        Ok(Some(DynamicSegment { memory: object.open()?, bytes: object.bytes, reference }))
    }

    fn control(&self) -> &DsmControl {
        // SAFETY: the mapping is long enough and aligned to a page, and any bytes are valid atomics.
        unsafe { self.control.base().cast().as_ref() }
    }

    fn object(&self, kind: DynamicKind, entry: &DsmEntry, id: DsmId) -> Object<'_> {
        let (creator, bytes) = (entry.creator.load(SeqCst), entry.bytes.load(SeqCst));
        Object { kind, dir: &self.dir, id, creator: creator as u32, bytes: bytes as usize }
    }

    /// Frees every entry, and removes its object if it is ours and so has a known `kind`.
    fn remove_all(&self, kind: Option<DynamicKind>) {
        for entry in &self.control().entries {
            let id = DsmId::new(entry.state.load(SeqCst) >> COUNT_BITS);
            if let Some((kind, id)) = kind.zip(id) {
                tracing::info!("removing leftover dynamic shared memory segment {id}");
                self.object(kind, entry, id).remove();
            }
            entry.state.store(0, SeqCst);
        }
    }
}

impl Drop for DynamicSegments {
    fn drop(&mut self) {
        self.remove_all(Some(self.kind));
    }
}

struct DsmReference {
    segments: Rc<DynamicSegments>,
    index: usize,
    id: DsmId,
}

impl Drop for DsmReference {
    fn drop(&mut self) {
        let entry = &self.segments.control().entries[self.index];
        if entry.state.fetch_sub(1, SeqCst) & COUNT_MASK == 1 {
            self.segments.object(self.segments.kind, entry, self.id).remove();
            entry.state.store(0, SeqCst);
        }
    }
}

/// A segment as one process has it attached: [`Words`] that change, then a payload that does not.
pub struct DynamicSegment {
    memory: DsmMapping,
    bytes: usize,
    reference: DsmReference,
}

impl DynamicSegment {
    pub fn id(&self) -> DsmId {
        self.reference.id
    }

    pub fn words(&self) -> &Words {
        // SAFETY: the mapping starts with them, and any bytes are valid atomics.
        unsafe { self.memory.base().cast().as_ref() }
    }

    pub fn payload(&self) -> &[u8] {
        // SAFETY: the mapping is `bytes` long, and this part was last written by `create`.
        unsafe {
            let start = self.memory.base().add(size_of::<Words>());
            slice::from_raw_parts(start.as_ptr(), self.bytes - size_of::<Words>())
        }
    }
}
