//! `elasticbuf top`, and the view behind its map.

use std::process::{Command, Output};

use elasticbuf_harness::{Server, Sql, create_bank, stdout_of, wait_until};
use nix::sys::signal::Signal;

const ELASTICBUF: &str = env!("CARGO_BIN_EXE_elasticbuf");

#[test]
fn the_map_is_exact_for_a_small_pool_and_no_longer_for_a_large_one() {
    let server = Server::start_with(&["shared_buffers=10MB"]);
    let mut client = server.connect();
    create_bank(&mut client);
    wait_until("the map to agree with pg_buffercache", || {
        client.value("SELECT sum(hot + cold + dirty), sum(buffers) FROM pg_buffer_map")
            == client.value("SELECT count(relfilenode), count(*) FROM pg_buffercache")
    });
    client.run("SELECT pg_resize_shared_buffers('300MB')");
    let totals = "SELECT count(*), sum(hot + cold + dirty + free) FROM pg_buffer_map";
    assert_eq!(client.value(totals), "1024|38400");
}

#[test]
fn without_a_terminal_it_prints_one_screen_of_what_the_role_may_see() {
    let server = Server::start();
    let mut other = server.connect();
    other.run("CREATE ROLE ann LOGIN");
    other.run("SELECT '\x1b[2Jsecret'");
    for (role, query) in [("postgres", "\u{fffd}[2Jsecret"), ("ann", "<insufficient privilege>")] {
        let top = server.client(ELASTICBUF).args(["top", "-n", "100ms", "-U", role]).output();
        let text = stdout_of(top.unwrap());
        for part in ["128MB of ", " 0 tps", "free 100%", "postmaster", query] {
            assert!(text.contains(part) && !text.contains('\x1b'), "{part} is not in\n{text}");
        }
    }
}

/// `top` in a tmux of its own, which ends when this is dropped.
struct Terminal(String);

impl Terminal {
    fn open(server: &Server, role: &str) -> Self {
        let terminal = Self(server.root().join(format!("tmux-{role}")).display().to_string());
        let script =
            format!("'{ELASTICBUF}' top -n 100ms -U {role}; echo \"status $?\"; read line");
        let mut tmux = server.client("tmux");
        tmux.args(["-S", &terminal.0, "-f", "/dev/null", "new", "-d", "-x", "80", "-y", "24"]);
        stdout_of(tmux.args(["sh", "-c", &script]).output().unwrap());
        terminal.wait_for("q quit");
        terminal
    }

    fn tmux(&self, words: &[&str]) -> Output {
        Command::new("tmux").args(["-S", &self.0]).args(words).output().unwrap()
    }

    #[track_caller]
    fn wait_for(&self, text: &str) {
        wait_until(text, || stdout_of(self.tmux(&["capture-pane", "-p"])).contains(text));
    }

    #[track_caller]
    fn press(&self, key: &str, expected: &str) {
        stdout_of(self.tmux(&["send-keys", "--", key]));
        self.wait_for(expected);
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.tmux(&["kill-server"]);
    }
}

#[test]
#[ignore = "needs tmux"]
fn on_a_terminal_keys_resize_and_a_restart_is_waited_for() {
    let mut server = Server::start();
    server.connect().run("CREATE ROLE ann LOGIN");
    Terminal::open(&server, "ann").press("+", "permission denied");

    let terminal = Terminal::open(&server, "postgres");
    terminal.press("+", "192MB of ");
    assert!(server.stop(Signal::SIGINT).success());
    terminal.wait_for("reconnecting");
    server.launch();
    let mut client = server.connect();
    wait_until("start-up", || client.rows("SELECT id FROM pg_stat_progress_resize").is_empty());
    terminal.wait_for("q quit");
    terminal.press("-", "128MB of ");
    terminal.press("q", "status 0");
}
