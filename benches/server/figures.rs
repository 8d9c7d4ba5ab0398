//! Collects each figure over the rounds, and prints its median and range.

/// Printed when dropped, in the order in which the figures were first given.
#[derive(Default)]
pub struct Figures(Vec<(String, Vec<f64>)>);

impl Figures {
    pub fn add(&mut self, name: impl Into<String>, value: f64) {
        let name = name.into();
        match self.0.iter_mut().find(|(known, _)| *known == name) {
            Some((_, values)) => values.push(value),
            None => self.0.push((name, vec![value])),
        }
    }
}

impl Drop for Figures {
    fn drop(&mut self) {
        for (name, values) in &mut self.0 {
            values.sort_by(f64::total_cmp);
            let last = values.len() - 1;
            let median = values[last / 2].midpoint(values[last.div_ceil(2)]);
            let digits = if median.abs() >= 100.0 { 0 } else { 2 };
            println!(
                "  {name:<64} {median:>9.digits$}  ({:.digits$} to {:.digits$})",
                values[0], values[last]
            );
        }
    }
}

pub fn megabytes(bytes: f64) -> f64 {
    bytes / f64::from(1 << 20)
}
