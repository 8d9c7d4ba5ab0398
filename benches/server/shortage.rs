//! How soon, and how fast, autosize gives memory back when something else takes it.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use elasticbuf_harness::Sql;
use elasticbuf_harness::figures::Figures;

use crate::Options;
use crate::extension::{PRELOAD, is_installed};
use crate::load::Script;
use crate::subject::{Subject, milliseconds};

const MB: u64 = 1 << 20;
const POOL_MB: u64 = 768;

pub fn measure(options: &Options, figures: &mut Figures) {
    give_back(
        "The server",
        &mut Subject::server(options, &[]).with_accounts(50),
        &[],
        options,
        figures,
    );
    if is_installed() {
        let mut subject = Subject::postgresql(&[PRELOAD]).with_accounts(50);
        subject.admin.run("CREATE EXTENSION pg_elasticbuf");
        give_back("The extension", &mut subject, &[PRELOAD], options, figures);
    }
}

/// The cgroup is made of plain files. Its use jumps by so much that nearly all of the pool has to go.
fn give_back(
    host: &str,
    subject: &mut Subject,
    preload: &[&str],
    options: &Options,
    figures: &mut Figures,
) {
    let cgroup = subject.root().join("cgroup");
    let set = |name: &str, megabytes: u64| {
        fs::write(cgroup.join("draft"), (megabytes * MB).to_string()).unwrap();
        fs::rename(cgroup.join("draft"), cgroup.join(name)).unwrap();
    };
    fs::create_dir(&cgroup).unwrap();
    set("memory.max", 4 * POOL_MB);
    let prefix = if preload.is_empty() { "" } else { "elasticbuf." };
    let own =
        [format!("{prefix}cgroup_directory={}", cgroup.display()), format!("{prefix}autosize=on")];
    for round in 0..3 * options.rounds as u32 {
        subject.shut_down();
        _ = fs::remove_file(subject.data_dir().join("elasticbuf.hint"));
        set("memory.current", 2 * POOL_MB);
        subject.restart(
            &[preload, &[&own[0], &own[1], &format!("shared_buffers={POOL_MB}MB")]].concat(),
        );
        subject.prewarm();
        let load = Script::SelectOnly.start(subject, &[]);
        // The rounds meet autosize at different points between two of its looks.
        sleep(Duration::from_millis(1500) + Duration::from_millis(57) * round);

        let pages = file_of_pages(subject);
        let held_mb = || pages.metadata().unwrap().blocks() * 512 / MB;
        let (before, started) = (held_mb(), Instant::now());
        set("memory.current", 4 * POOL_MB + 256);
        let time_until = |megabytes: u64| {
            while held_mb() > megabytes {
                assert!(
                    started.elapsed() < Duration::from_secs(10),
                    "the memory does not come back"
                );
                sleep(Duration::from_micros(500));
            }
            started.elapsed()
        };
        let [first, all] = [before - 2, POOL_MB / 4].map(time_until);
        figures.add_in(host, "Until memory begins to come back", milliseconds(first), "ms");
        let gigabytes = (before - POOL_MB / 4) as f64 / 1024.0;
        figures.add_in(
            host,
            "Its rate from then on",
            gigabytes / (all - first).as_secs_f64(),
            "GB/s",
        );
        load.stop();
    }
    subject.shut_down();
}

fn file_of_pages(subject: &Subject) -> PathBuf {
    let descriptors = fs::read_dir(format!("/proc/{}/fd", subject.pid())).unwrap();
    let is_of_pages = |path: &PathBuf| {
        path.read_link().is_ok_and(|target| target.to_string_lossy().contains("pages"))
    };
    descriptors.map(|entry| entry.unwrap().path()).find(is_of_pages).unwrap()
}
