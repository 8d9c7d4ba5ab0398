//! Caches that divide a budget, with no process in charge.
//!
//! Each member writes a record to the group's directory, reads the others', and works out the same
//! division. `design/autosize.md` has the protocol and its reasons.
//!
//! | Pure | |
//! |---|---|
//! | [`curve`] | Reads a second at each size |
//! | [`division`] | The sizes with the least cost in all |
//! | [`bid`] | What a member asks for, and how far its curve can be trusted |
//! | [`allotment`] | The budget, and one member's share of it |
//! | [`trader`] | A member's own curve, and when it gives memory up |
//!
//! | On files | |
//! |---|---|
//! | [`record`] | What a member publishes, as text |
//! | [`directory`] | Writing and reading records, and telling a stopped member from a dead one |
//! | [`membership`] | One member's side of the protocol |
//! | [`member`] | The rows of the view |

mod allotment;
mod bid;
mod curve;
mod directory;
mod division;
mod member;
mod membership;
mod record;
#[cfg(test)]
mod tests;
mod trader;

pub use self::allotment::{Allotment, GroupBudget, GroupView};
pub use self::member::GroupMember;
pub use self::membership::Membership;
pub use self::trader::Trader;
