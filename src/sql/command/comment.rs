//! COMMENT ON.

use super::drop::open_table_of_index;
use super::require_built_in;
use crate::error::{Error, Result, SqlState};
use crate::sql::Server;
use crate::sql::relation::{Commented, Relations, Use, undefined_relation};
use crate::sql::syntax::ast::{CommentTarget, RelationKind};

pub fn comment(relations: &Relations, target: &CommentTarget, text: Option<&str>) -> Result<()> {
    let (relation, about) = match target {
        CommentTarget::Relation(RelationKind::Index, name) => {
            let table = open_table_of_index(relations, name)?;
            let id = table.as_ref().and_then(|table| Some(table.index_named(&name.name)?.id));
            table.zip(id.map(Commented::Index)).ok_or_else(|| undefined_relation(name))?
        }
        CommentTarget::Relation(kind, name) => {
            let relation = relations.open(name, Use::Redefine)?;
            relation.require_kind(*kind)?;
            (relation, Commented::Relation)
        }
        CommentTarget::Column(table, column) => {
            let relation = relations.open_table(table, Use::Redefine)?;
            let position = relation.column(column)?;
            (relation, Commented::Column(position))
        }
        CommentTarget::Constraint(table, name) => {
            let relation = relations.open_table(table, Use::Redefine)?;
            if !relation.has_constraint(name) {
                let table = relation.name();
                let message = format!("constraint \"{name}\" for table \"{table}\" does not exist");
                return Err(Error::new(SqlState::UNDEFINED_OBJECT, message));
            }
            (relation, Commented::Constraint(name.clone()))
        }
        CommentTarget::Extension(name) => {
            return require_built_in(name)
                .map(|()| notice_comment_not_kept(&*relations.server, "an extension"));
        }
        CommentTarget::PublicSchema => {
            notice_comment_not_kept(&*relations.server, "a schema");
            return Ok(());
        }
    };
    relations.redefine(relation.table.id, |definition| definition.set_comment(about, text))
}

/// `pg_dump` writes these comments without being asked to.
fn notice_comment_not_kept(server: &dyn Server, object: &str) {
    server.inform(format!("a comment on {object} is not kept"));
}
