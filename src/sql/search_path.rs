//! Where a name without a schema is looked for.

/// The schemas in the setting `search_path` that exist, in its order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SearchPath(&'static [&'static str]);

impl SearchPath {
    pub fn of(setting: &str) -> Self {
        let mut is_quoted = false;
        let items = setting.split(move |letter| {
            is_quoted ^= letter == '"';
            letter == ',' && !is_quoted
        });
        let place_of = |schema: &str| {
            items.clone().map(str::trim_ascii).position(|item| match item.strip_prefix('"') {
                Some(quoted) => quoted.strip_suffix('"') == Some(schema),
                None => item.eq_ignore_ascii_case(schema),
            })
        };
        Self(match (place_of("public"), place_of("pg_catalog")) {
            (None, None) => &[],
            (Some(_), None) => &["public"],
            (None, Some(_)) => &["pg_catalog"],
            (Some(public), Some(catalog)) if public < catalog => &["public", "pg_catalog"],
            (Some(_), Some(_)) => &["pg_catalog", "public"],
        })
    }

    pub fn listed(self) -> &'static [&'static str] {
        self.0
    }

    /// The catalog comes first unless it is listed.
    pub fn searched(self) -> impl Iterator<Item = &'static str> {
        let implicit = (!self.0.contains(&"pg_catalog")).then_some("pg_catalog");
        implicit.into_iter().chain(self.0.iter().copied())
    }

    /// No name is in both schemas, so their order does not matter here.
    pub fn includes(self, schema: &str) -> bool {
        self.searched().any(|searched| searched == schema)
    }

    /// Where a new table goes.
    pub fn current(self) -> Option<&'static str> {
        self.0.first().copied()
    }
}
