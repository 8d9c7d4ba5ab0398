//! What `top` shows. A small terminal loses the processes first, and then the map.

use std::collections::VecDeque;

use ratatui::layout::Constraint::{Fill, Length};
use ratatui::prelude::*;
use ratatui::widgets::{Row, Table};

use super::sample::{ProcessRow, TopSample};
use crate::cli::autosize::AutosizeRow;
use crate::cli::gauges::hit_ratio;
use crate::cli::output;
use crate::cli::records::Printed;
use crate::sizing::{approximate_size, format_size};

const HISTORY_LENGTH: usize = 30;
const GAUGE_COLUMNS: usize = 20;
const SUMMARY_ROWS: u16 = 8;

/// What happened between two samples.
struct Rates {
    transactions: f64,
    reads: f64,
    hit_ratio: Option<f64>,
}

impl Rates {
    fn between(old: &TopSample, new: &TopSample) -> Self {
        let seconds = (new.taken - old.taken).as_secs_f64();
        let hits = new.gauges.blocks_hit.saturating_sub(old.gauges.blocks_hit);
        let reads = new.gauges.blocks_read.saturating_sub(old.gauges.blocks_read);
        Self {
            transactions: new.transactions.saturating_sub(old.transactions) as f64 / seconds,
            reads: reads as f64 / seconds,
            hit_ratio: hit_ratio(hits, reads),
        }
    }
}

pub struct Screen {
    pub sample: TopSample,
    /// Oldest first.
    history: VecDeque<Rates>,
    /// Why the sample is out of date.
    pub trouble: Option<String>,
    /// The server's answer to the last key.
    pub message: Option<String>,
}

impl Screen {
    pub fn new(sample: TopSample) -> Self {
        Self { sample, history: VecDeque::new(), trouble: None, message: None }
    }

    pub fn update(&mut self, sample: TopSample) {
        if sample.connection != self.sample.connection {
            return *self = Self::new(sample);
        }
        if self.history.len() == HISTORY_LENGTH {
            self.history.pop_front();
        }
        self.history.push_back(Rates::between(&self.sample, &sample));
        (self.sample, self.trouble) = (sample, None);
    }

    /// With every process, and without the keys.
    pub fn to_text(&self) -> String {
        const MAP_ROWS: u16 = 4;
        let processes = self.sample.processes.len().min(10_000) as u16;
        let mut buffer =
            Buffer::empty(Rect::new(0, 0, 120, SUMMARY_ROWS + MAP_ROWS + 3 + processes));
        self.render_body(buffer.area, MAP_ROWS, &mut buffer);
        text_of(&buffer)
    }

    fn render_body(&self, area: Rect, map_rows: u16, buffer: &mut Buffer) {
        let mut rest = area;
        let [summary, legend, map, _, processes] =
            [SUMMARY_ROWS, 1, map_rows, 1, u16::MAX].map(|rows| {
                let part = Rect { height: rows.min(rest.height), ..rest };
                (rest.y, rest.height) = (part.bottom(), rest.height - part.height);
                part
            });
        Text::from(self.summary()).render(summary, buffer);
        labelled("frames", self.sample.map.legend()).render(legend, buffer);
        self.sample.map.render(map, buffer);
        Widget::render(process_table(&self.sample.processes, area.width), processes, buffer);
    }

    fn summary(&self) -> Vec<Line<'static>> {
        let sample = &self.sample;
        let (size, shared) = (sample.gauges.shared_buffers_bytes, sample.gauges.resident_bytes);
        let reserved = gauge(size as f64 / sample.max_bytes as f64);
        let (size, max) = (format_size(size), approximate_size(sample.max_bytes));
        let pool = match sample.gauges.active_text() {
            Some(active) => format!("{size} of {max}; {active}"),
            None => format!("{size} of {max} reserved"),
        };
        let overhead = sample.processes.iter().map(ProcessRow::overhead_bytes).sum();
        let [total, shared, overhead] = [shared + overhead, shared, overhead].map(approximate_size);
        let (processes, sessions) = (sample.processes.len(), sample.sessions);

