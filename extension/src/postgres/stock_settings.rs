//! PostgreSQL's own settings that have to do with the pool, made to follow the size in use.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64};

use elasticbuf_core::shmem::HugePages;
use pgrx::pg_sys::{self, GucContext, GucSource, HugePagesType, MemoryContext};

use super::{belief, guc, process};
use crate::size::Size;

unsafe extern "C-unwind" {
    fn MemoryContextAlloc(context: MemoryContext, bytes: usize) -> *mut c_void;
    fn MemoryContextRegisterResetCallback(_: MemoryContext, _: *mut pg_sys::MemoryContextCallback);
    fn GetHugePageSize(bytes: *mut usize, flags: *mut c_int);
}

// The variables in which PostgreSQL now keeps the settings of these names.
static SHARED_BUFFERS: AtomicI32 = AtomicI32::new(0);
static HUGE_PAGES: AtomicI32 = AtomicI32::new(0);
static SHARED_MEMORY_SIZE: AtomicI32 = AtomicI32::new(0);
static SHARED_MEMORY_SIZE_IN_HUGE_PAGES: AtomicI32 = AtomicI32::new(0);

static SIZE_IN_USE: AtomicU32 = AtomicU32::new(0);
/// Whether a value of `shared_buffers` takes a restart to have all its effect.
static NEEDS_RESTART: OnceLock<fn(Size) -> bool> = OnceLock::new();
/// The part of `shared_memory_size` that is not pages.
static FIXED_BYTES: AtomicU64 = AtomicU64::new(0);
static HUGE_PAGE_BYTES: AtomicU64 = AtomicU64::new(0);
static IS_ON_HUGETLB: AtomicBool = AtomicBool::new(false);

/// The part of an entry that is for its type.
macro_rules! typed_entry {
    ($name:literal, $type:ty, $member:ident) => {{
        #[cfg(not(feature = "pg19"))]
        let entry: *mut $type = guc::find($name).cast();
        #[cfg(feature = "pg19")]
        let entry: *mut $type = &raw mut (*guc::find($name)).__bindgen_anon_1.$member;
        &mut *entry
    }};
}

/// Has PostgreSQL keep a setting in `variable`, and returns where it kept it.
///
/// # Safety
/// `pointer` is an entry's pointer to its variable.
unsafe fn repoint(pointer: &mut *mut c_int, variable: &'static AtomicI32) -> *mut c_int {
    // SAFETY: the caller vouches for it.
    variable.store(unsafe { **pointer }, Relaxed);
    std::mem::replace(pointer, variable.as_ptr())
}

/// Parts `shared_buffers` from `NBuffers`, which becomes the ceiling, and `huge_pages` from PostgreSQL's
/// own shared memory, which would reserve them for the ceiling. Call it from `_PG_init`.
pub fn take_over(ceiling: Size, needs_restart: fn(Size) -> bool) {
    NEEDS_RESTART.get_or_init(|| needs_restart);
    // SAFETY: every version has these settings, with these types. Nothing else is using their entries.
    unsafe {
        (*guc::find("shared_buffers")).context = GucContext::PGC_SIGHUP;
        let entry = typed_entry!("shared_buffers", pg_sys::config_int, _int);
        repoint(&mut entry.variable, &SHARED_BUFFERS);
        entry.assign_hook = Some(before_assigning_size);
        belief::set_buffers(ceiling);

        let entry = typed_entry!("huge_pages", pg_sys::config_enum, _enum);
        *repoint(&mut entry.variable, &HUGE_PAGES) = HugePagesType::HUGE_PAGES_OFF as c_int;
        if !guc::find("huge_pages_status").is_null() {
            let entry = typed_entry!("huge_pages_status", pg_sys::config_enum, _enum);
            entry.show_hook = Some(show_huge_pages_status);
        }

        let entry = typed_entry!("shared_memory_size", pg_sys::config_int, _int);
        repoint(&mut entry.variable, &SHARED_MEMORY_SIZE);
        entry.check_hook = Some(check_shared_memory_size);
        let entry = typed_entry!("shared_memory_size_in_huge_pages", pg_sys::config_int, _int);
        repoint(&mut entry.variable, &SHARED_MEMORY_SIZE_IN_HUGE_PAGES);
        entry.check_hook = Some(check_shared_memory_size_in_huge_pages);

        WAL_BUFFERS_CHECK.get_or_init(|| {
            let entry = typed_entry!("wal_buffers", pg_sys::config_int, _int);
            entry.check_hook.replace(check_wal_buffers)
        });
    }
}

