//! What sizing remembers over a restart. It is only a hint: a file that is lost or damaged reads as empty.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::peaks::Peaks;

const NAME: &str = "elasticbuf.hint";
/// It seeds the checksum, so a file in another format does not match.
const FORMAT: u64 = 1;

/// The file is these bytes.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Hint {
    checksum: u64,
    pub sizes: HintedSizes,
    pub peaks: Peaks,
}

/// Zero is none.
#[derive(Clone, Copy, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct HintedSizes {
    /// The size that autosize had chosen,
    pub size_bytes: u64,
    /// in place of this one in the settings files.
    pub overtaken_bytes: u64,
    pub wanted_limit_bytes: u64,
}

impl Hint {
    pub fn read(directory: &Path) -> Box<Self> {
        let mut hint = Self::new_box_zeroed().expect("there is memory for a hint");
        let file =
            File::options().read(true).custom_flags(libc::O_NONBLOCK).open(directory.join(NAME));
        let read = file.and_then(|mut file| file.read_exact(hint.as_mut_bytes()));
        if read.is_err() || hint.checksum != hint.sum() {
            hint.zero();
        }
        hint
    }

    /// It is not synced: the checksum tells what a crash has left.
    pub fn write(&mut self, directory: &Path) -> io::Result<()> {
        self.checksum = self.sum();
        let (path, draft) =
            (directory.join(NAME), directory.join(NAME).with_added_extension("new"));
        let written = fs::write(&draft, self.as_bytes()).and_then(|()| fs::rename(&draft, &path));
        written.map_err(|cause| {
            _ = fs::remove_file(&draft);
            io::Error::other(format!("could not write \"{}\": {cause}", path.display()))
        })
    }

    /// The size that the pool had, unless the settings files have been given another since.
    pub fn size_in_place_of(&self, configured_bytes: u64) -> Option<u64> {
        (self.sizes.overtaken_bytes == configured_bytes).then_some(self.sizes.size_bytes)
    }

    fn sum(&self) -> u64 {
        let words = self.as_bytes().as_chunks().0[1..].iter().map(|&word| u64::from_le_bytes(word));
        words.fold(FORMAT, |sum, word| {
            (sum.rotate_left(5) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hint_reads_back_and_a_damaged_one_is_empty() {
        let directory = tempfile::tempdir().unwrap();
        let sizes =
            || [7, 8].map(|configured| Hint::read(directory.path()).size_in_place_of(configured));
        assert_eq!(sizes(), [None, None]);
        let mut hint = Hint::read(directory.path());
        (hint.sizes.size_bytes, hint.sizes.overtaken_bytes) = (100, 7);
        hint.write(directory.path()).unwrap();
        assert_eq!(sizes(), [Some(100), None]);

        let (path, whole) = (directory.path().join(NAME), hint.as_bytes());
        let mut flipped = whole.to_vec();
        flipped[whole.len() / 2] ^= 1;
        for damaged in [&[][..], &whole[..whole.len() - 1], &flipped] {
            fs::write(&path, damaged).unwrap();
            assert_eq!(sizes(), [None, None]);
        }
    }
}
