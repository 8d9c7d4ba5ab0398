//! COPY between a table and the client. The formats are in [`crate::sql::copy`].

use crate::error::{Error, Result, SqlState};
use crate::sql::copy::{Argument, Direction, Options, Reader, Writer};
use crate::sql::exec::{Executor, Inserter, RowQueue, Rows};
use crate::sql::interface::Client;
use crate::sql::plan::{BoundTarget, Root};
use crate::sql::syntax::ast::{self, CopyDirection, OptionValue};
use crate::sql::types::Value;
use crate::sql::{Session, bind};

fn options(copy: &ast::Copy, direction: Direction, columns: &[String]) -> Result<Options> {
    let option = |(name, value): &(ast::Ident, OptionValue)| {
        let argument = match value.clone() {
            OptionValue::Absent => Argument::None,
            OptionValue::Text(text) => Argument::Word(text),
            OptionValue::Columns(names) => Argument::List(names),
            OptionValue::Star => Argument::Star,
        };
        (name.text.clone(), argument)
    };
    Options::parse(&copy.options.iter().map(option).collect::<Vec<_>>(), direction, columns)
}

/// Returns the number of rows.
pub fn copy(session: &Session, copy: &ast::Copy, client: &mut dyn Client) -> Result<u64> {
    match &copy.direction {
        CopyDirection::In { table, columns } => {
            session.block.require_writable("COPY FROM")?;
            copy_in(session, copy, &bind::copy_target(session, table, columns)?, client)
        }
        CopyDirection::Out(query) => copy_out(session, copy, query, client),
    }
}

fn copy_in(
    session: &Session,
    copy: &ast::Copy,
    bound: &BoundTarget,
    client: &mut dyn Client,
) -> Result<u64> {
    let target = &bound.target;
    let columns = &target.relation.columns;
    let names: Vec<_> = target.given.iter().map(|&at| columns[at].name.clone()).collect();
    // FREEZE is a hint. Without it rows are merely hidden from older snapshots, as usual.
    let options = options(copy, Direction::From, &names)?;
    let mut reader = Reader::new(options, target.relation.name(), names);
    let mut executor = Executor::for_target(session, bound);
    let mut inserter = Inserter::new(target);
    client.begin_copy_in(target.given.len())?;
    let mut more = true;
    while more {
        match client.copy_in()? {
            Some(data) => reader.feed(data),
            None => {
                reader.finish();
                more = false;
            }
        }
        while reader.next_row()? {
            inserter.begin_row(&mut executor).map_err(|error| reader.in_line(error))?;
            for (field, &column) in target.given.iter().enumerate() {
                if let Some(text) = reader.field(field) {
                    let encode =
                        |bytes: &mut _| columns[column].ty.encode_text(text, session, bytes);
                    inserter
                        .row
                        .set_with(column, encode)
                        .map_err(|e| reader.in_column(e, field))?;
                }
            }
            inserter.insert_row(&mut executor).map_err(|error| reader.in_line(error))?;
        }
    }
    inserter.finish(session)
}

fn copy_out(
    session: &Session,
    copy: &ast::Copy,
    query: &ast::Query,
    client: &mut dyn Client,
) -> Result<u64> {
    let bound = bind::query(session, query, Vec::new())?;
    if !bound.parameters.is_empty() {
        let message = format!("there is no parameter ${}", bound.parameters.len());
        return Err(Error::new(SqlState::UNDEFINED_PARAMETER, message));
    }
    let Some(columns) = bound.columns else {
        let message = "COPY query must have a RETURNING clause";
        return Err(Error::new(SqlState::FEATURE_NOT_SUPPORTED, message));
    };
    let (names, types): (Vec<_>, Vec<_>) = columns.into_iter().map(|c| (c.name, c.ty)).unzip();
    let options = options(copy, Direction::To, &names)?;
    let mut executor = Executor::for_plan(session, &bound.plan, Vec::new())?;
    client.begin_copy_out(names.len())?;

    let mut writer = Writer::new(options, names, types);
    let mut line = Vec::new();
    writer.header(&mut line)?;
    if !line.is_empty() {
        client.copy_out(&line)?;
    }
    let mut count = 0;
    let mut send = |row: &[Value]| {
        line.clear();
        writer.row(row, session, &mut line)?;
        count += 1;
        client.copy_out(&line)
    };
    if let Root::Select(select) = &bound.plan.root {
        let mut rows = Rows::open(&mut executor, select)?;
        while let Some(row) = rows.next(&mut executor, select)? {
            send(row)?;
        }
    } else {
        let mut returned = RowQueue::new(&executor);
        executor.modify(&bound.plan.root, &mut returned)?;
        let mut rows = returned.finish(&executor)?;
        while let Some(row) = rows.next(&executor)? {
            send(&row)?;
        }
    }
    client.end_copy_out().map(|()| count)
}
