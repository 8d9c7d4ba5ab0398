//! CREATE, ALTER and DROP ROLE.

use crate::error::{Error, Result, SqlState};
use crate::sql::relation::Relations;
use crate::sql::roles::{FIRST_SUPERUSER, Role, Roles, undefined_role};
use crate::sql::syntax::ast::{RoleChange, RoleOptions};
use crate::sql::{Server, Session};
use crate::storage::TableLockMode;

pub fn change_role(session: &Session, change: &RoleChange) -> Result<&'static str> {
    let tag = match change {
        RoleChange::Create(..) => "CREATE ROLE",
        RoleChange::Alter(..) => "ALTER ROLE",
        RoleChange::Drop { .. } => "DROP ROLE",
    };
    session.block.require_writable(tag)?;
    let roles = Roles::open(&session.storage, TableLockMode::Write)?;
    match change {
        RoleChange::Create(name, options) => create_role(session, &roles, name, options)?,
        RoleChange::Alter(name, options) => alter_role(session, &roles, name.as_deref(), options)?,
        RoleChange::Drop { names, if_exists } => {
            session.role.require_superuser("drop role")?;
            names
                .iter()
                .try_for_each(|name| drop_role(&session.relations, &roles, name, *if_exists))?;
        }
    }
    Ok(tag)
}

/// The outer `None` means that the options do not mention a password.
fn verifier(server: &dyn Server, options: &RoleOptions) -> Result<Option<Option<String>>> {
    Ok(match options.password.as_ref().map(Option::as_deref) {
        None => None,
        Some(None) => Some(None),
        Some(Some("")) => {
            let message = "empty string is not a valid password, clearing password";
            server.inform(message);
            Some(None)
        }
        Some(Some(password)) => Some(Some(server.hash_password(password)?)),
    })
}

fn create_role(session: &Session, roles: &Roles, name: &str, options: &RoleOptions) -> Result<()> {
    session.role.require_superuser("create role")?;
    if name.starts_with("pg_") || matches!(name, "public" | "none") {
        let message = format!("role name \"{name}\" is reserved");
        return Err(Error::new(SqlState::RESERVED_NAME, message));
    }
    let role = Role {
        oid: roles.next_oid()?,
        name: name.to_owned(),
        superuser: options.superuser == Some(true),
        can_login: options.login == Some(true),
        verifier: verifier(&*session.server, options)?.flatten(),
    };
    roles.insert(&role).map_err(|error| match error.code {
        SqlState::UNIQUE_VIOLATION => {
            Error::new(SqlState::DUPLICATE_OBJECT, format!("role \"{name}\" already exists"))
        }
        _ => error,
    })
}

fn alter_role(
    session: &Session,
    roles: &Roles,
    name: Option<&str>,
    options: &RoleOptions,
) -> Result<()> {
    let caller = session.role.current()?;
    let name = name.unwrap_or(&caller.name);
    let verifier = verifier(&*session.server, options)?;
    let found = roles.change(name, |role| {
        // Anyone may change their own password. The oid decides: a name may have been reused.
        if role.oid != caller.oid || options.superuser.is_some() || options.login.is_some() {
            session.role.require_superuser("alter role")?;
        }
        if role.oid == FIRST_SUPERUSER && options.superuser == Some(false) {
            let message = "permission denied to alter role";
            return Err(Error::new(SqlState::FEATURE_NOT_SUPPORTED, message)
                .with_detail("The first superuser must stay a superuser."));
        }
        Ok(Some(Role {
            superuser: options.superuser.unwrap_or(role.superuser),
            can_login: options.login.unwrap_or(role.can_login),
            verifier: verifier.clone().unwrap_or(role.verifier),
            ..role
        }))
    })?;
    if found { Ok(()) } else { Err(undefined_role(name)) }
}

fn drop_role(relations: &Relations, roles: &Roles, name: &str, if_exists: bool) -> Result<()> {
    let found = roles.change(name, |role| {
        if role.oid == relations.role.oid() {
            return Err(Error::new(SqlState::OBJECT_IN_USE, "current user cannot be dropped"));
        }
        // The first superuser always owns the table of roles.
        let Some(owned) = relations.all()?.into_iter().find(|r| r.owner == role.oid) else {
            return Ok(None);
        };
        let message =
            format!("role \"{name}\" cannot be dropped because some objects depend on it");
        let detail = format!("owner of {} {}", owned.noun(), owned.name());
        Err(Error::new(SqlState::DEPENDENT_OBJECTS_STILL_EXIST, message).with_detail(detail))
    })?;
    if found { Ok(()) } else { relations.server.skip_or_fail(if_exists, undefined_role(name)) }
}
