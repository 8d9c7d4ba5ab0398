//! The file of figures: one on each line, with tabs between its fields.

use std::fs;

const FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../benches/figures.tsv");
const HEADER: &str =
    "measure\trow\tcolumn\tmedian\tleast\tmost\tunit\trounds\trelease\tdate\tmachine\n";

#[derive(Clone, Debug, PartialEq)]
pub struct Figure {
    pub measure: String,
    pub row: String,
    pub column: String,
    pub median: f64,
    pub range: Option<[f64; 2]>,
    pub unit: String,
    pub rounds: usize,
    pub origin: Origin,
}

/// What was measured, when and where. It is the same for all figures of a measure.
#[derive(Clone, Debug, PartialEq)]
pub struct Origin {
    pub release: String,
    pub date: String,
    pub machine: String,
}

pub fn read() -> Vec<Figure> {
    parse(&fs::read_to_string(FILE).unwrap())
}

pub fn write(figures: &[Figure]) {
    fs::write(FILE, to_text(figures)).unwrap();
}

/// Figures can be compared only within a run, so none of a measure's old ones stays.
pub fn replace(mut all: Vec<Figure>, new: Vec<Figure>) -> Vec<Figure> {
    all.retain(|old| old.measure != new[0].measure);
    all.extend(new);
    all.sort_by(|a, b| a.measure.cmp(&b.measure));
    all
}

pub fn parse(text: &str) -> Vec<Figure> {
    text.lines().skip(1).map(parse_line).collect()
}

fn parse_line(line: &str) -> Figure {
    let fields: Vec<_> = line.split('\t').map(str::to_owned).collect();
    let Ok([measure, row, column, median, least, most, unit, rounds, release, date, machine]) =
        <[String; 11]>::try_from(fields)
    else {
        panic!("a figure must have 11 fields: {line}");
    };
    let number = |text: String| text.parse().unwrap_or_else(|_| panic!("{text:?} in {line}"));
    Figure {
        measure,
        row,
        column,
        median: number(median),
        range: (!least.is_empty()).then(|| [least, most].map(number)),
        unit,
        rounds: number(rounds) as usize,
        origin: Origin { release, date, machine },
    }
}

pub fn to_text(figures: &[Figure]) -> String {
    let line = |Figure { measure, row, column, median, range, unit, rounds, origin }: &Figure| {
        let range = range.map_or("\t".to_owned(), |[least, most]| format!("{least}\t{most}"));
        let Origin { release, date, machine } = origin;
        format!(
            "{measure}\t{row}\t{column}\t{median}\t{range}\t{unit}\t{rounds}\t\
             {release}\t{date}\t{machine}\n"
        )
    };
    HEADER.to_owned() + &figures.iter().map(line).collect::<String>()
}
