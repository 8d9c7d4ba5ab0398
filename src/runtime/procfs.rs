//! What /proc says about processes.

use std::{fs, io};

/// A process's memory, in bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct ProcessMemory {
    pub rss_anon: u64,
    pub rss_file: u64,
    pub rss_shmem: u64,
    /// Anonymous memory, each page divided among the processes that share it.
    pub pss_anon: u64,
    pub page_tables: u64,
    pub hugetlb: u64,
}

impl ProcessMemory {
    /// `None` if the process has ended.
    pub fn of(pid: u32) -> Option<Self> {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        let rollup = fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).unwrap_or_default();
        let rss_anon = bytes(&status, "RssAnon")?;
        Some(Self {
            rss_anon,
            rss_file: bytes(&status, "RssFile")?,
            rss_shmem: bytes(&status, "RssShmem")?,
            // Where the kernel does not say, the undivided figure is an upper bound.
            pss_anon: bytes(&rollup, "Pss_Anon").unwrap_or(rss_anon),
            page_tables: bytes(&status, "VmPTE")?,
            hugetlb: bytes(&status, "HugetlbPages").unwrap_or(0),
        })
    }
}

pub fn own_thread_count() -> io::Result<u64> {
    let status = fs::read_to_string("/proc/self/status")?;
    number(&status, "Threads").ok_or_else(|| io::ErrorKind::InvalidData.into())
}

/// The address space that this process has mapped, in bytes.
pub fn own_address_space() -> Option<u64> {
    bytes(&fs::read_to_string("/proc/self/status").ok()?, "VmSize")
}

/// Whether the process exists and is more than a zombie.
pub fn is_running(pid: u32) -> bool {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    field(&status, "State").is_some_and(|state| !matches!(state, "Z" | "X"))
}

/// The uid under which this process sees every user that its namespace does not map, if there are any.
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

/// The first word after `name:`.
fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let rest = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    rest.split_whitespace().next()
}

fn number(text: &str, name: &str) -> Option<u64> {
    field(text, name)?.parse().ok()
}

fn bytes(text: &str, name: &str) -> Option<u64> {
    number(text, name)?.checked_mul(1024)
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

    #[test]
    fn a_field_is_matched_by_its_whole_name() {
        let text = "Pss_Anon:\t  12 kB\nPss:   40 kB\n";
        assert_eq!(bytes(text, "Pss"), Some(40 * 1024));
        assert_eq!(bytes(text, "Pss_Anon"), Some(12 * 1024));
        assert_eq!(bytes(text, "Pss_File"), None);
    }
}
