//! A limit that is not yet enforced, as Kubernetes's downward API shows it in a file.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::{CgroupUsage, LimitScope, LimitSource, MemoryLimit};
use crate::sizing::{BareNumber, approximate_size, parse_size, text_file};

const LONGEST_FILE: u64 = 1024;
/// No server runs in less. Such a number is in another unit, or is a part of one.
const LEAST_LIMIT: u64 = 1 << 20;

#[derive(Clone, Debug)]
pub struct LimitFile {
    path: PathBuf,
    last: Arc<Mutex<LastRead>>,
}

#[derive(Debug)]
struct LastRead {
    /// From the last read that succeeded. `None` is no limit.
    limit_bytes: Option<u64>,
    /// Why the last read failed, if it did.
    failure: Option<String>,
}

impl LimitFile {
    pub fn new(path: &Path, limit_bytes: Option<u64>) -> Self {
        let last = Arc::new(Mutex::new(LastRead { limit_bytes, failure: None }));
        Self { path: path.to_owned(), last }
    }

    pub fn limit(&self, usage: CgroupUsage) -> Option<MemoryLimit> {
        let text = text_file::read(&self.path, LONGEST_FILE, 0).map_err(|cause| cause.to_string());
        let mut last = self.last.lock();
        match text.and_then(|(text, _)| parse(&text)) {
            Ok(limit_bytes) => *last = LastRead { limit_bytes, failure: None },
            Err(cause) => last.failure = Some(cause),
        }
        Some(MemoryLimit {
            source: LimitSource::File,
            origin: Some(self.path.display().to_string()),
            limit_bytes: last.limit_bytes?,
            used_bytes: usage.total_bytes.saturating_sub(usage.file_cache_bytes),
        })
    }

    pub fn problem(&self) -> Option<String> {
        let last = self.last.lock();
        let (path, cause) = (self.path.display(), last.failure.as_ref()?);
        let outcome = last.limit_bytes.map_or("it sets no limit yet".to_owned(), |bytes| {
            format!("the limit stays at {}", approximate_size(bytes))
        });
        Some(format!("could not read memory_limit_file \"{path}\", so {outcome}: {cause}"))
    }

    /// Why there is no telling what the limit is, if the file has never been read.
    pub fn why_unknown(&self) -> Option<String> {
        let last = self.last.lock();
        let cause = last.failure.as_ref().filter(|_| last.limit_bytes.is_none())?;
        Some(format!("could not read memory_limit_file \"{}\": {cause}", self.path.display()))
    }

    /// Processes share this limit if they are in one cgroup and name one file.
    pub fn scope_within(&self, cgroup: LimitScope) -> LimitScope {
        let mix = |hash: LimitScope, &byte: &u8| {
            (hash ^ LimitScope::from(byte)).wrapping_mul(0x100_0000_01b3)
        };
        self.path.as_os_str().as_bytes().iter().fold(!cgroup, mix)
    }
}

/// Reads a Kubernetes quantity, a size in PostgreSQL's units, or `max` for no limit.
pub fn parse(text: &str) -> Result<Option<u64>, String> {
    let lines = text.trim_start_matches('\u{feff}').lines();
    let text = Vec::from_iter(lines.filter_map(|line| line.split('#').next())).join("\n");
    let text = text.trim();
    if text == "max" {
        return Ok(None);
    }
    if text.is_empty() {
        return Err("it is empty".to_owned());
    }
    // To Kubernetes, 2G is 2,000,000,000 bytes, and 2m is two thousandths of one.
    let decimal = [("k", 1e3), ("M", 1e6), ("G", 1e9), ("T", 1e12), ("", 1.0)];
    let decimal = decimal.into_iter().find_map(|(suffix, unit)| {
        let number: f64 = text.strip_suffix(suffix)?.trim_end().parse().ok()?;
        number.is_finite().then_some((number * unit).round() as u64)
    });
    let binary = || match text.chars().last()? {
        'i' => parse_size(&format!("{text}B"), BareNumber::Refused).ok(),
        'B' | 'b' => parse_size(text, BareNumber::Refused).ok(),
        _ => None,
    };
    let shown: String = text.chars().take(40).collect();
    match decimal.or_else(binary) {
        None => Err(format!("{shown:?} is not a number of bytes, or a size such as 2Gi or 512MB")),
        Some(..LEAST_LIMIT) => {
            Err(format!("{shown:?} is less than 1MB; a number without a unit counts bytes"))
        }
        bytes => Ok(bytes),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_limit_is_in_bytes_or_in_either_kind_of_unit() {
        for (text, bytes) in [
            ("2147483648", 2 << 30),
            ("\u{feff} 2Gi\r\n", 2 << 30),
            ("1.5Gi", 3 << 29),
            ("512Mi\n", 512 << 20),
            ("512 MB", 512 << 20),
            ("# the pod's limit\n300Mi # prod\n", 300 << 20),
            ("2GiB", 2 << 30),
            ("2G", 2_000_000_000),
            ("129e6", 129_000_000),
        ] {
            assert_eq!(parse(text), Ok(Some(bytes)), "{text}");
        }
        assert_eq!(parse("max\n"), Ok(None));
        for text in ["", "0", "512", "-2Gi", "-2G", "400m", "inf", "NaN", "2Gi 1Gi", "i", "1,024Mi"]
        {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_bad_file_keeps_the_last_limit() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("limit");
        let file = LimitFile::new(&path, None);
        let limit_mb = || file.limit(CgroupUsage::default()).map(|limit| limit.limit_bytes >> 20);
        assert_eq!(limit_mb(), None);
        assert!(file.problem().unwrap().contains("so it sets no limit yet: No such file"));

        fs::write(&path, "300Mi").unwrap();
        assert_eq!((limit_mb(), file.problem()), (Some(300), None));
        for bad in [&b""[..], b"lots", b"\xff\xfe3\0", &[b'1'; 5000]] {
            fs::write(&path, bad).unwrap();
            assert_eq!(limit_mb(), Some(300));
            assert!(file.problem().unwrap().contains("the limit stays at 300MB"));
        }
        fs::remove_file(&path).unwrap();
        nix::unistd::mkfifo(&path, nix::sys::stat::Mode::S_IRWXU).unwrap();
        assert_eq!(limit_mb(), Some(300));
    }
}
