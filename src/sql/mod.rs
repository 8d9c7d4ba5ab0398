//! Parsing, planning and executing SQL.
