//! What the keys do.

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use crate::cli::connect::Target;
use crate::cli::resize::{self, Size};
use crate::cli::status::{max_pool_size, pool_size, round_sizes};
use crate::error::Result;

pub enum Action {
    Quit,
    Resize(Step),
}

impl Action {
    pub fn of(key: KeyEvent) -> Option<Self> {
        match key.code {
            KeyCode::Char('q') | KeyCode::Esc => Some(Self::Quit),
            KeyCode::Char('c') if key.modifiers == KeyModifiers::CONTROL => Some(Self::Quit),
            KeyCode::Char('+' | '=') => Some(Self::Resize(Step::Grow)),
            KeyCode::Char('-') => Some(Self::Resize(Step::Shrink)),
            _ => None,
        }
    }
}

#[derive(Clone, Copy)]
pub enum Step {
    Grow,
    Shrink,
}

impl Step {
    /// Resizes through a session of its own, and waits.
    pub fn take(self, target: &Target) -> Result<()> {
        let mut client = target.connect()?;
        let size = self.applied_to(pool_size(&mut client)?, max_pool_size(&mut client)?);
        resize::attempt(&mut client, &Size::from_bytes(size), None, |_| {}).1
    }

    /// The next round size, within the pool's bounds.
    fn applied_to(self, size: u64, max: u64) -> u64 {
        match self {
            Self::Grow => round_sizes().find(|&round| round > size).map_or(max, |up| up.min(max)),
            Self::Shrink => round_sizes().take_while(|&round| round < size).last().unwrap_or(size),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_goes_to_the_next_round_size_within_bounds() {
        let cases =
            [(128, [128, 192]), (1000, [768, 1024]), (1536, [1024, 2000]), (2000, [1536, 2000])];
        for (kb, expected) in cases {
            let stepped =
                [Step::Shrink, Step::Grow].map(|step| step.applied_to(kb << 10, 2000 << 10));
            assert_eq!(stepped, expected.map(|kb| kb << 10));
        }
    }
}
