//! What the core needs of the server in every process.

use elasticbuf_core::jobs::{Host, Mailbox, PoolSizes};
use elasticbuf_core::settings::PoolSettings;

use crate::pool::{Pool, Sizes};
use crate::runtime::SlotId;
use crate::server::child::Child;
use crate::server::interrupts::check_termination;
use crate::server::pool_setup::pool_settings;
use crate::server::slots::{BackendType, background_slot};

#[derive(Clone, Copy)]
pub struct ServerHost<'a> {
    pub child: &'a Child,
    pub pool: &'a Pool,
    pub mailbox: &'a Mailbox,
}

impl Host for ServerHost<'_> {
    fn mailbox(&self) -> &Mailbox {
        self.mailbox
    }

    fn pool_sizes(&self) -> PoolSizes {
        let Sizes { active, current, size } = self.pool.sizes();
        PoolSizes { active: active.bytes(), current: current.bytes(), size: size.bytes() }
    }

    fn settings(&self) -> PoolSettings {
        pool_settings(&self.child.settings())
    }

    /// The server never runs without one: if it exits, every process does.
    fn resizer_pid(&self) -> Option<u32> {
        Some(self.child.pid_in(background_slot(BackendType::Resizer)))
    }

    fn wake_resizer(&self) {
        self.child.wake(background_slot(BackendType::Resizer));
    }

    fn wake_session(&self, slot: u32) {
        self.child.wake(SlotId(slot));
    }

    fn is_terminating(&self) -> bool {
        check_termination().is_err()
    }
}
