//! The startup process, which makes the database ready for sessions and exits.

use std::env::{self, VarError};

use super::child::Child;
use super::{PASSWORD_VARIABLE, POSTGRES, archive};
use crate::error::{Error, Result, SqlState};
use crate::storage::StorageHandle;
use crate::{sql, wire};

pub fn run_startup(child: &Child, storage: &StorageHandle) -> Result<()> {
    archive::recover(child, storage)?;
    sql::bootstrap(storage)?;
    sql::upgrade(storage)?;
    set_first_password(storage)
}

fn set_first_password(storage: &StorageHandle) -> Result<()> {
    let password = match env::var(PASSWORD_VARIABLE) {
        Ok(password) if !password.is_empty() => password,
        Ok(_) | Err(VarError::NotPresent) => return Ok(()),
        Err(VarError::NotUnicode(_)) => {
            let message = format!("{PASSWORD_VARIABLE} is not valid UTF-8");
            return Err(Error::new(SqlState::CHARACTER_NOT_IN_REPERTOIRE, message));
        }
    };
    if sql::find_role(storage, POSTGRES)?.is_some_and(|role| role.verifier.is_none()) {
        sql::set_verifier(storage, POSTGRES, &wire::hash_password(&password)?)?;
        tracing::info!("set the password of role \"{POSTGRES}\" from {PASSWORD_VARIABLE}");
    }
    Ok(())
}
