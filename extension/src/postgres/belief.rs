//! What this process believes the size of the pool to be: `NBuffers`, the pin limit that follows from
//! it, and the copy that other libraries see. Each setter may be called in a signal handler.

use std::io;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use pgrx::pg_sys;

use super::image::{self, Image};
use crate::size::Size;

/// What every other library finds under the name `NBuffers` (rule 7).
static SEEN_BY_LIBRARIES: AtomicI32 = AtomicI32::new(0);

fn nbuffers() -> &'static AtomicI32 {
    // SAFETY: an aligned word, which PostgreSQL only reads once its setting has been pointed elsewhere.
    unsafe { AtomicI32::from_ptr(&raw mut pg_sys::NBuffers) }
}

pub fn buffers() -> Size {
    Size(nbuffers().load(Relaxed) as u32)
}

pub fn set_buffers(size: Size) {
    nbuffers().store(size.0 as i32, SeqCst);
}

pub fn set_buffers_seen_by_libraries(size: Size) {
    SEEN_BY_LIBRARIES.store(size.0 as i32, Relaxed);
}

/// Before PostgreSQL 18 the limit is worked out from `NBuffers` whenever it is needed.
pub fn set_pin_limit(_for_size: Size) {
    #[cfg(any(feature = "pg18", feature = "pg19"))]
    pin_limit::set(_for_size);
}

/// Call once, in the postmaster, after it has loaded its libraries and while `NBuffers` is the ceiling.
pub fn prepare() -> io::Result<()> {
    let images = Image::all();
    let (program, libraries) = images.split_first().expect("the program is loaded");
    #[cfg(any(feature = "pg18", feature = "pg19"))]
    pin_limit::find(program)?;
    set_buffers_seen_by_libraries(buffers());
    rebind_libraries(program, libraries)
}

/// Has every other library import [`SEEN_BY_LIBRARIES`] in place of `NBuffers`. PostgreSQL's own code
/// imports nothing, and this library keeps what it has.
fn rebind_libraries(program: &Image, libraries: &[Image]) -> io::Result<()> {
    let [real, copy] = [nbuffers(), &SEEN_BY_LIBRARIES].map(|number| number.as_ptr() as usize);
    // SAFETY: no image is unloaded meanwhile, and one `int` serves its readers as well as the other.
    unsafe {
        // A library that is loaded has the address in its table of imports.
        for data in libraries.iter().filter(|it| !it.contains(copy)).flat_map(Image::data) {
            image::find(data, [real]).try_for_each(|import| image::overwrite(import, copy))?;
        }
        // One that is loaded later gets it from the program's symbol, which ends in a value and a size.
        let symbol = [real - program.base, size_of::<i32>()];
        let found = Vec::from_iter(program.contents().flat_map(|part| image::find(part, symbol)));
        if let [value] = found[..] {
            image::overwrite(value, copy.wrapping_sub(program.base))?;
        }
        if libc::dlsym(libc::RTLD_DEFAULT, c"NBuffers".as_ptr()) as usize != copy {
            return Err(io::Error::other("the program's symbol NBuffers could not be changed"));
        }
    }
    Ok(())
}

/// `MaxProportionalPins`, which is static, and which each backend works out once as it starts.
#[cfg(any(feature = "pg18", feature = "pg19"))]
mod pin_limit {
    use std::io;
    use std::sync::OnceLock;
    use std::sync::atomic::AtomicU32;
    use std::sync::atomic::Ordering::Relaxed;

    use pgrx::pg_sys;

    use super::Image;
    use crate::postgres::process;
    use crate::size::Size;

    static VARIABLE: OnceLock<&AtomicU32> = OnceLock::new();

    // It returns the variable, and does nothing else.
    unsafe extern "C" {
        safe fn GetPinLimit() -> u32;
    }

    /// Sets each of the program's zero words in turn, for a moment, until `GetPinLimit` shows it. It
    /// begins at another variable of `bufmgr.c`, so as a rule it tries only a few.
    pub fn find(program: &Image) -> io::Result<()> {
        const MARK: u32 = 0x5a5a_5a5a;
        const WORD: usize = size_of::<u32>();
        let neighbour = (&raw const pg_sys::track_io_timing).addr() & !(WORD - 1);
        let data = program.zeroed_data().find(|part| part.contains(&neighbour)).unwrap_or_default();
        let addresses = (0..data.len())
            .step_by(WORD)
            .flat_map(|distance| [neighbour + distance, neighbour.wrapping_sub(distance)])
            .filter(|address| data.contains(address) && address + WORD <= data.end);
        let is_variable = |candidate: &&AtomicU32| {
            if candidate.load(Relaxed) != 0 {
                return false;
            }
            candidate.store(MARK, Relaxed);
            let shown = GetPinLimit();
            candidate.store(0, Relaxed);
            shown == MARK
        };
        // SAFETY: each is an aligned word of the program's, and the postmaster has signals blocked.
        let variable =
            addresses.map(|at| unsafe { AtomicU32::from_ptr(at as _) }).find(is_variable);
        let variable = variable.ok_or(io::Error::other("the limit on pins could not be found"))?;
        VARIABLE.get_or_init(|| variable);
        Ok(())
    }

    pub fn set(size: Size) {
        if let Some(variable) = VARIABLE.get() {
            variable
                .store(size.0 / (process::max_backends() + pg_sys::NUM_AUXILIARY_PROCS), Relaxed);
        }
    }
}
