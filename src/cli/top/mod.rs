//! `elasticbuf top`.
//!
//! Keys, samples and resizes each have a thread, so a server that hangs does not freeze the screen.

mod keys;
mod map;
mod sample;
mod screen;

use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use clap::Args;
use nix::sys::signal::Signal;
use ratatui::DefaultTerminal;
use ratatui::crossterm::event;

use self::keys::Action;
use self::sample::{TopSample, TopSampler};
use self::screen::Screen;
use super::{connect, duration, interrupt, output};
use crate::error::{Error, Result};

/// How overdue a sample may be before the screen says so.
const GRACE: Duration = Duration::from_secs(2);
/// How long the answer to a key covers the list of keys.
const MESSAGE_TIME: Duration = Duration::from_secs(8);

#[derive(Args)]
#[command(disable_help_flag = true)]
pub struct TopOptions {
    /// Time between samples
    #[arg(short = 'n', long, value_name = "TIME", default_value = "1s", value_parser = interval)]
    interval: Duration,
    #[command(flatten)]
    connection: connect::ConnectionOptions,
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    let interval = duration(text)?;
    if interval < Duration::from_millis(100) { Err("the shortest is 100ms") } else { Ok(interval) }
}

enum TopEvent {
    Sampled(Result<Box<TopSample>>),
    Pressed(Action),
    /// A notice from the server.
    Told(String),
    /// The resize that a key asked for has ended.
    Resized(Result<()>),
    Redraw,
}

pub fn run(options: &TopOptions) -> Result<()> {
    let endpoint = options.connection.endpoint();
    if !io::stdout().is_terminal() || !io::stdin().is_terminal() {
        return print_once(TopSampler::new(endpoint), options.interval);
    }
    let (events, inbox) = mpsc::channel();
    let [signals, notices, samples, keyboard] = [(); 4].map(|()| events.clone());
    let endpoint = endpoint.with_notices(move |notice| drop(notices.send(TopEvent::Told(notice))));

    // A server that cannot be reached at first is an error. Later, it is waited for.
    let mut sampler = TopSampler::new(endpoint);
    let screen = Screen::new(sampler.take()?);
    interrupt::on_signal(&[Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP], move || {
        let _ = signals.send(TopEvent::Pressed(Action::Quit));
    });
    let interval = options.interval;
    thread::spawn(move || {
        thread::sleep(interval);
        while samples.send(TopEvent::Sampled(sampler.take().map(Box::new))).is_ok() {
            thread::sleep(interval);
        }
    });
    let shown = ratatui::try_init().and_then(|terminal| {
        thread::spawn(move || read_keys(&keyboard));
        Top { screen, events, interval }.show(terminal, &inbox)
    });
    let restored = ratatui::try_restore();
    shown.and(restored).map_err(|cause| Error::io("use the terminal", &cause))
}

/// Rates need two samples.
fn print_once(mut sampler: TopSampler, interval: Duration) -> Result<()> {
    let mut screen = Screen::new(sampler.take()?);
    thread::sleep(interval);
    screen.update(sampler.take()?);
    output::result(screen.to_text())
}

fn read_keys(events: &Sender<TopEvent>) {
    while let Ok(input) = event::read() {
        let action = input.as_key_press_event().and_then(Action::of);
        let _ = events.send(action.map_or(TopEvent::Redraw, TopEvent::Pressed));
    }
    let _ = events.send(TopEvent::Pressed(Action::Quit));
}

struct Top {
    screen: Screen,
    events: Sender<TopEvent>,
    interval: Duration,
}

impl Top {
    fn show(mut self, mut terminal: DefaultTerminal, inbox: &Receiver<TopEvent>) -> io::Result<()> {
        let (mut heard, mut answered, mut resizing) = (Instant::now(), Instant::now(), false);
        loop {
            self.screen.message.take_if(|_| !resizing && answered.elapsed() > MESSAGE_TIME);
            if heard.elapsed() > self.interval + GRACE {
                let silence = heard.elapsed().as_secs();
                self.screen.trouble = Some(format!("no answer from the server for {silence} s"));
            }
            terminal.draw(|frame| frame.render_widget(&self.screen, frame.area()))?;
            match inbox.recv_timeout(Duration::from_secs(1)).unwrap_or(TopEvent::Redraw) {
                TopEvent::Sampled(sample) => {
                    heard = Instant::now();
                    match sample {
                        Ok(sample) => self.screen.update(*sample),
                        Err(error) => self.screen.trouble = Some(format!("reconnecting: {error}")),
                    }
                }
                TopEvent::Pressed(Action::Quit) => return Ok(()),
                // A key that is held down must not queue up resizes.
                TopEvent::Pressed(Action::Resize(_)) if resizing => {}
                TopEvent::Pressed(Action::Resize(step)) => {
                    (resizing, self.screen.message) = (true, None);
                    let (endpoint, events) =
                        (self.screen.sample.server.clone(), self.events.clone());
                    thread::spawn(move || {
                        drop(events.send(TopEvent::Resized(step.take(&endpoint))))
                    });
                }
                TopEvent::Resized(outcome) => {
                    (resizing, answered) = (false, Instant::now());
                    if let Err(error) = outcome {
                        self.screen.message = Some(error.to_string());
                    }
                }
                TopEvent::Told(notice) => self.screen.message = Some(notice),
                TopEvent::Redraw => {}
            }
        }
    }
}