/// What `shared_buffers` is if no file sets it: the command line's value, or the default.
pub fn size_without_files() -> Size {
    // SAFETY: as in `take_over`.
    let entry = unsafe { typed_entry!("shared_buffers", pg_sys::config_int, _int) };
    let is_on_command_line = guc::is_on_command_line("shared_buffers");
    Size(if is_on_command_line { entry.reset_val } else { entry.boot_val } as u32)
}

pub fn huge_pages() -> HugePages {
    match HUGE_PAGES.load(Relaxed).cast_unsigned() {
        HugePagesType::HUGE_PAGES_ON => HugePages::On,
        HugePagesType::HUGE_PAGES_TRY => HugePages::Try,
        _ => HugePages::Off,
    }
}

/// The size that `huge_page_size` names, or the system's default.
pub fn hugetlb_page_bytes() -> u64 {
    let mut bytes = 0;
    // SAFETY: it writes only `bytes`.
    unsafe { GetHugePageSize(&mut bytes, ptr::null_mut()) };
    bytes as u64
}

/// Not if it is System V's, which also locks the data directory, or if io_uring has pinned its pages.
pub fn may_move_shared_memory() -> bool {
    let value = |name: &CStr| {
        let (may_be_missing, is_restricted) = (true, false);
        // SAFETY: the result is a string or null.
        unsafe { guc::text(pg_sys::GetConfigOption(name.as_ptr(), may_be_missing, is_restricted)) }
    };
    value(c"shared_memory_type") == "mmap" && value(c"io_method") != "io_uring"
}

pub fn uses_direct_io() -> bool {
    #[cfg(not(feature = "pg15"))]
    // SAFETY: a global.
    return unsafe { pg_sys::io_direct_flags } & pg_sys::IO_DIRECT_DATA as c_int != 0;
    #[cfg(feature = "pg15")]
    false
}

pub fn cluster_name() -> String {
    // SAFETY: a global, which is a string or null.
    unsafe { super::guc::text(pg_sys::cluster_name) }
}

pub fn port() -> u16 {
    // SAFETY: a global.
    unsafe { pg_sys::PostPortNumber as u16 }
}

/// The size that `postgres -C` is to count, before there is a pool.
pub fn plan_size(size: Size) {
    SIZE_IN_USE.store(size.0, SeqCst);
}

/// Has the settings show this size. It may be called in a signal handler.
pub fn show_size(size: Size) {
    SIZE_IN_USE.store(size.0, SeqCst);
    SHARED_BUFFERS.store(size.0 as i32, SeqCst);
    SHARED_MEMORY_SIZE.store(shared_memory_megabytes(), Relaxed);
    SHARED_MEMORY_SIZE_IN_HUGE_PAGES.store(hugetlb_pages(), Relaxed);
}

pub fn size_in_use() -> Size {
    Size(SIZE_IN_USE.load(SeqCst))
}

pub fn show_hugetlb(is_in_use: bool) {
    IS_ON_HUGETLB.store(is_in_use, Relaxed);
}

/// A reload is about to store the configured size where `SHOW` reads the size in use. No hook follows the
/// store, but the reload ends by deleting its memory context.
unsafe extern "C-unwind" fn before_assigning_size(_value: c_int, _extra: *mut c_void) {
    // SAFETY: the callback lies in the context that it is registered with.
    unsafe {
        let context = pg_sys::CurrentMemoryContext;
        let callback: *mut pg_sys::MemoryContextCallback =
            MemoryContextAlloc(context, size_of::<pg_sys::MemoryContextCallback>()).cast();
        callback.write(pg_sys::MemoryContextCallback {
            func: Some(after_reload),
            ..Default::default()
        });
        MemoryContextRegisterResetCallback(context, callback);
    }
}

