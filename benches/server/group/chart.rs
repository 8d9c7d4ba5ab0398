//! The members' sizes and throughput over time, as SVG. Both axes start at zero.

use std::time::Instant;

use super::{BUDGET_MB, MemberSample};

const LEFT: f64 = 70.0;
const RIGHT: f64 = 870.0;
const PANEL_HEIGHT: f64 = 170.0;
const COLOURS: [&str; 3] = ["#0969da", "#bc4c00", "#1a7f37"];
const GREY: &str = "#59636e";

type Timeline = [(Instant, Vec<MemberSample>)];

/// `all_rate` is the throughput when each member has all of the memory.
pub fn draw(timeline: &Timeline, all_rate: f64) -> String {
    let seconds = |at: Instant| (at - timeline[0].0).as_secs_f64();
    let sizes = |member: usize| {
        timeline.iter().map(|(at, samples)| (seconds(*at), samples[member].size_mb)).collect()
    };
    // Over two ticks, which is a second.
    let rates = |member: usize| {
        let rate = |window: &Timeline| {
            let ((start, before), (end, after)) = (&window[0], &window[2]);
            let done = after[member].transactions - before[member].transactions;
            (seconds(window[1].0), done / 1e3 / (*end - *start).as_secs_f64())
        };
        timeline.windows(3).map(rate).collect()
    };
    let length = seconds(timeline[timeline.len() - 1].0);
    let mut svg = r##"<svg xmlns="http://www.w3.org/2000/svg" width="900" height="520" viewBox="0 0 900 520" font-family="system-ui, Helvetica, Arial, sans-serif" font-size="12">
<title>Three servers whose loads peak in turn, on one budget</title>
<rect width="900" height="520" rx="8" fill="white"/>
<text x="70" y="28" font-size="15" font-weight="bold">Three servers whose loads peak in turn, on one budget</text>
"##
    .to_owned();
    for (member, colour) in COLOURS.iter().enumerate() {
        let (x, name) = (RIGHT - 85.0 * (2 - member) as f64, member + 1);
        svg += &text(x, 28.0, "end", colour, &format!("■ server {name}"));
    }
    let budget = ("budget for all three", f64::from(BUDGET_MB));
    svg += &panel("Pool size, MB", 70.0, length, [0, 1, 2].map(sizes), budget);
    let all = ("mean if each has all of the budget", all_rate / 1e3);
    svg += &panel("Thousands of transactions per second", 300.0, length, [0, 1, 2].map(rates), all);
    for tick in (0..=length as u32).step_by(round_step(length, 8.0).max(1.0) as usize) {
        let x = LEFT + (RIGHT - LEFT) * f64::from(tick) / length;
        svg += &text(x, 492.0, "middle", GREY, &format!("{tick} s"));
    }
    svg + "</svg>\n"
}

fn panel(
    title: &str,
    top: f64,
    length: f64,
    series: [Vec<(f64, f64)>; 3],
    (label, level): (&str, f64),
) -> String {
    let highest = series.iter().flatten().map(|point| point.1).fold(level, f64::max);
    let step = round_step(highest, 5.0);
    let steps = (highest / step).ceil();
    let y = |value: f64| top + PANEL_HEIGHT * (1.0 - value / (steps * step));
    let rule = |value: f64, style: &str| {
        format!("<path d=\"M{LEFT} {:.1}H{RIGHT}\" {style}/>\n", y(value))
    };
    let mut svg = text(LEFT, top - 12.0, "start", "#1f2328", title);
    for value in (0..=steps as u32).map(|line| f64::from(line) * step) {
        svg += &rule(value, "stroke=\"#e4e8ec\"");
        svg += &text(LEFT - 8.0, y(value) + 4.0, "end", GREY, &value.to_string());
    }
    svg += &rule(level, &format!("stroke=\"{GREY}\" stroke-dasharray=\"5 4\""));
    svg += &text(RIGHT, top - 12.0, "end", GREY, &format!("dashed: {label}"));
    for (points, colour) in series.iter().zip(COLOURS) {
        let point = |&(at, value): &(f64, f64)| {
            format!("{:.1},{:.1}", LEFT + (RIGHT - LEFT) * at / length, y(value))
        };
        let points = points.iter().map(point).collect::<Vec<_>>().join(" ");
        svg += &format!(
            "<polyline points=\"{points}\" fill=\"none\" stroke=\"{colour}\" stroke-width=\"1.6\"/>\n"
        );
    }
    svg
}

/// 1, 2 or 5 times a power of ten, of which at most `count` cover `span`.
fn round_step(span: f64, count: f64) -> f64 {
    let power = 10_f64.powf((span / count).log10().floor());
    [1.0, 2.0, 5.0]
        .map(|it| it * power)
        .into_iter()
        .find(|it| it * count >= span)
        .unwrap_or(10.0 * power)
}

fn text(x: f64, y: f64, anchor: &str, colour: &str, words: &str) -> String {
    format!(
        "<text x=\"{x:.1}\" y=\"{y:.1}\" text-anchor=\"{anchor}\" fill=\"{colour}\">{words}</text>\n"
    )
}
