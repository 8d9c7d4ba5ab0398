//! The names that PostgreSQL gives to indexes, constraints and sequences.

use crate::error::Result;
use crate::sql::syntax::MAX_NAME_BYTES;

/// Such as `t_pkey`, `t_a_b_key` or `t_id_seq`, with a number if that is taken.
pub fn choose_name<'c>(
    table: &str,
    columns: impl IntoIterator<Item = &'c str>,
    label: &str,
    is_taken: impl Fn(&str) -> Result<bool>,
) -> Result<String> {
    let columns: String = columns.into_iter().flat_map(|column| ["_", column]).collect();
    let (mut name, mut number) = (fit_name(table, &columns, label), 0);
    while is_taken(&name)? {
        number += 1;
        name = fit_name(table, &columns, &format!("{label}{number}"));
    }
    Ok(name)
}

/// Joins the parts, shortening the longer of the first two until the name fits.
fn fit_name(table: &str, columns: &str, label: &str) -> String {
    let (mut table, mut columns) = (table.to_owned(), columns.to_owned());
    while table.len() + columns.len() + 1 + label.len() > MAX_NAME_BYTES {
        if table.len() >= columns.len() { &mut table } else { &mut columns }.pop();
    }
    format!("{table}{columns}_{label}")
}