unsafe extern "C-unwind" fn after_reload(_argument: *mut c_void) {
    // The postmaster keeps the configured size, so that it logs only real changes. In others, this goes
    // round again if the barrier's signal came between the load and the store.
    while process::is_child() && SHARED_BUFFERS.load(SeqCst) as u32 != size_in_use().0 {
        SHARED_BUFFERS.store(size_in_use().0 as i32, SeqCst);
    }
    // SAFETY: as in `take_over`.
    unsafe {
        let configured = typed_entry!("shared_buffers", pg_sys::config_int, _int).reset_val as u32;
        let status = &mut (*guc::find("shared_buffers")).status;
        *status &= !pg_sys::GUC_PENDING_RESTART as c_int;
        if NEEDS_RESTART.get().is_some_and(|needs_restart| needs_restart(Size(configured))) {
            *status |= pg_sys::GUC_PENDING_RESTART as c_int;
        }
    }
}

/// PostgreSQL's variable must go on describing its own shared memory.
unsafe extern "C-unwind" fn show_huge_pages_status() -> *const c_char {
    if IS_ON_HUGETLB.load(Relaxed) { c"on" } else { c"off" }.as_ptr()
}

fn shared_memory_megabytes() -> c_int {
    (FIXED_BYTES.load(Relaxed) + size_in_use().bytes()).div_ceil(1 << 20) as c_int
}

/// Only the pool's pages go on hugetlb pages. -1 if the system has none.
fn hugetlb_pages() -> c_int {
    match HUGE_PAGE_BYTES.load(Relaxed) {
        0 => -1,
        page_bytes => size_in_use().bytes().div_ceil(page_bytes) as c_int,
    }
}

/// PostgreSQL sets this once, in the postmaster, and counts the ceiling.
unsafe extern "C-unwind" fn check_shared_memory_size(
    megabytes: *mut c_int,
    _extra: *mut *mut c_void,
    _source: GucSource::Type,
) -> bool {
    // SAFETY: a check hook may change the value.
    let megabytes = unsafe { &mut *megabytes };
    let with_ceiling = (*megabytes as u64) << 20;
    FIXED_BYTES.store(with_ceiling.saturating_sub(belief::buffers().bytes()), Relaxed);
    *megabytes = shared_memory_megabytes();
    true
}

unsafe extern "C-unwind" fn check_shared_memory_size_in_huge_pages(
    pages: *mut c_int,
    _extra: *mut *mut c_void,
    _source: GucSource::Type,
) -> bool {
    HUGE_PAGE_BYTES.store(hugetlb_page_bytes(), Relaxed);
    // SAFETY: a check hook may change the value.
    unsafe { *pages = hugetlb_pages() };
    true
}

static WAL_BUFFERS_CHECK: OnceLock<pg_sys::GucIntCheckHook> = OnceLock::new();
/// What `wal_buffers = -1` comes to under the ceiling.
static AUTOMATIC_WAL_BUFFERS: OnceLock<c_int> = OnceLock::new();

/// Call in the postmaster, once it has shared memory.
pub fn note_automatic_wal_buffers() {
    let mut buffers = -1;
    // SAFETY: the hook is given what it expects.
    unsafe { check_wal_buffers(&mut buffers, &mut ptr::null_mut(), GucSource::PGC_S_FILE) };
    AUTOMATIC_WAL_BUFFERS.get_or_init(|| buffers);
}

/// Each reload would work -1 out again from `NBuffers`, and take the result for a change.
unsafe extern "C-unwind" fn check_wal_buffers(
    buffers: *mut c_int,
    extra: *mut *mut c_void,
    source: GucSource::Type,
) -> bool {
    // SAFETY: a check hook may change the value. PostgreSQL's own is given what this was.
    unsafe {
        if let (-1, Some(&automatic)) = (*buffers, AUTOMATIC_WAL_BUFFERS.get()) {
            *buffers = automatic;
        }
        WAL_BUFFERS_CHECK.get().copied().flatten().is_none_or(|check| check(buffers, extra, source))
    }
}
