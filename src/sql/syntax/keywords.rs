//! The words that cannot be names without quotes.

/// Whether PostgreSQL refuses `word` as the name of a table or column.
#[rustfmt::skip]
pub fn is_reserved(word: &str) -> bool {
    matches!(
        word,
        "all" | "analyse" | "analyze" | "and" | "any" | "array" | "as" | "asc" | "asymmetric"
        | "both" | "case" | "cast" | "check" | "collate" | "column" | "constraint" | "create"
        | "current_catalog" | "current_date" | "current_role" | "current_time"
        | "current_timestamp" | "current_user" | "default" | "deferrable" | "desc" | "distinct"
        | "do" | "else" | "end" | "except" | "false" | "fetch" | "for" | "foreign" | "from"
        | "grant" | "group" | "having" | "in" | "initially" | "intersect" | "into" | "lateral"
        | "leading" | "limit" | "localtime" | "localtimestamp" | "not" | "null" | "offset" | "on"
        | "only" | "or" | "order" | "placing" | "primary" | "references" | "returning" | "select"
        | "session_user" | "some" | "symmetric" | "system_user" | "table" | "then" | "to"
        | "trailing" | "true" | "union" | "unique" | "user" | "using" | "variadic" | "when"
        | "where" | "window" | "with"
    ) || is_function_only(word)
}

/// Reserved words that may still name a function.
#[rustfmt::skip]
pub fn is_function_only(word: &str) -> bool {
    matches!(
        word,
        "authorization" | "binary" | "collation" | "concurrently" | "cross" | "current_schema"
        | "freeze" | "full" | "ilike" | "inner" | "is" | "isnull" | "join" | "left" | "like"
        | "natural" | "notnull" | "outer" | "overlaps" | "right" | "similar" | "tablesample"
        | "verbose"
    )
}
