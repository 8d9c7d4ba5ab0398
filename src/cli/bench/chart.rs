//! A run as one SVG file: panels over one time axis, with the resizes marked.
//!
//! Every axis starts at zero, so that no dip or gain looks larger than it is. The few elements
//! needed are written directly: a plotting crate has no marks or labels that span panels.

use super::report::{LoadSample, Resize, RunReport};
use crate::cli::output::{count, milliseconds};
use crate::cli::records::Printed;
use crate::sizing::{ResizeOutcome, approximate_size};

const WIDTH: f64 = 900.0;
const LEFT: f64 = 78.0;
const RIGHT: f64 = WIDTH - 28.0;
/// Where the resizes' labels begin.
const LABELS_TOP: f64 = 92.0;
const PANELS_TOP: f64 = 124.0;
/// The room above each panel, for its title.
const TITLE_HEIGHT: f64 = 34.0;
const PANEL_HEIGHTS: [f64; 4] = [112.0, 132.0, 84.0, 84.0];

const INK: &str = "#1f2328";
const MUTED: &str = "#59636e";
const GRID: &str = "#e4e8ec";
const BLUE: &str = "#0969da";
const GREEN: &str = "#1a7f37";
const PURPLE: &str = "#8250df";
const TEAL: &str = "#1b7c83";
const ORANGE: &str = "#bc4c00";

/// Seconds and values. A value that is missing breaks the line.
type Points = Vec<(f64, Option<f64>)>;

pub fn draw(report: &RunReport) -> String {
    let [memory, throughput, latency, hits] = PANEL_HEIGHTS;
    // Only a run's own clients know their latency.
    let latency = (!report.is_watch()).then_some(latency);
    let heights = [memory, throughput, hits].into_iter().chain(latency);
    let bottom = PANELS_TOP + heights.map(|height| height + TITLE_HEIGHT).sum::<f64>();
    let height = bottom + 40.0;
    let mut chart = Chart { svg: String::new(), seconds: report.seconds.max(1.0), top: PANELS_TOP };
    chart.add(format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="system-ui, Segoe UI, Helvetica, Arial, sans-serif" font-size="12">"#
    ));
    chart.add("<title>Pool size, throughput, latency and hit ratio over time</title>".into());
    chart.add(format!(r#"<rect width="{WIDTH}" height="{height}" rx="8" fill="white"/>"#));
    chart.heading(report);

    let series = |value: fn(&LoadSample) -> Option<f64>| per_interval(&report.samples, value);
    chart.memory_panel(report, memory);
    chart.panel("Transactions per second", throughput, GREEN, &series(|s| Some(s.tps)), |tps| {
        if tps >= 1000.0 { format!("{}k", trim(tps / 1000.0)) } else { trim(tps) }
    });
    if let Some(height) = latency {
        let label = |ms| format!("{} ms", trim(ms));
        chart.panel("p99 latency", height, PURPLE, &series(|s| s.p99_ms), label);
    }
    let percentages = series(|s| s.hit_ratio.map(|ratio| ratio * 100.0));
    let axis = chart.axis("Hit ratio", hits, Axis { step: 50.0, steps: 2 }, |n| format!("{n}%"));
    chart.series(&percentages, &axis, TEAL);

    chart.time_axis(bottom);
    chart.mark_resizes(&report.resizes, bottom);
    chart.svg + "</svg>\n"
}

struct Chart {
    svg: String,
    seconds: f64,
    /// Where the next panel begins.
    top: f64,
}

/// Gridlines at zero and each multiple of `step`.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Axis {
    step: f64,
    steps: u32,
}

impl Axis {
    /// The finest axis with a step among `round` that reaches `max` in at most `most` steps.
    fn reaching(max: f64, most: u32, mut round: impl Iterator<Item = f64>) -> Self {
        let step = round.find(|step| step * f64::from(most) >= max).expect("the steps never end");
        Self { step, steps: ((max / step).ceil() as u32).max(1) }
    }
}

fn decimal_steps(first_power: i32) -> impl Iterator<Item = f64> {
    (first_power..).flat_map(|power| [1.0, 2.0, 5.0].map(|digit| digit * 10_f64.powi(power)))
}

/// Turns a panel's values into heights on the page.
struct Scale {
    zero: f64,
    per_unit: f64,
}

impl Scale {
    fn y(&self, value: f64) -> f64 {
        self.zero - value * self.per_unit
    }
}

impl Chart {
    fn add(&mut self, element: String) {
        self.svg += &element;
        self.svg.push('\n');
    }

    fn x(&self, second: f64) -> f64 {
        LEFT + (RIGHT - LEFT) * (second / self.seconds).min(1.0)
    }

