//! What /proc says about processes.

use std::ops::Range;
use std::{fs, io};

use procfs::process::{MMPermissions, MMapPath, MemoryPageFlags, PageInfo, Process, Status};

/// The unit of the sizes in a [`Status`].
const KILOBYTE: u64 = 1024;

/// The handle is never kept: after a fork it would still mean the parent.
fn own_status() -> io::Result<Status> {
    Process::myself().and_then(|process| process.status()).map_err(io::Error::other)
}

pub fn own_thread_count() -> io::Result<u64> {
    Ok(own_status()?.threads)
}

/// The address space that this process has mapped, in bytes.
pub fn own_address_space() -> Option<u64> {
    Some(own_status().ok()?.vmsize? * KILOBYTE)
}

/// A stretch of this process's program or of a library.
pub struct ProgramPiece {
    pub addresses: Range<usize>,
    /// The process has run or read some of it.
    pub is_used: bool,
}

/// This process's program and libraries, in pieces of at most `piece_bytes`.
pub fn own_program(piece_bytes: usize) -> io::Result<Vec<ProgramPiece>> {
    let process = Process::myself().map_err(io::Error::other)?;
    let maps = process.maps().map_err(io::Error::other)?.0.into_iter().filter(|map| {
        matches!(map.pathname, MMapPath::Path(_))
            && map.perms.contains(MMPermissions::PRIVATE | MMPermissions::READ)
    });
    let (mut pagemap, page_bytes) = (process.pagemap().ok(), procfs::page_size() as usize);
    let is_present = |page: &PageInfo| matches!(page, PageInfo::MemoryPage(flags) if flags.contains(MemoryPageFlags::PRESENT));
    let mut pieces = Vec::new();
    for (start, end) in maps.map(|map| (map.address.0 as usize, map.address.1 as usize)) {
        for start in (start..end).step_by(piece_bytes) {
            let addresses = start..end.min(start + piece_bytes);
            let pages = addresses.start / page_bytes..addresses.end / page_bytes;
            let pages = pagemap.as_mut().and_then(|pagemap| pagemap.get_range_info(pages).ok());
            let is_used = pages.is_some_and(|pages| pages.iter().any(is_present));
            pieces.push(ProgramPiece { addresses, is_used });
        }
    }
    Ok(pieces)
}

/// Whether the process exists and is more than a zombie.
pub fn is_running(pid: u32) -> bool {
    let stat = Process::new(pid.cast_signed()).and_then(|process| process.stat());
    stat.is_ok_and(|stat| !matches!(stat.state, 'Z' | 'X'))
}

/// The uid under which this process sees every user that its namespace does not map, if there are any.
/// The `procfs` crate reads neither file.
pub fn unmapped_uid() -> Option<u32> {
    const USUAL: u32 = 65534;
    if maps_every_user(&fs::read_to_string("/proc/self/uid_map").ok()?) {
        return None;
    }
    let overflow = fs::read_to_string("/proc/sys/kernel/overflowuid").unwrap_or_default();
    Some(overflow.trim().parse().unwrap_or(USUAL))
}

fn maps_every_user(uid_map: &str) -> bool {
    let length = |range: &str| range.split_whitespace().nth(2)?.parse::<u64>().ok();
    uid_map.lines().filter_map(length).sum::<u64>() >= u32::MAX.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_map_leaves_no_user_out() {
        assert!(maps_every_user("         0          0 4294967295\n"));
        assert!(!maps_every_user("0 1000 1\n1 100000 65536\n"));
        assert!(!maps_every_user(""));
    }
}
