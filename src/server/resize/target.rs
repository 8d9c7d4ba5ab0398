//! From the size that someone asks for to a number of frames.

use crate::error::{Error, Result, SqlState};
use crate::pool::{Frames, PAGE_SIZE};
use crate::sizing::{format_size, resolve_size};

/// What a size can be relative to, and how large it may be.
pub struct Bounds {
    pub current: Frames,
    pub max: Frames,
    pub memory_limit_bytes: u64,
}

/// Reads `2GB`, `+256MB`, `-256MB` or `25%`.
pub fn resolve(text: &str, bounds: &Bounds) -> Result<Frames> {
    let bytes = resolve_size(text, bounds.current.bytes(), bounds.memory_limit_bytes);
    within(bytes.map_err(|cause| invalid(cause.to_string(), cause.hint()))?, bounds.max)
}

/// Rounds to the nearest frame, as the settings files do.
pub fn within(bytes: u64, max: Frames) -> Result<Frames> {
    let page = PAGE_SIZE as u64;
    let rounded = bytes.saturating_add(page / 2) / page * page;
    let [asked, least, most] = [bytes, Frames::MIN.bytes(), max.bytes()].map(format_size);
    match Frames::from_bytes(rounded) {
        _ if rounded < Frames::MIN.bytes() => Err(invalid(
            format!("{asked} is below the minimum for shared_buffers, {least}"),
            format!("Ask for a size from {least} to {most}."),
        )),
        Some(frames) if frames <= max => Ok(frames),
        _ => Err(invalid(
            format!("{asked} is above max_shared_buffers, {most}"),
            format!("Ask for at most {most}, or raise max_shared_buffers and restart the server."),
        )),
    }
}

fn invalid(message: String, hint: String) -> Error {
    Error::new(SqlState::INVALID_PARAMETER_VALUE, message).with_hint(hint)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolved(text: &str) -> String {
        let [current, max] = [512 << 20, 2 << 30].map(|bytes| Frames::from_bytes(bytes).unwrap());
        match resolve(text, &Bounds { current, max, memory_limit_bytes: (4 << 30) + 12_345 }) {
            Ok(frames) => format_size(frames.bytes()),
            Err(error) => error.message.clone(),
        }
    }

    #[test]
    fn sizes_are_absolute_relative_or_a_share() {
        let cases = [
            (" 2g ", "2GB"),
            ("16", "128kB"),
            ("133kB", "136kB"),
            ("+256MB", "768MB"),
            ("- 256MB", "256MB"),
            ("25%", "1GB"),
            ("+12.5%", "1GB"),
        ];
        cases.into_iter().for_each(|(text, size)| assert_eq!(resolved(text), size, "{text}"));
    }

    #[test]
    fn a_bad_size_is_refused_with_its_fault() {
        let cases = [
            ("120kB", "below the minimum"),
            ("-1TB", "below the minimum"),
            ("0%", "below the minimum"),
            ("+2GB", "above max_shared_buffers"),
            ("+16777215TB", "above max_shared_buffers"),
            ("101%", "not a percentage"),
            ("NaN%", "not a percentage"),
            ("+-1MB", "not a size"),
            ("", "not a size"),
        ];
        for (text, fault) in cases {
            assert!(resolved(text).contains(fault), "{text}: {}", resolved(text));
        }
    }
}