        let rates = self.history.back();
        let rate = |of: fn(&Rates) -> f64| {
            rates.map_or("-".to_owned(), |rates| output::count(of(rates).round() as u64))
        };
        let busiest = self.history.iter().map(|rates| rates.transactions).fold(1.0, f64::max);
        let throughput = format!("{} tps, {sessions} connected", rate(|rates| rates.transactions));
        let ratio = output::percent(rates.and_then(|rates| rates.hit_ratio));
        let hits = format!("{ratio}, {} reads/s", rate(|rates| rates.reads));

        let resize = match (sample.resize, sample.last_resize) {
            (Some(progress), _) => {
                let share_done = progress.bytes_done as f64 / progress.bytes_total.max(1) as f64;
                format!("{} {}", gauge(share_done), Printed(progress))
            }
            (None, Some(record)) => {
                Printed(record).to_string().replace("shared_buffers ", "").replace("pages ", "")
            }
            (None, None) => "none yet".to_owned(),
        };
        let autosize = sample.autosize.as_ref();
        let on_or_off = if sample.is_autosize_on { "on" } else { "off" };
        let state = autosize.map_or(on_or_off.to_owned(), AutosizeRow::state_text);
        let limit = autosize.map_or("-".to_owned(), AutosizeRow::limit_text);
        let wanted = autosize.and_then(AutosizeRow::wanted_text).unwrap_or("-".to_owned());
        let reason = sample.autosize_reason.as_ref().map(|reason| format!("; last: {reason}"));
        let lines: [_; SUMMARY_ROWS as usize] = [
            ("pool", format!("{:32}{reserved}", pool)),
            (
                "throughput",
                format!("{throughput:32}{}", self.trend(|rates| rates.transactions / busiest)),
            ),
            (
                "hit ratio",
                format!("{hits:32}{}", self.trend(|rates| rates.hit_ratio.unwrap_or(0.0))),
            ),
            ("memory", format!("{total}: {shared} shared, {overhead} in {processes} processes")),
            ("limit", limit),
            ("resize", resize),
            ("autosize", format!("{state}{}", reason.unwrap_or_default())),
            ("wanted", wanted),
        ];
        lines.map(|(label, text)| labelled(label, output::printable(&text).into())).to_vec()
    }

    fn trend(&self, share: impl Fn(&Rates) -> f64) -> String {
        const LEVELS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
        self.history.iter().map(|rates| LEVELS[(share(rates) * 7.0).round() as usize]).collect()
    }

    fn footer(&self) -> Line<'static> {
        let keys = if self.sample.superuser { "q quit  + grow  - shrink" } else { "q quit" };
        match (&self.trouble, &self.message) {
            (Some(trouble), _) => output::printable(trouble).red().bold().into(),
            (None, Some(message)) => output::printable(message).yellow().into(),
            (None, None) => keys.dim().into(),
        }
    }
}

impl Widget for &Screen {
    fn render(self, area: Rect, buffer: &mut Buffer) {
        let [body, footer] = Layout::vertical([Fill(1), Length(1)]).areas(area);
        self.render_body(body, (area.height / 4).max(2), buffer);
        if self.trouble.is_some() {
            buffer.set_style(body, Modifier::DIM);
        }
        self.footer().render(footer, buffer);
    }
}

fn labelled(label: &str, mut line: Line<'static>) -> Line<'static> {
    line.spans.insert(0, format!("{label:12}").bold());
    line
}

fn gauge(share: f64) -> String {
    let filled = ((share * GAUGE_COLUMNS as f64).ceil() as usize).min(GAUGE_COLUMNS);
    format!("[{:·<GAUGE_COLUMNS$}]", "█".repeat(filled))
}

/// Leaves out the columns that do not fit, rather than cutting figures short.
fn process_table(processes: &[ProcessRow], width: u16) -> Table<'static> {
    const WIDTHS: [u16; 5] = [7, 17, 8, 7, 7];
    let row = |[pid, kind, overhead, private, tables, activity]: [&str; 6]| {
        let cells = [
            format!("{pid:>7}"),
            output::printable(kind),
            format!("{overhead:>8}"),
            format!("{private:>7}"),
            format!("{tables:>7}"),
            output::printable(activity),
        ];
        Row::new(cells)
    };
    let rows = processes.iter().map(|process| {
        let sizes = [process.overhead_bytes(), process.private_bytes, process.page_table_bytes];
        let [overhead, private, tables] = sizes.map(approximate_size);
        let words: Vec<_> =
            process.activity.iter().flat_map(|text| text.split_whitespace()).collect();
        row([
            &process.pid.to_string(),
            &process.kind,
            &overhead,
            &private,
            &tables,
            &words.join(" "),
        ])
    });
    let fitting = WIDTHS.into_iter().scan(width, |left, column| {
        *left = left.checked_sub(column + 1)?;
        Some(Length(column))
    });
    let mut widths: Vec<_> = fitting.collect();
    widths.extend((widths.len() == WIDTHS.len()).then_some(Fill(1)));
    let heading = row(["pid", "process", "overhead", "private", "VmPTE", "activity"]);
    Table::new(rows, widths).header(heading.reversed())
}

