//! The day as an SVG file: for each host, its memory above its reads from the disk.

use crate::HOSTS;
use crate::day::{MAX_MB, Sample, pods_of};

const WIDTH: f64 = 900.0;
const HEIGHT: f64 = 470.0;
const PANEL_WIDTH: f64 = 360.0;

const MUTED: &str = "#59636e";
const GRID: &str = "#e4e8ec";
const BLUE: &str = "#0969da";
const GREEN: &str = "#1a7f37";
const ORANGE: &str = "#bc4c00";

/// A name, a colour, and a value at each sample.
type Series<'a> = (&'a str, &'a str, &'a dyn Fn(&Sample) -> f64);

pub fn draw(samples: &[Sample]) -> String {
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" width="{WIDTH}" height="{HEIGHT}" font-family="system-ui, Helvetica, Arial, sans-serif" font-size="12" fill="#1f2328">
<title>The memory limit, the pool and the reads from the disk through a day</title>
<rect width="{WIDTH}" height="{HEIGHT}" rx="8" fill="white"/>
"##
    );
    let reads =
        |sample: &Sample, pod: usize| sample.pods[pod].disk_reads - samples[0].pods[pod].disk_reads;
    let last = &samples[samples.len() - 1];
    let most_reads = (0..last.pods.len()).map(|pod| reads(last, pod) as u64).fold(1, u64::max);
    for (host, name) in HOSTS.into_iter().enumerate() {
        let ([scaled, fixed], left) = (pods_of(host), 65.0 + host as f64 * WIDTH / 2.0);
        svg += &text(left, 28.0, r#"font-size="15" font-weight="600""#, name);
        svg += &Panel { left, top: 64.0, height: 190.0, most: MAX_MB, unit: "MB" }.draw(
            samples,
            "Memory",
            &[
                ("data in use", MUTED, &|it| it.in_use_mb),
                ("limit", BLUE, &|it| it.pods[scaled].limit_mb),
                ("pool", GREEN, &|it| it.pods[scaled].pool_mb),
            ],
        );
        let most = most_reads.next_multiple_of(40_000) / 1000;
        svg += &Panel { left, top: 312.0, height: 120.0, most, unit: "k" }.draw(
            samples,
            "Disk reads so far",
            &[
                ("fixed pod", MUTED, &|it| reads(it, fixed) / 1000.0),
                ("scaled pod", ORANGE, &|it| reads(it, scaled) / 1000.0),
            ],
        );
    }
    svg + "</svg>\n"
}

/// Its vertical axis runs from zero to `most`.
struct Panel {
    left: f64,
    top: f64,
    height: f64,
    most: u64,
    unit: &'static str,
}

impl Panel {
    fn draw(&self, samples: &[Sample], title: &str, all_series: &[Series]) -> String {
        let Self { left, top, height, most, unit } = *self;
        let x = |hour: f64| left + PANEL_WIDTH * hour / 24.0;
        let y = |value: f64| top + height * (1.0 - value / most as f64);
        let label = |anchor| format!(r#"fill="{MUTED}" text-anchor="{anchor}""#);
        let mut svg = text(left, top - 12.0, r#"font-weight="600""#, title);
        for value in (0..=4).map(|step| most * step / 4) {
            let y = y(value as f64);
            svg += &format!("<path d=\"M{left} {y:.1}h{PANEL_WIDTH}\" stroke=\"{GRID}\"/>\n");
            svg += &text(left - 8.0, y + 4.0, &label("end"), &format!("{value}{unit}"));
        }
        for hour in [0.0, 6.0, 12.0, 18.0, 24.0] {
            svg += &text(x(hour), top + height + 18.0, &label("middle"), &format!("{hour}:00"));
        }
        for (place, (name, colour, value)) in all_series.iter().enumerate() {
            let points = samples.iter().map(|it| format!("{:.1},{:.1}", x(it.hour), y(value(it))));
            let dashes = if *colour == MUTED { "4 3" } else { "none" };
            let style = format!(
                r#"fill="none" stroke="{colour}" stroke-width="2" stroke-dasharray="{dashes}""#
            );
            svg += &format!(
                "<polyline points=\"{}\" {style}/>\n",
                points.collect::<Vec<_>>().join(" ")
            );
            let key = x(24.0) - 100.0 * (all_series.len() - place) as f64 + 18.0;
            svg += &format!("<path d=\"M{key} {}h16\" {style}/>\n", top - 16.0);
            svg += &text(key + 20.0, top - 12.0, "", name);
        }
        svg
    }
}

fn text(x: f64, y: f64, attributes: &str, words: &str) -> String {
    format!("<text x=\"{x:.1}\" y=\"{y:.1}\" {attributes}>{words}</text>\n")
}
