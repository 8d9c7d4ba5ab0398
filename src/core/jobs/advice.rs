//! The resizer's part in advice: it follows the load, times reads, and keeps the hint.

use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use zerocopy::{FromBytes, FromZeros};

use super::host::{Host, PoolWatcher};
use crate::settings::PoolSettings;
use crate::sizing::{
    Hint, HintedSizes, LoadProfile, Peak, Prices, Probe, Profiler, ReadTimes, Workload,
};

/// While only the peaks change, the hint is written no more often than this.
const SAVING_INTERVAL: Duration = Duration::from_secs(60);

/// What the views make advice from. All zeroes is before any load.
#[derive(Clone, Copy, FromBytes)]
pub struct AdviceFigures {
    /// The latest load, and the peaks of the day and of the week.
    pub loads: [LoadProfile; 3],
    /// From the kernel's cache, and from the disk.
    read_nanos: [u64; 2],
}

impl AdviceFigures {
    pub fn read_times(&self) -> ReadTimes {
        let [cached, disk] = self.read_nanos.map(|it| (it > 0).then(|| Duration::from_nanos(it)));
        ReadTimes { cached, disk }
    }
}

pub struct AdviceKeeper<'a> {
    host: &'a dyn Host,
    directory: PathBuf,
    hint: Box<Hint>,
    profiler: Profiler,
    probe: Probe,
    weeks_other_bytes: u64,
    saved_at: Instant,
    has_unsaved_peaks: bool,
    has_warned: bool,
}

impl<'a> AdviceKeeper<'a> {
    pub fn new(host: &'a dyn Host) -> Self {
        let directory = host.settings().data_directory;
        let mut keeper = Self {
            host,
            hint: Hint::read(&directory),
            directory,
            profiler: Profiler::default(),
            probe: Probe::default(),
            weeks_other_bytes: 0,
            saved_at: Instant::now(),
            has_unsaved_peaks: false,
            has_warned: false,
        };
        keeper.publish();
        keeper
    }

    pub fn prices(&self, settings: &PoolSettings) -> Prices {
        Prices::new(self.probe.times(), settings.uses_direct_io)
    }

    pub fn weeks_other_bytes(&self) -> u64 {
        self.weeks_other_bytes
    }

    pub fn hinted_wanted_limit(&self) -> u64 {
        self.hint.sizes.wanted_limit_bytes
    }

    pub fn start_afresh(&mut self) {
        self.profiler.start_afresh();
    }

    /// `most_other_bytes` may have been seen between two looks.
    pub fn observe(
        &mut self,
        pool: &dyn PoolWatcher,
        settings: &PoolSettings,
        look: (&Workload, Duration),
        most_other_bytes: u64,
    ) {
        let prices = self.prices(settings);
        let (config, peaks) = (settings.autosize_config(), &mut self.hint.peaks);
        peaks.record(SystemTime::now(), &Peak { other_bytes: most_other_bytes, ..Peak::default() });
        self.profiler.observe(look, (&config, pool.state(), prices), peaks);
        self.has_unsaved_peaks |= !look.0.is_idle();
        self.publish();
    }

    /// The work that may wait for the disk, and so is left until no resize is due.
    pub fn use_spare_time(
        &mut self,
        pool: &dyn PoolWatcher,
        settings: &PoolSettings,
        is_idle: bool,
    ) {
        if !is_idle
            && self.probe.is_due()
            && let Some((path, offset)) = pool.page_on_disk()
        {
            self.probe.time(&path, offset, settings.uses_direct_io);
        }
        self.save(self.saved_at.elapsed() >= SAVING_INTERVAL);
    }

    /// Writes the hint if its sizes have changed, or `with_peaks` if those have.
    pub fn save(&mut self, with_peaks: bool) {
        let mailbox = self.host.mailbox();
        let (now, status) = (mailbox.shared_buffers.sizes(), mailbox.published_autosize());
        let sizes = HintedSizes {
            size_bytes: now.overtaken.map_or(0, |_| now.settled),
            overtaken_bytes: now.overtaken.unwrap_or(0),
            wanted_limit_bytes: status.map_or(0, |status| {
                status.wanted_limit_bytes.unwrap_or(self.hint.sizes.wanted_limit_bytes)
            }),
        };
        if sizes == self.hint.sizes && !(with_peaks && self.has_unsaved_peaks) {
            return;
        }
        (self.hint.sizes, self.saved_at, self.has_unsaved_peaks) = (sizes, Instant::now(), false);
        let failure = self.hint.write(&self.directory).err();
        if let Some(cause) = failure.as_ref().filter(|_| !self.has_warned) {
            tracing::info!("the load's peaks will not outlast a restart: {cause}");
        }
        self.has_warned = failure.is_some();
    }

    fn publish(&mut self) {
        let [day, week] = self.hint.peaks.highest(SystemTime::now());
        self.weeks_other_bytes = week.other_bytes;
        let ReadTimes { cached, disk } = self.probe.times();
        let mut figures = AdviceFigures::new_zeroed();
        figures.loads = [*self.profiler.latest(), day.load, week.load];
        figures.read_nanos = [cached, disk].map(|it| it.unwrap_or_default().as_nanos() as u64);
        self.host.mailbox().publish_advice(&figures);
    }
}