fn text_of(buffer: &Buffer) -> String {
    let line = |row: Rect| {
        let mut line = String::new();
        // A wide character is followed by a blank cell, which it covers.
        let mut x = row.left();
        while x < row.right() {
            let symbol = buffer[(x, row.y)].symbol();
            line.push_str(symbol);
            x += Span::raw(symbol).width().max(1) as u16;
        }
        line.trim_end().to_owned()
    };
    buffer.area.rows().map(line).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use super::*;
    use crate::cli::gauges::Gauges;
    use crate::cli::top::map::Map;

    fn sample(start: Instant, second: u64) -> TopSample {
        let process = ProcessRow {
            pid: 4711,
            kind: "client backend".into(),
            private_bytes: 300 << 10,
            page_table_bytes: 100 << 10,
            activity: ["ann".into(), "active".into(), "SELECT\n'\x1b[2J\u{9b}表'".into()],
        };
        TopSample {
            server: Default::default(),
            taken: start + Duration::from_secs(second),
            connection: 1,
            gauges: Gauges {
                shared_buffers_bytes: 1 << 30,
                active_bytes: 1 << 30,
                resident_bytes: 1 << 30,
                blocks_hit: 900 * second,
                blocks_read: 100 * second,
            },
            max_bytes: 4 << 30,
            transactions: 1500 * second,
            sessions: 1,
            superuser: true,
            autosize: Some(AutosizeRow {
                wanted_limit_bytes: None,
                state: "wanting more".into(),
                size_bytes: 1 << 30,
                memory_limit_bytes: 2 << 30,
                limit_source: "memory.max".into(),
                wanted_size_bytes: Some(3 << 30),
                hit_ratio_gain: Some(0.085),
                reads_saved_per_second: Some(1234.4),
            }),
            is_autosize_on: true,
            autosize_reason: Some("the pool is below autosize_min".into()),
            resize: None,
            last_resize: None,
            map: Map(vec![[1, 1, 1, 1]; 100]),
            processes: vec![process],
        }
    }

    fn drawn(screen: &Screen, width: u16, height: u16) -> String {
        let mut buffer = Buffer::empty(Rect::new(0, 0, width, height));
        screen.render(buffer.area, &mut buffer);
        text_of(&buffer)
    }

    #[test]
    fn everything_fits_in_80_by_24_and_no_size_is_too_small() {
        let start = Instant::now();
        let mut screen = Screen::new(sample(start, 0));
        screen.update(sample(start, 2));
        let text = drawn(&screen, 80, 24);
        for part in [
            "1GB of 4GB reserved",
            "1,500 tps",
            "90.0%, 100 reads/s",
            "2GB from memory.max",
            "wanting more; last: the pool is below autosize_min",
            "3GB, for 8.5 points more hits and 1,234 fewer reads/s",
            "dirty 25%",
            "400kB   300kB   100kB ann active SELECT '�[2J�表'",
            "+ grow",
        ] {
            assert!(text.contains(part), "{part} is not in\n{text}");
        }
        for (width, height) in
            (0..60).step_by(3).flat_map(|width| (0..14).map(move |height| (width, height)))
        {
            drawn(&screen, width, height);
        }
    }

    #[test]
    fn rates_do_not_span_a_restart() {
        let start = Instant::now();
        let mut screen = Screen::new(sample(start, 0));
        screen.update(TopSample { connection: 2, ..sample(start, 1) });
        assert!(drawn(&screen, 80, 24).contains("- tps"));
    }
}
