//! Each process's side of the barrier. It joins the roster as it is forked, and takes up each new layout
//! in a signal handler, at whatever instruction it has reached.
//!
//! A process that is not in the roster believes the ceiling, which is always safe (rule 1).

use std::cell::UnsafeCell;
use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::{hint, io};

use elasticbuf_core::ipc::Registration;
use elasticbuf_core::resize::Layout;
use elasticbuf_core::sys::process::Birthplace;
use nix::errno::Errno;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, sigaction};

use super::memory::{BARRIER_SIGNAL, PoolMemory};
use crate::postgres::{belief, process, stock_settings};
use crate::size::Size;

/// Signal and fork handlers are given no argument, so this is a global.
static PARTICIPANT: OnceLock<Participant> = OnceLock::new();

/// In `gate`, above the count of holds.
const ABSORBING: u32 = 1 << 31;

struct Participant {
    memory: &'static PoolMemory,
    /// The children of no other process join.
    postmaster: Birthplace,
    is_forking_postmaster: AtomicBool,
    /// Changed only with `gate` closed.
    registration: UnsafeCell<Option<Registration>>,
    /// Zero lets a layout in. It keeps a handler from meeting another, on this thread or any other.
    gate: AtomicU32,
    /// A signal has come that the gate has yet to let in.
    is_signalled: AtomicBool,
    /// Of the layout that this process has taken up, in buffers.
    mapped: AtomicU32,
    live: AtomicU32,
}

// SAFETY: the gate admits one thread at a time to the registration's cells.
unsafe impl Sync for Participant {}
// SAFETY: it is never moved or dropped.
unsafe impl Send for Participant {}

/// Has every later child of this process take part. In single-user mode it does so itself.
pub fn enrol_children(memory: &'static PoolMemory) -> io::Result<()> {
    let participant = PARTICIPANT.get_or_init(|| Participant {
        memory,
        postmaster: Birthplace::here(),
        is_forking_postmaster: false.into(),
        registration: None.into(),
        gate: 0.into(),
        is_signalled: false.into(),
        mapped: 0.into(),
        live: 0.into(),
    });
    let action = SigAction::new(SigHandler::Handler(on_signal), SaFlags::SA_RESTART, SigSet::all());
    // SAFETY: the signal's handler takes no lock and allocates nothing.
    unsafe {
        sigaction(BARRIER_SIGNAL, &action)?;
        if libc::pthread_atfork(Some(before_fork), None, Some(in_child)) | libc::atexit(at_exit)
            != 0
        {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
    }
    process::never_block(BARRIER_SIGNAL as c_int);
    if process::is_single_user() {
        participant.join();
    }
    Ok(())
}

/// False if the roster was full when this process was forked.
pub fn has_joined() -> bool {
    with_registration(|_| ()).is_some()
}

/// The resizer needs its own, to take the turn.
pub(super) fn with_registration<T>(work: impl FnOnce(&Registration) -> T) -> Option<T> {
    // SAFETY: it is replaced only as the process starts and ends. A handler that interrupts `work`
    // changes only the generation absorbed, which a resize does not look at.
    unsafe { &*PARTICIPANT.get()?.registration.get() }.as_ref().map(work)
}

/// Holds off the barrier until [`release`], and returns the buffers whose pages may be touched meanwhile.
pub fn hold() -> Option<Size> {
    let participant = PARTICIPANT.get()?;
    participant.close_gate();
    Some(Size(participant.live.load(Relaxed)))
}

pub fn release() {
    PARTICIPANT.get().into_iter().for_each(Participant::open_gate);
}

extern "C" fn on_signal(_signal: c_int) {
    let errno = Errno::last_raw();
    if let Some(participant) = PARTICIPANT.get() {
        participant.is_signalled.store(true, SeqCst);
        participant.absorb_if_signalled();
    }
    Errno::set_raw(errno);
}

extern "C" fn before_fork() {
    if let Some(participant) = PARTICIPANT.get() {
        let is_postmaster = participant.postmaster.is_here() && !process::is_single_user();
        participant.is_forking_postmaster.store(is_postmaster, Relaxed);
    }
}

extern "C" fn in_child() {
    let participant = PARTICIPANT.get().filter(|it| it.is_forking_postmaster.load(Relaxed));
    participant.into_iter().for_each(Participant::join);
}

/// A process that ends without this leaves its slot to be reclaimed.
extern "C" fn at_exit() {
    PARTICIPANT.get().into_iter().for_each(Participant::leave);
}

impl Participant {
    fn join(&self) {
        let (roster, own) = (&self.memory.roster, std::process::id());
        let reclaim = |has_died: &dyn Fn(u32) -> bool| {
            roster.used_slots().for_each(|slot| drop(roster.inherit_if(slot, has_died)));
        };
        // The resizer could not tell this process from an earlier one that had its pid.
        reclaim(&|pid| pid == own);
        let registration = roster.join().or_else(|| {
            reclaim(&|pid| !process::may_be_child_of_postmaster(pid));
            roster.join()
        });
        self.close_gate();
        match registration {
            Some(registration) => {
                registration.unpark();
                // SAFETY: the gate is closed.
                unsafe { *self.registration.get() = Some(registration) };
                self.is_signalled.store(true, SeqCst);
            }
            None => self.believe_ceiling(),
        }
        self.open_gate();
    }

    fn leave(&self) {
        // It cannot wait: the exit may come from a signal handler that has interrupted an absorption.
        if self.gate.fetch_add(1, SeqCst) & ABSORBING != 0 {
            return;
        }
        // SAFETY: the gate is closed, and `with_registration` is not returned to.
        if let Some(registration) = unsafe { &mut *self.registration.get() }.take() {
            // Other handlers of the exit may yet drop temporary tables.
            self.believe_ceiling();
            drop(registration);
        }
    }

    fn believe_ceiling(&self) {
        self.take_up(Layout { mapped: self.memory.ceiling, ..self.memory.layout() });
    }

    fn close_gate(&self) {
        self.gate.fetch_add(1, SeqCst);
        // Only a handler on another thread can be absorbing now.
        while self.gate.load(SeqCst) & ABSORBING != 0 {
            hint::spin_loop();
        }
    }

    fn open_gate(&self) {
        self.gate.fetch_sub(1, SeqCst);
        self.absorb_if_signalled();
    }

    /// Whoever finds the gate closed leaves this to whoever opens it.
    fn absorb_if_signalled(&self) {
        while self.is_signalled.load(SeqCst)
            && self.gate.compare_exchange(0, ABSORBING, SeqCst, SeqCst).is_ok()
        {
            self.is_signalled.store(false, SeqCst);
            // SAFETY: the gate is closed.
            let registration = unsafe { &*self.registration.get() }.as_ref();
            if let Some(registration) = registration.filter(|it| !it.is_copy()) {
                registration.absorb(|it| self.take_up(<Layout>::from(it).map(Size::from_bytes)));
            }
            self.gate.fetch_sub(ABSORBING, SeqCst);
        }
    }

    /// False if the kernel refuses to open the pages. The process then does not answer the barrier.
    fn take_up(&self, layout: Layout<Size>) -> bool {
        let before = Size(self.mapped.load(Relaxed));
        if self.memory.segment.remap(before.bytes(), layout.mapped.bytes()).is_err() {
            return false;
        }
        self.mapped.store(layout.mapped.0, Relaxed);
        self.live.store(layout.live.0, Relaxed);
        belief::set_buffers(layout.mapped);
        belief::set_pin_limit(layout.allocatable);
        stock_settings::show_size(layout.size);
        true
    }
}
