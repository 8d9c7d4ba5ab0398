//! The manual's tables. Each stands between `<!-- figures: MEASURE -->` and `<!-- end -->`.

use std::fs;

use super::file::{self, Figure, Origin};

pub const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/performance.md");

pub fn write_page() {
    fs::write(PAGE, page_with_figures()).unwrap();
}

/// The page as it should be, with each table made from the file.
pub fn page_with_figures() -> String {
    const START: &str = "<!-- figures: ";
    const END: &str = "<!-- end -->";
    let (old, mut figures) = (fs::read_to_string(PAGE).unwrap(), file::read());
    let mut parts = old.split(START);
    let mut page = parts.next().unwrap().to_owned();
    let mut last_origin = None;
    for part in parts {
        let measure = part.split(' ').next().unwrap();
        let (_, text) = part.split_once(END).unwrap_or_else(|| panic!("{measure} has no {END}"));
        let own: Vec<_> = figures.extract_if(.., |figure| figure.measure == measure).collect();
        page +=
            &format!("{START}{measure} -->\n{}{END}{text}", table(measure, &own, &mut last_origin));
    }
    if let Some(figure) = figures.first() {
        panic!("the page has no place for the figures of {}", figure.measure);
    }
    page
}

/// It names the release and the machine only if they are not those of the last table.
pub fn table(measure: &str, figures: &[Figure], last_origin: &mut Option<String>) -> String {
    let Some(rounds) = figures.iter().map(|figure| figure.rounds).min() else {
        return format!("*`{measure}` has not been run.*\n");
    };
    let columns = distinct(figures.iter().map(|figure| &*figure.column));
    let mut table =
        format!("| | {} |\n|{}\n", columns.join(" | "), "---|".repeat(columns.len() + 1));
    for row in distinct(figures.iter().map(|figure| &*figure.row)) {
        table += &format!("| {row} |");
        for &column in &columns {
            let figure = figures.iter().find(|it| it.row == row && it.column == column);
            table += &figure.map_or(" |".to_owned(), |figure| format!(" {} |", cell(figure)));
        }
        table += "\n";
    }
    let Origin { release, date, machine } = &figures[0].origin;
    let rounds = if rounds == 1 { "1 round".to_owned() } else { format!("{rounds} rounds") };
    let origin = format!(" Release {release}, with {machine}.");
    let is_new = last_origin.replace(origin.clone()).is_none_or(|last| last != origin);
    format!("{table}\n*`{measure}`, {rounds} on {date}.{}*\n", if is_new { &origin } else { "" })
}

fn distinct<'a>(names: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    names.fold(Vec::new(), |mut seen, name| {
        if !seen.contains(&name) {
            seen.push(name);
        }
        seen
    })
}

fn cell(Figure { median, range, unit, .. }: &Figure) -> String {
    let space = if matches!(&**unit, "" | "%" | "×" | "MB") { "" } else { " " };
    let range = range.filter(|[least, most]| least != most).map(|range| range.map(with_commas));
    let range = range.map(|[least, most]| format!(" ({least} to {most})"));
    format!("{}{space}{unit}{}", with_commas(*median), range.unwrap_or_default())
}

/// A figure of 1,000 or more is a whole number.
fn with_commas(value: f64) -> String {
    if value.abs() < 1000.0 || !value.is_finite() {
        return value.to_string();
    }
    format!("{},{:03}", with_commas((value / 1000.0).trunc()), value.abs() % 1000.0)
}
