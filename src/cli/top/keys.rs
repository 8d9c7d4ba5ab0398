//! What the keys do.

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use crate::cli::connect::Endpoint;
use crate::cli::gauges::{max_pool_size, pool_size, round_sizes};
use crate::cli::resize::{self, Size};
use crate::error::Result;

pub enum Action {
    Quit,
    Resize(SizeStep),
}

impl Action {
    pub fn of(key: KeyEvent) -> Option<Self> {
        match key.code {
            KeyCode::Char('q') | KeyCode::Esc => Some(Self::Quit),
            KeyCode::Char('c') if key.modifiers == KeyModifiers::CONTROL => Some(Self::Quit),
            KeyCode::Char('+' | '=') => Some(Self::Resize(SizeStep::Grow)),
            KeyCode::Char('-') => Some(Self::Resize(SizeStep::Shrink)),
            _ => None,
        }
    }
}

#[derive(Clone, Copy)]
pub enum SizeStep {
    Grow,
    Shrink,
}

impl SizeStep {
    /// Resizes through a session of its own, and waits.
    pub fn take(self, endpoint: &Endpoint) -> Result<()> {
        let mut client = endpoint.connect()?;
        let size = self.applied_to(pool_size(&mut client)?, max_pool_size(&mut client)?);
        resize::attempt(
            &mut client,
            &Size::from_bytes(size),
            resize::ResizeManner::default(),
            |_| {},
        )
        .1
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
            let stepped = [SizeStep::Shrink, SizeStep::Grow]
                .map(|step| step.applied_to(kb << 10, 2000 << 10));
            assert_eq!(stepped, expected.map(|kb| kb << 10));
        }
    }
}
