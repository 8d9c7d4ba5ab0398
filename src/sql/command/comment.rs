//! COMMENT ON.

use super::require_built_in;
use crate::error::{Error, Result, SqlState};
use crate::sql::Session;
use crate::sql::relation::{Commented, Use};
use crate::sql::syntax::ast::{CommentTarget, RelationKind};

impl Session {
    pub(super) fn comment(&self, target: &CommentTarget, text: Option<&str>) -> Result<()> {
        let (relation, about) = match target {
            CommentTarget::Relation(RelationKind::Index, name) => {
                let table = self.open_table_of_index(name)?;
                let id = table.as_ref().and_then(|table| Some(table.index_named(&name.name)?.id));
                table.zip(id.map(Commented::Index)).ok_or_else(|| {
                    Error::new(
                        SqlState::UNDEFINED_TABLE,
                        format!("relation \"{name}\" does not exist"),
                    )
                })?
            }
            CommentTarget::Relation(kind, name) => {
                let relation = self.open_relation(name, Use::Redefine)?;
                relation.require_kind(*kind)?;
                (relation, Commented::Relation)
            }
            CommentTarget::Column(table, column) => {
                let relation = self.open_table(table, Use::Redefine)?;
                let position = relation.column(column)?;
                (relation, Commented::Column(position))
            }
            CommentTarget::Constraint(table, name) => {
                let relation = self.open_table(table, Use::Redefine)?;
                if !relation.has_constraint(name) {
                    let table = relation.name();
                    let message =
                        format!("constraint \"{name}\" for table \"{table}\" does not exist");
                    return Err(Error::new(SqlState::UNDEFINED_OBJECT, message));
                }
                (relation, Commented::Constraint(name.clone()))
            }
            CommentTarget::Extension(name) => {
                return require_built_in(name)
                    .map(|()| self.notice_comment_not_kept("an extension"));
            }
            CommentTarget::PublicSchema => {
                self.notice_comment_not_kept("a schema");
                return Ok(());
            }
        };
        self.redefine(relation.table.id, |definition| definition.set_comment(about, text)).map(drop)
    }

    /// `pg_dump` writes these comments without being asked to.
    fn notice_comment_not_kept(&self, object: &str) {
        self.notice(SqlState::SUCCESSFUL_COMPLETION, format!("a comment on {object} is not kept"));
    }
}
