//! Scale models of the replacement policy, one for each doubling of the pool's size.
//!
//! A model holds only followed pages, so with `n` slots it behaves like a pool of `n` frames for
//! each page that a followed one stands for. Pages are named by their entries in the sampler's
//! tables. When an entry passes to another page, the slots that name it are as good as free.

use zerocopy::FromZeros;

use crate::pool::frame::Heat;
use crate::pool::hands::FRAMES_PER_RING_CELL;

pub const MODELS: usize = 13;

pub const fn slots_of(model: usize) -> usize {
    16 << model
}

/// A page's standing in each model: `ABSENT`, or `UNUSED` plus its usage count.
pub type Residence = [u8; MODELS];
const ABSENT: u8 = 0;
const UNUSED: u8 = 1;
const HOTTEST: u8 = UNUSED + Heat::MAX_USAGE as u8;

/// As in a descriptor, the last two fields are cells of the policy's arrays: one more than a slot's
/// number and than a page's, or zero.
#[derive(FromZeros)]
struct ModelFrame {
    page: u32,
    probation: u32,
    ghost: u32,
}

#[derive(FromZeros)]
struct ModelHands {
    filled: usize,
    probation: usize,
    clock: usize,
}

#[derive(FromZeros)]
pub struct Miniatures {
    hands: [ModelHands; MODELS],
    /// A model's `n` slots begin at `n`.
    slots: [ModelFrame; slots_of(MODELS)],
}

impl Miniatures {
    /// Uses a page. Returns a bit for each model in which that was a miss.
    pub fn touch(&mut self, pages: &mut [Residence], page: usize) -> u16 {
        let mut missed = 0;
        for (index, hands) in self.hands.iter_mut().enumerate() {
            match pages[page][index] {
                ABSENT => {
                    let slots = &mut self.slots[slots_of(index)..slots_of(index + 1)];
                    Model { index, hands, slots, pages }.load(page);
                    missed |= 1 << index;
                }
                standing => pages[page][index] = HOTTEST.min(standing + 1),
            }
        }
        missed
    }
}

struct Model<'a> {
    index: usize,
    hands: &'a mut ModelHands,
    slots: &'a mut [ModelFrame],
    pages: &'a mut [Residence],
}

impl Model<'_> {
    fn load(&mut self, page: usize) {
        let (slot, standing) = if self.hands.filled < self.slots.len() {
            self.hands.filled += 1;
            (self.hands.filled - 1, UNUSED)
        } else {
            let returning = *self.ghost(page) == page as u32 + 1;
            let victim = if returning { self.sweep() } else { self.end_probation() };
            *self.standing(victim) = ABSENT;
            (victim, UNUSED + u8::from(returning))
        };
        self.slots[slot].page = page as u32;
        *self.standing(slot) = standing;
    }

    fn end_probation(&mut self) -> usize {
        let cell = self.hands.probation;
        let is_last = cell + 1 == self.slots.len() / FRAMES_PER_RING_CELL as usize;
        self.hands.probation = if is_last { 0 } else { cell + 1 };
        let victim = match (self.slots[cell].probation as usize).checked_sub(1) {
            Some(failed) if *self.standing(failed) <= UNUSED => {
                let page = self.slots[failed].page;
                *self.ghost(page as usize) = page + 1;
                failed
            }
            _ => self.sweep(),
        };
        self.slots[cell].probation = victim as u32 + 1;
        victim
    }

    fn sweep(&mut self) -> usize {
        loop {
            let slot = self.hands.clock;
            self.hands.clock = (slot + 1) & (self.slots.len() - 1);
            match self.standing(slot) {
                &mut (ABSENT | UNUSED) => return slot,
                standing => *standing -= 1,
            }
        }
    }

    fn standing(&mut self, slot: usize) -> &mut u8 {
        &mut self.pages[self.slots[slot].page as usize][self.index]
    }

    /// The low bits of an entry are its way in a set, and the first ways fill first.
    fn ghost(&mut self, page: usize) -> &mut u32 {
        let spread = (page as u32).wrapping_mul(0x9e37_79b9) >> 16;
        &mut self.slots[spread as usize & (self.slots.len() - 1)].ghost
    }
}
