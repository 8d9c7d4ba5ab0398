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
use self::sample::{Sample, Sampler};
use self::screen::Screen;
use super::connect::{self, Target};
use super::{duration, interrupt, output};
use crate::error::{Error, Result};

/// How overdue a sample may be before the screen says so.
const GRACE: Duration = Duration::from_secs(2);
/// How long the answer to a key covers the list of keys.
const MESSAGE_TIME: Duration = Duration::from_secs(8);

#[derive(Args)]
#[command(disable_help_flag = true)]
#[group(skip)]
pub struct Options {
    /// Time between samples
    #[arg(short = 'n', long, value_name = "TIME", default_value = "1s", value_parser = interval)]
    interval: Duration,
    #[command(flatten)]
    connection: connect::Options,
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    let interval = duration(text)?;
    if interval < Duration::from_millis(100) { Err("the shortest is 100ms") } else { Ok(interval) }
}

enum Event {
    Sampled(Result<Box<Sample>>),
    Pressed(Action),
    /// A notice from the server.
    Told(String),
    /// The resize that a key asked for has ended.
    Resized(Result<()>),
    Redraw,
}

pub fn run(options: &Options) -> Result<()> {
    let target = options.connection.target();
    if !io::stdout().is_terminal() || !io::stdin().is_terminal() {
        return print_once(Sampler::new(target), options.interval);
    }
    let (events, inbox) = mpsc::channel();
    let [signals, notices, samples, keyboard] = [(); 4].map(|()| events.clone());
    let target = target.with_notices(move |notice| drop(notices.send(Event::Told(notice))));

    // A server that cannot be reached at first is an error. Later, it is waited for.
    let mut sampler = Sampler::new(target.clone());
    let screen = Screen::new(sampler.take()?);
    interrupt::on_signal(&[Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP], move || {
        let _ = signals.send(Event::Pressed(Action::Quit));
    });
    let interval = options.interval;
    thread::spawn(move || {
        thread::sleep(interval);
        while samples.send(Event::Sampled(sampler.take().map(Box::new))).is_ok() {
            thread::sleep(interval);
        }
    });
    let shown = ratatui::try_init().and_then(|terminal| {
        thread::spawn(move || read_keys(&keyboard));
        Top { screen, target, events, interval }.show(terminal, &inbox)
    });
    let restored = ratatui::try_restore();
    shown.and(restored).map_err(|cause| Error::io("use the terminal", &cause))
}

/// Rates need two samples.
fn print_once(mut sampler: Sampler, interval: Duration) -> Result<()> {
    let mut screen = Screen::new(sampler.take()?);
    thread::sleep(interval);
    screen.update(sampler.take()?);
    output::result(screen.to_text())
}

fn read_keys(events: &Sender<Event>) {
    while let Ok(input) = event::read() {
        let action = input.as_key_press_event().and_then(Action::of);
        let _ = events.send(action.map_or(Event::Redraw, Event::Pressed));
    }
    let _ = events.send(Event::Pressed(Action::Quit));
}

struct Top {
    screen: Screen,
    target: Target,
    events: Sender<Event>,
    interval: Duration,
}

impl Top {
    fn show(mut self, mut terminal: DefaultTerminal, inbox: &Receiver<Event>) -> io::Result<()> {
        let (mut heard, mut answered, mut resizing) = (Instant::now(), Instant::now(), false);
        loop {
            self.screen.message.take_if(|_| !resizing && answered.elapsed() > MESSAGE_TIME);
            if heard.elapsed() > self.interval + GRACE {
                let silence = heard.elapsed().as_secs();
                self.screen.trouble = Some(format!("no answer from the server for {silence} s"));
            }
            terminal.draw(|frame| frame.render_widget(&self.screen, frame.area()))?;
            match inbox.recv_timeout(Duration::from_secs(1)).unwrap_or(Event::Redraw) {
                Event::Sampled(sample) => {
                    heard = Instant::now();
                    match sample {
                        Ok(sample) => self.screen.update(*sample),
                        Err(error) => self.screen.trouble = Some(format!("reconnecting: {error}")),
                    }
                }
                Event::Pressed(Action::Quit) => return Ok(()),
                // A key that is held down must not queue up resizes.
                Event::Pressed(Action::Resize(_)) if resizing => {}
                Event::Pressed(Action::Resize(step)) => {
                    (resizing, self.screen.message) = (true, None);
                    let (target, events) = (self.target.clone(), self.events.clone());
                    thread::spawn(move || drop(events.send(Event::Resized(step.take(&target)))));
                }
                Event::Resized(outcome) => {
                    (resizing, answered) = (false, Instant::now());
                    if let Err(error) = outcome {
                        self.screen.message = Some(error.to_string());
                    }
                }
                Event::Told(notice) => self.screen.message = Some(notice),
                Event::Redraw => {}
            }
        }
    }
}
