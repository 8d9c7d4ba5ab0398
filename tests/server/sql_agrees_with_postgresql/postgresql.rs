//! Real PostgreSQL, as the oracle for SQL.

use postgres::{Client, SimpleQueryMessage};

/// The rows and then the count of a statement, or else its SQLSTATE.
pub fn outcome(client: &mut Client, sql: &str) -> Vec<String> {
    let line = |message: &SimpleQueryMessage| match message {
        SimpleQueryMessage::Row(row) => {
            let fields: Vec<_> = (0..row.len()).map(|i| row.get(i).unwrap_or("NULL")).collect();
            Some(fields.join("|"))
        }
        SimpleQueryMessage::CommandComplete(count) => Some(format!("({count} rows)")),
        _ => None,
    };
    match client.simple_query(sql) {
        Ok(messages) => messages.iter().filter_map(line).collect(),
        Err(error) => {
            let code =
                error.code().unwrap_or_else(|| panic!("{sql} lost the connection: {error:?}"));
            vec![format!("ERROR {}", code.code())]
        }
    }
}