    fn text(&mut self, (x, y): (f64, f64), colour: &str, style: &str, text: &str) {
        let text = text.replace('&', "&amp;").replace('<', "&lt;");
        self.add(format!(r#"<text x="{x:.1}" y="{y:.1}" fill="{colour}" {style}>{text}</text>"#));
    }

    fn heading(&mut self, report: &RunReport) {
        let title = match report.resizes.is_empty() {
            true => "elasticbuf under load",
            false => "Resizing shared_buffers under load",
        };
        let balances = match report.balances {
            Some(check) if check.agree => "; balances agree",
            Some(_) => "; BALANCES NOT CONFIRMED",
            None => "",
        };
        self.text((24.0, 32.0), INK, r#"font-size="18" font-weight="600""#, title);
        self.text((24.0, 52.0), MUTED, "", &format!("Load: {}", report.load()));
        self.text(
            (24.0, 69.0),
            MUTED,
            "",
            &format!("Transactions: {}{balances}", report.outcome()),
        );
    }

    /// Begins the next panel, with its title and gridlines.
    fn axis(
        &mut self,
        title: &str,
        height: f64,
        axis: Axis,
        label: impl Fn(f64) -> String,
    ) -> Scale {
        self.text((24.0, self.top + 21.0), INK, r#"font-size="13" font-weight="600""#, title);
        self.top += TITLE_HEIGHT + height;
        let scale =
            Scale { zero: self.top, per_unit: height / (axis.step * f64::from(axis.steps)) };
        for value in (0..=axis.steps).map(|step| f64::from(step) * axis.step) {
            let y = scale.y(value);
            let (colour, label) =
                if value == 0.0 { (MUTED, "0".into()) } else { (GRID, label(value)) };
            self.add(format!(r#"<path d="M{LEFT} {y:.1}H{RIGHT}" stroke="{colour}"/>"#));
            self.text((LEFT - 8.0, y + 4.0), MUTED, r#"text-anchor="end" font-size="11""#, &label);
        }
        scale
    }

    fn panel(
        &mut self,
        title: &str,
        height: f64,
        colour: &str,
        points: &Points,
        label: fn(f64) -> String,
    ) {
        let axis = Axis::reaching(highest(points), 4, decimal_steps(-2));
        let scale = self.axis(title, height, axis, label);
        self.series(points, &scale, colour);
    }

    fn memory_panel(&mut self, report: &RunReport, height: f64) {
        let (pool, resident) = memory_series(report);
        let powers_of_two = (17..).map(|power| 2_f64.powi(power));
        let axis = Axis::reaching(highest(&pool).max(highest(&resident)), 5, powers_of_two);
        let legend_y = self.top + 21.0;
        let scale = self.axis("Memory", height, axis, |bytes| approximate_size(bytes as u64));
        self.series(&pool, &scale, BLUE);
        let dashed =
            format!(r#"fill="none" stroke="{INK}" stroke-width="1.3" stroke-dasharray="4 3""#);
        for (line, _) in self.runs(&resident, &scale) {
            self.add(format!(r#"<path d="{line}" {dashed}/>"#));
        }
        let solid = format!(r#"stroke="{BLUE}" stroke-width="2""#);
        for (x, style, label) in [(100.0, solid, "pool"), (164.0, dashed, "resident")] {
            self.add(format!(r#"<path d="M{x} {}h18" {style}/>"#, legend_y - 4.0));
            self.text((x + 23.0, legend_y), MUTED, "", label);
        }
    }

    /// A line, over a tint down to zero.
    fn series(&mut self, points: &Points, scale: &Scale, colour: &str) {
        for (line, first_x) in self.runs(points, scale) {
            let zero = scale.zero;
            self.add(format!(
                r#"<path d="{line}V{zero}H{first_x:.1}Z" fill="{colour}" opacity="0.12"/>"#
            ));
            self.add(format!(
                r#"<path d="{line}" fill="none" stroke="{colour}" stroke-width="2" stroke-linejoin="round"/>"#
            ));
        }
    }

    /// The path of each unbroken run of points, and the x at which it begins.
    fn runs(&self, points: &Points, scale: &Scale) -> Vec<(String, f64)> {
        let runs = points.split(|(_, value)| value.is_none()).filter(|run| !run.is_empty());
        let place = |&(second, value): &(f64, Option<f64>)| {
            format!("{:.1} {:.1}", self.x(second), scale.y(value.unwrap_or_default()))
        };
        let path = |run: &[_]| format!("M{}", run.iter().map(place).collect::<Vec<_>>().join("L"));
        runs.map(|run| (path(run), self.x(run[0].0))).collect()
    }

    fn time_axis(&mut self, bottom: f64) {
        let axis = Axis::reaching(self.seconds, 10, decimal_steps(0));
        let last = self.seconds;
        for second in
            (0..=axis.steps).map(|step| f64::from(step) * axis.step).filter(|&s| s <= last)
        {
            let x = self.x(second);
            self.add(format!(r#"<path d="M{x:.1} {bottom}v5" stroke="{MUTED}"/>"#));
            let label = format!("{} s", count(second as u64));
            self.text((x, bottom + 20.0), MUTED, r#"text-anchor="middle" font-size="11""#, &label);
        }
    }

    /// A band as wide as each resize was long. Of a crowd, only those with room get a label.
    fn mark_resizes(&mut self, resizes: &[Resize], bottom: f64) {
        const HALF_LABEL: f64 = 62.0;
        let mut free_from = 0.0;
        for resize in resizes {
            let x = self.x(resize.second);
            let (width, top) = (self.x(resize.end()) - x, LABELS_TOP + 30.0);
            self.add(format!(
                r#"<rect x="{x:.1}" y="{top}" width="{width:.1}" height="{}" fill="{ORANGE}" opacity="0.16"/>"#,
                bottom - top
            ));
            self.add(format!(r#"<path d="M{x:.1} {top}V{bottom}" stroke="{ORANGE}"/>"#));
            let middle = (x + width / 2.0).clamp(HALF_LABEL, WIDTH - HALF_LABEL);
            if middle - HALF_LABEL >= free_from {
                free_from = middle + HALF_LABEL;
                let (what, how) = resize.caption();
                let centred = r#"text-anchor="middle""#;
                let bold = format!(r#"{centred} font-weight="600""#);
                self.text((middle, LABELS_TOP + 9.0), ORANGE, &bold, &what);
                self.text((middle, LABELS_TOP + 24.0), ORANGE, centred, &how);
            }
        }
    }
}

impl Resize {
    fn end(&self) -> f64 {
        self.second
            + self.record.as_ref().map_or(0.0, |Printed(record)| record.duration.as_secs_f64())
    }

    fn caption(&self) -> (String, String) {
        let Some(Printed(record)) = &self.record else {
            return (format!("resize to {}", self.requested), "refused".to_owned());
        };
        let verb = if record.job.target_size_bytes < record.job.old_size_bytes {
            "shrink"
        } else {
            "grow"
        };
        let how = match record.outcome {
            ResizeOutcome::Done => format!("took {}", milliseconds(record.duration_ms())),
            outcome => outcome.name().to_owned(),
        };
        (format!("{verb} to {}", approximate_size(record.job.target_size_bytes)), how)
    }
}

/// Each sample describes the whole interval before it, so it is drawn as a step across that.
fn per_interval(samples: &[LoadSample], value: fn(&LoadSample) -> Option<f64>) -> Points {
    let starts = [0.0].into_iter().chain(samples.iter().map(|sample| sample.second));
    let steps = starts.zip(samples).map(|(start, s)| [(start, value(s)), (s.second, value(s))]);
    steps.flatten().collect()
}

/// The pool's size and the resident memory: the samples, and the readings around each resize.
fn memory_series(report: &RunReport) -> (Points, Points) {
    let mut readings =
        vec![(0.0, report.initial_shared_buffers_bytes, report.initial_resident_bytes)];
    // A sample is read a little after its time, so it could fall on the wrong side of a near edge.
    let clear = |sample: &&LoadSample| {
        let mut edges = report.resizes.iter().flat_map(|resize| [resize.second, resize.end()]);
        edges.all(|edge| (edge - sample.second).abs() > 0.25)
    };
    let samples = report.samples.iter().filter(clear);
    readings.extend(samples.map(|s| (s.second, s.shared_buffers_bytes, s.resident_bytes)));
    for resize in &report.resizes {
        let Some(Printed(record)) = &resize.record else { continue };
        readings.extend(
            resize.resident_before_bytes.map(|b| (resize.second, record.job.old_size_bytes, b)),
        );
        readings
            .extend(resize.resident_after_bytes.map(|b| (resize.end(), record.new_size_bytes, b)));
    }
    readings.sort_by(|a, b| a.0.total_cmp(&b.0));
    let point = |second, bytes: u64| (second, Some(bytes as f64));
    // Memory comes and goes slice by slice, but the pool's size changes in one step.
    let steps = readings.windows(2).map(|pair| pair.iter().map(|&(at, ..)| point(at, pair[0].1)));
    let last = readings.last().map(|&(at, pool, _)| point(at, pool));
    let resident = readings.iter().map(|&(at, _, resident)| point(at, resident));
    (steps.flatten().chain(last).collect(), resident.collect())
}

fn highest(points: &Points) -> f64 {
    points.iter().filter_map(|(_, value)| *value).fold(0.0, f64::max)
}

/// Without the noise that repeated addition leaves in the last digits.
fn trim(number: f64) -> String {
    ((number * 1000.0).round() / 1000.0).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_axis_reaches_the_highest_value_in_round_steps() {
        let cases =
            [(0.0, 0.01, 1), (0.7, 0.2, 4), (40_000.0, 10_000.0, 4), (40_001.0, 20_000.0, 3)];
        for (max, step, steps) in cases {
            assert_eq!(Axis::reaching(max, 4, decimal_steps(-2)), Axis { step, steps });
        }
    }

    #[test]
    fn a_second_without_a_value_is_a_gap_and_not_a_zero() {
        let chart = Chart { svg: String::new(), seconds: RIGHT - LEFT, top: 0.0 };
        let points = vec![(0.0, Some(1.0)), (1.0, Some(2.0)), (2.0, None), (3.0, Some(1.0))];
        let runs = chart.runs(&points, &Scale { zero: 10.0, per_unit: 1.0 });
        assert_eq!(runs, [("M78.0 9.0L79.0 8.0".into(), 78.0), ("M81.0 9.0".into(), 81.0)]);
    }
}
