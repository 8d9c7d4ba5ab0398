//! The benchmarks' figures: collected over rounds, kept in `benches/figures.tsv`, and shown in
//! `docs/performance.md`.

mod file;
mod page;

use std::fs;
use std::process::Command;
use std::thread::available_parallelism;

use self::file::{Figure, Origin};
pub use self::page::{PAGE, page_with_figures, write_page};
use crate::{field, stdout_of};

/// The table of one measure. Rows and columns are in the order in which they were first given.
#[derive(Default)]
pub struct Figures(Vec<Cell>);

struct Cell {
    row: String,
    column: String,
    unit: String,
    rounds: Vec<f64>,
}

impl Figures {
    /// One round's value, in a table of one column.
    pub fn add(&mut self, row: &str, value: f64, unit: &str) {
        self.add_in("Measured", row, value, unit);
    }

    pub fn add_in(&mut self, column: &str, row: &str, value: f64, unit: &str) {
        match self.0.iter_mut().find(|cell| cell.row == row && cell.column == column) {
            Some(cell) => cell.rounds.push(value),
            None => {
                let [row, column, unit] = [row, column, unit].map(str::to_owned);
                self.0.push(Cell { row, column, unit, rounds: vec![value] });
            }
        }
    }

    /// Moves these columns to a table of their own.
    pub fn take_columns(&mut self, columns: &[&str]) -> Self {
        Self(self.0.extract_if(.., |cell| columns.contains(&&*cell.column)).collect())
    }

    /// Prints the table. If `record` is set and this is an optimised build, also puts it in place of
    /// the measure's last one, in the file and on the page.
    pub fn report(self, measure: &str, record: bool) {
        let origin = here_and_now();
        let figures: Vec<_> = self.0.into_iter().map(|it| it.summarise(measure, &origin)).collect();
        if figures.is_empty() {
            return;
        }
        println!("\n{}", page::table(measure, &figures, &mut None));
        if record && !cfg!(debug_assertions) {
            file::write(&file::replace(file::read(), figures));
            write_page();
        }
    }
}

impl Cell {
    fn summarise(mut self, measure: &str, origin: &Origin) -> Figure {
        self.rounds.sort_by(f64::total_cmp);
        let (values, last) = (&self.rounds, self.rounds.len() - 1);
        Figure {
            measure: measure.to_owned(),
            median: rounded(values[last / 2].midpoint(values[last.div_ceil(2)])),
            range: (last > 0).then(|| [values[0], values[last]].map(rounded)),
            rounds: values.len(),
            row: self.row,
            column: self.column,
            unit: self.unit,
            origin: origin.clone(),
        }
    }
}

/// To three digits, but to a whole number at the least and to thousandths at the most.
fn rounded(value: f64) -> f64 {
    let scale = 10_f64.powf((2.0 - value.abs().log10().floor()).clamp(0.0, 3.0));
    // Adding zero takes the sign off a negative zero.
    (value * scale).round() / scale + 0.0
}

fn here_and_now() -> Origin {
    let processors = fs::read_to_string("/proc/cpuinfo").unwrap();
    let model = processors.lines().find_map(|line| line.strip_prefix("model name\t: "));
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    Origin {
        release: env!("CARGO_PKG_VERSION").to_owned(),
        date: stdout_of(Command::new("date").arg("+%F").output().unwrap()).trim().to_owned(),
        machine: format!(
            "{} cores of {}, {} GiB, Linux {}",
            available_parallelism().unwrap(),
            model.unwrap_or(std::env::consts::ARCH),
            field("/proc/meminfo", "MemTotal:") >> 20,
            kernel.trim().split('.').take(2).collect::<Vec<_>>().join(".")
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn measured(measure: &str, rounds: &[f64]) -> Vec<Figure> {
        let mut figures = Figures::default();
        for &value in rounds {
            figures.add_in("Ours", "Time", value, "ms");
            figures.add_in("Ratio", "Kept", value / -1e4, "×");
        }
        let [release, date, machine] = ["1.0.0", "2030-01-01", "a box"].map(str::to_owned);
        let origin = Origin { release, date, machine };
        figures.0.into_iter().map(|cell| cell.summarise(measure, &origin)).collect()
    }

    #[test]
    fn a_table_has_the_median_and_the_range_of_each_figure() {
        assert_eq!(
            page::table("grow", &measured("grow", &[12_345.6, 1.234, 2000.0, 1000.0]), &mut None),
            "| | Ours | Ratio |\n\
             |---|---|---|\n\
             | Time | 1,500 ms (1.23 to 12,346) | |\n\
             | Kept | | -0.15× (-1.23 to 0) |\n\n\
             *`grow`, 4 rounds on 2030-01-01. Release 1.0.0, with a box.*\n"
        );
    }

    #[test]
    fn a_run_replaces_only_its_own_measure_in_the_file() {
        let (first, last) = (measured("a", &[1.0]), measured("c", &[3.0, 4.0]));
        let old = [first.clone(), measured("b", &[2.0]), last.clone()].concat();
        let new = measured("b", &[5.0, 6.0])[..1].to_vec();
        let text = file::to_text(&file::replace(old, new.clone()));
        assert_eq!(file::parse(&text), [first, new, last].concat());
    }
}
