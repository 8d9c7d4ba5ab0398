//! All that the processes share, and the first size.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use elasticbuf::sizing::AutosizeStatus;
use pgrx::PgLogLevel;

use crate::advice::Advice;
use crate::bounds::Bounds;
use crate::error::{Code, Error, Result};
use crate::mailbox::Mailbox;
use crate::postgres::shmem::{self, Inherited, Locked};
use crate::postgres::{Pool, PoolOwner, config};
use crate::size::Size;
use crate::{autosize, settings};

static SHARED: Inherited<Option<Shared>> = Inherited::new(None);

#[derive(Clone, Copy)]
pub struct Shared {
    pub pool: Pool,
    pub bounds: Bounds,
    pub mailbox: &'static Mailbox,
    pub advice: &'static Advice,
    /// `None` unless autosize is running.
    pub autosize: &'static Locked<Option<AutosizeStatus>>,
    pub lasting: &'static Lasting,
}

impl Shared {
    pub fn bytes() -> usize {
        Pool::shared_bytes() + size_of::<Mailbox>() + size_of::<Advice>()
    }

    /// Retires buffers down to the pool's size while all are empty, so recovery cannot fill the ceiling.
    pub fn create() -> Result<()> {
        let pool = Pool::create().map_err(unsupported)?;
        let bounds = Bounds::of(&pool);
        let lasting = match Self::try_get() {
            Some(before_crash) => before_crash.lasting,
            None => {
                shmem::create_lasting(Lasting::new(first_size(&bounds)?)).map_err(unsupported)?
            }
        };
        // After a crash, `huge_pages = try` may get the pages that it did not get before.
        lasting.settle(autosize::first_size(bounds.clamp(lasting.size()), &bounds));

        let mut owner = PoolOwner::claim(pool);
        let surplus = (bounds.ceiling.0 - lasting.size().0) as usize;
        for buffer in pool.all().rev().filter(|&buffer| !pool.is_anchor(buffer)).take(surplus) {
            owner.retire_empty(buffer);
        }
        if surplus > 0 {
            pool.free_list.prune();
            // There is nothing to give back yet, but this shows that the kernel would take it.
            owner.release(|_| {}).map_err(unsupported)?;
        }
        let mailbox = shmem::create(c"elasticbuf mailbox", Mailbox::new);
        let advice = shmem::create(c"elasticbuf advice", Advice::new);
        let autosize = shmem::create(c"elasticbuf autosize", || Locked::new(None));
        SHARED.replace(Some(Self { pool, bounds, mailbox, advice, autosize, lasting }));
        Ok(())
    }

    /// `None` only while the postmaster starts.
    pub fn try_get() -> Option<Self> {
        SHARED.get()
    }

    /// Whether the pool exists, and is below its ceiling.
    pub fn is_shrunk() -> bool {
        Self::try_get().is_some_and(|shared| shared.pool.has_retired())
    }

    pub fn get() -> Self {
        Self::try_get().expect("the library was preloaded")
    }
}

/// A size that has gone out of range, as when `max_connections` is raised, must not keep the server down.
fn first_size(bounds: &Bounds) -> Result<Size> {
    let about_setting = |error: Error| Error {
        message: format!("elasticbuf.shared_buffers: {}", error.message),
        ..error
    };
    let wanted = settings::resolve_setting(&config::size()).map_err(about_setting)?;
    let size = bounds.clamp(wanted);
    if let Err(error) = bounds.check(wanted) {
        let detail = format!("The pool starts at {size}.");
        about_setting(error).with_detail(detail).report(PgLogLevel::WARNING);
    }
    Ok(size)
}

fn unsupported(cause: io::Error) -> Error {
    let message = format!("pg_elasticbuf cannot manage shared memory on this system: {cause}");
    Error::new(Code::ERRCODE_FEATURE_NOT_SUPPORTED, message)
        .with_hint("Remove pg_elasticbuf from shared_preload_libraries.")
}

/// What outlasts a crash. The postmaster does not read the settings again then, so it would know
/// nothing of the resizes since the last reload. Only the resizer writes it.
pub struct Lasting {
    size: AtomicU32,
    configured: AtomicU32,
    /// A hash of the setting's text at the last reload that a resizer saw.
    loaded: AtomicU64,
}

impl Lasting {
    fn new(size: Size) -> Self {
        let lasting = Self { size: size.0.into(), configured: size.0.into(), loaded: 0.into() };
        lasting.note_loaded();
        lasting
    }

    /// The size that the last resize left.
    pub fn size(&self) -> Size {
        Size(self.size.load(Relaxed))
    }

    pub fn settle(&self, size: Size) {
        self.size.store(size.0, Relaxed);
    }

    /// The last size from the files that the pool took. A reload resizes only to another.
    pub fn configured(&self) -> Size {
        Size(self.configured.load(Relaxed))
    }

    pub fn set_configured(&self, size: Size) {
        self.configured.store(size.0, Relaxed);
    }

    /// Notes the setting as this process has it, and says whether that is news.
    pub fn note_loaded(&self) -> bool {
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(config::size());
        self.loaded.swap(hash, Relaxed) != hash
    }
}
