//! The barrier: one publisher tells many participants something, and learns when all who matter
//! have heard. Participants never wait, for the publisher or for each other.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::primitives::{AtomicU64, BULLETIN_WORDS, fence};

/// Counts publications. The first is 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Generation(u64);

/// What is published. The barrier gives it no meaning.
pub type Bulletin = [u64; BULLETIN_WORDS];

#[derive(Debug, Default)]
#[repr(C)]
pub struct Barrier {
    generation: AtomicU64,
    /// Generation `g` uses half `g % 2`, so a publisher that stops halfway blocks no reader.
    bulletins: [[AtomicU64; BULLETIN_WORDS]; 2],
}

impl Barrier {
    #[inline]
    pub fn generation(&self) -> Generation {
        Generation(self.generation.load(Acquire))
    }

    /// Only one may publish at a time.
    pub fn publish(&self, bulletin: Bulletin) -> Generation {
        let next = self.generation.load(Relaxed) + 1;
        for (word, value) in self.bulletins[next as usize % 2].iter().zip(bulletin) {
            // Release: whoever reads this half too early also sees that the generation has moved on.
            word.store(value, Release);
        }
        self.generation.store(next, Release);
        // Pairs with the fence in `BarrierSlot::unpark`: the publisher sees that slot active, or its
        // owner sees this generation.
        fence(SeqCst);
        Generation(next)
    }

    pub fn latest(&self) -> (Generation, Bulletin) {
        loop {
            let generation = self.generation();
            let bulletin =
                self.bulletins[generation.0 as usize % 2].each_ref().map(|word| word.load(Acquire));
            if self.generation() == generation {
                return (generation, bulletin);
            }
        }
    }
}

/// One participant's standing: zero when parked, or else one more than the generation it has
/// absorbed. Only the participant writes it. An empty slot is a parked one, so joining and leaving
/// need no handshake of their own.
#[derive(Debug, Default)]
#[repr(transparent)]
pub struct BarrierSlot(AtomicU64);

impl BarrierSlot {
    /// Becomes active. If this returns a later generation than `absorbed`, the participant must
    /// absorb that before it relies on anything it was told earlier.
    #[inline]
    pub fn unpark(&self, barrier: &Barrier, absorbed: Generation) -> Generation {
        self.acknowledge(absorbed);
        fence(SeqCst);
        barrier.generation()
    }

    /// Promises to rely on no earlier generation.
    #[inline]
    pub fn acknowledge(&self, absorbed: Generation) {
        self.0.store(absorbed.0 + 1, Release);
    }

    /// Promises to rely on nothing until the next `unpark`.
    #[inline]
    pub fn park(&self) {
        self.0.store(0, Release);
    }

    pub fn is_active(&self) -> bool {
        self.0.load(Acquire) != 0
    }

    /// Whether the publisher of `generation` must still wait for this slot.
    pub fn lags(&self, generation: Generation) -> bool {
        (1..=generation.0).contains(&self.0.load(Acquire))
    }
}
