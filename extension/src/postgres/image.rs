//! The program and the libraries that this process has loaded, as ranges of memory.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::{io, slice};

use elasticbuf_core::sys::memory::small_page_bytes;
use procfs::process::{MMPermissions, MemoryMap, Process};

/// One ELF file in memory.
pub struct Image {
    /// What is added to the addresses in its file.
    pub base: usize,
    segments: Vec<libc::Elf64_Phdr>,
}

impl Image {
    /// The program, and then each library.
    pub fn all() -> Vec<Self> {
        unsafe extern "C" fn add(it: *mut libc::dl_phdr_info, _: usize, all: *mut c_void) -> c_int {
            // SAFETY: the loader describes an image, and `all` is the vector below.
            unsafe {
                let headers = slice::from_raw_parts((*it).dlpi_phdr, (*it).dlpi_phnum.into());
                let is_readable = |it: &&libc::Elf64_Phdr| {
                    it.p_type == libc::PT_LOAD && it.p_flags & libc::PF_R != 0
                };
                let segments = headers.iter().filter(is_readable).copied().collect();
                (*all.cast::<Vec<Image>>())
                    .push(Image { base: (*it).dlpi_addr as usize, segments });
            }
            0
        }
        let mut all = Vec::new();
        // SAFETY: the callback is given what it expects.
        unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut all).cast()) };
        all
    }

    fn addresses(&self, segment: &libc::Elf64_Phdr, offsets: Range<u64>) -> Range<usize> {
        let start = self.base + segment.p_vaddr as usize;
        start + offsets.start as usize..start + offsets.end as usize
    }

    fn writable(&self) -> impl Iterator<Item = &libc::Elf64_Phdr> {
        self.segments.iter().filter(|segment| segment.p_flags & libc::PF_W != 0)
    }

    pub fn contains(&self, address: usize) -> bool {
        self.segments.iter().any(|it| self.addresses(it, 0..it.p_memsz).contains(&address))
    }

    /// All that came from its file.
    pub fn contents(&self) -> impl Iterator<Item = Range<usize>> {
        self.segments.iter().map(|segment| self.addresses(segment, 0..segment.p_filesz))
    }

    /// Its variables that have a first value, and its table of the addresses that it imports.
    pub fn data(&self) -> impl Iterator<Item = Range<usize>> {
        self.writable().map(|segment| self.addresses(segment, 0..segment.p_filesz))
    }

    /// Its variables that start as zero.
    #[cfg(any(feature = "pg18", feature = "pg19"))]
    pub fn zeroed_data(&self) -> impl Iterator<Item = Range<usize>> {
        self.writable().map(|segment| self.addresses(segment, segment.p_filesz..segment.p_memsz))
    }
}

/// The aligned places in a range that hold these words.
///
/// # Safety
/// The range is readable for as long as the result is used.
pub unsafe fn find<const WORDS: usize>(
    range: Range<usize>,
    words: [usize; WORDS],
) -> impl Iterator<Item = *mut usize> {
    let (word, end) = (size_of::<usize>(), range.end.saturating_sub(size_of_val(&words) - 1));
    let places = (range.start.next_multiple_of(word)..end).step_by(word).map(|at| at as *mut usize);
    // SAFETY: the caller vouches for the range.
    places.filter(move |place| unsafe { place.cast::<[usize; WORDS]>().read() } == words)
}

pub fn mapping_of(address: usize) -> io::Result<MemoryMap> {
    let maps = Process::myself().and_then(|own| own.maps()).map_err(io::Error::other)?;
    let holds = |map: &MemoryMap| (map.address.0..map.address.1).contains(&(address as u64));
    maps.into_iter().find(holds).ok_or_else(|| io::Error::other("/proc/self/maps is incomplete"))
}

/// Changes this process's copy of a word, even one that the loader has made read-only.
///
/// # Safety
/// The word is in an image, and all that read it can do with the new value.
pub unsafe fn overwrite(place: *mut usize, value: usize) -> io::Result<()> {
    let rights = mapping_of(place.addr())?.perms;
    let kept = |right, bit| if rights.contains(right) { bit } else { 0 };
    let before = libc::PROT_READ
        | kept(MMPermissions::WRITE, libc::PROT_WRITE)
        | kept(MMPermissions::EXECUTE, libc::PROT_EXEC);
    let page = place.map_addr(|address| address - address % small_page_bytes() as usize);
    // SAFETY: the page loses no right, and gets its own back.
    let protect = |protection| match unsafe { libc::mprotect(page.cast(), 1, protection) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    };
    protect(before | libc::PROT_WRITE)?;
    // SAFETY: the caller vouches for the value.
    unsafe { place.write_volatile(value) };
    protect(before)
}
