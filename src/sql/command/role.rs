//! CREATE, ALTER and DROP ROLE.

use crate::error::{Error, Result, SqlState};
use crate::sql::Session;
use crate::sql::roles::{FIRST_SUPERUSER, Role, Roles, undefined_role};
use crate::sql::syntax::ast::{RoleChange, RoleOptions};
use crate::storage::TableLockMode;

impl Session {
    pub(super) fn change_role(&self, change: &RoleChange) -> Result<&'static str> {
        let tag = match change {
            RoleChange::Create(..) => "CREATE ROLE",
            RoleChange::Alter(..) => "ALTER ROLE",
            RoleChange::Drop { .. } => "DROP ROLE",
        };
        self.require_writable(tag)?;
        let roles = Roles::open(self.storage(), TableLockMode::Write)?;
        match change {
            RoleChange::Create(name, options) => self.create_role(&roles, name, options)?,
            RoleChange::Alter(name, options) => {
                self.alter_role(&roles, name.as_deref(), options)?
            }
            RoleChange::Drop { names, if_exists } => {
                self.require_superuser("drop role")?;
                names.iter().try_for_each(|name| self.drop_role(&roles, name, *if_exists))?;
            }
        }
        Ok(tag)
    }

    /// The outer `None` means that the options do not mention a password.
    fn verifier(&self, options: &RoleOptions) -> Result<Option<Option<String>>> {
        Ok(match options.password.as_ref().map(Option::as_deref) {
            None => None,
            Some(None) => Some(None),
            Some(Some("")) => {
                let message = "empty string is not a valid password, clearing password";
                self.notice(SqlState::SUCCESSFUL_COMPLETION, message);
                Some(None)
            }
            Some(Some(password)) => Some(Some(self.server().hash_password(password)?)),
        })
    }

    fn create_role(&self, roles: &Roles, name: &str, options: &RoleOptions) -> Result<()> {
        self.require_superuser("create role")?;
        if name.starts_with("pg_") || matches!(name, "public" | "none") {
            return Err(Error::new(
                SqlState::RESERVED_NAME,
                format!("role name \"{name}\" is reserved"),
            ));
        }
        let role = Role {
            oid: roles.next_oid()?,
            name: name.to_owned(),
            superuser: options.superuser == Some(true),
            can_login: options.login == Some(true),
            verifier: self.verifier(options)?.flatten(),
        };
        roles.insert(&role).map_err(|error| match error.code {
            SqlState::UNIQUE_VIOLATION => {
                Error::new(SqlState::DUPLICATE_OBJECT, format!("role \"{name}\" already exists"))
            }
            _ => error,
        })
    }

    fn alter_role(&self, roles: &Roles, name: Option<&str>, options: &RoleOptions) -> Result<()> {
        let caller = self.caller()?;
        let name = name.unwrap_or(&caller.name);
        let verifier = self.verifier(options)?;
        let found = roles.change(name, |role| {
            // Anyone may change their own password. The oid decides: a name may have been reused.
            if role.oid != caller.oid || options.superuser.is_some() || options.login.is_some() {
                self.require_superuser("alter role")?;
            }
            if role.oid == FIRST_SUPERUSER && options.superuser == Some(false) {
                return Err(Error::new(
                    SqlState::FEATURE_NOT_SUPPORTED,
                    "permission denied to alter role",
                )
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

    fn drop_role(&self, roles: &Roles, name: &str, if_exists: bool) -> Result<()> {
        let found = roles.change(name, |role| {
            if role.oid == self.role_oid() {
                return Err(Error::new(SqlState::OBJECT_IN_USE, "current user cannot be dropped"));
            }
            // The first superuser always owns the table of roles.
            let Some(owned) = self.relations()?.into_iter().find(|r| r.owner == role.oid) else {
                return Ok(None);
            };
            let message =
                format!("role \"{name}\" cannot be dropped because some objects depend on it");
            Err(Error::new(SqlState::DEPENDENT_OBJECTS_STILL_EXIST, message).with_detail(format!(
                "owner of {} {}",
                owned.noun(),
                owned.name()
            )))
        })?;
        if found { Ok(()) } else { self.skip_or_fail(if_exists, undefined_role(name)) }
    }
}
