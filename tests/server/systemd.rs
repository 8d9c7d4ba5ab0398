//! What the server tells a service manager.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use elasticbuf_harness::{PATIENCE, Server, Sql, signal, wait_until};
use nix::sys::signal::Signal;

fn launch(server: &mut Server, socket: &str) {
    server.launch_as(|mut serve| {
        serve.env("NOTIFY_SOCKET", socket);
        serve
    });
}

fn next(manager: &UnixDatagram) -> String {
    manager.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut buffer = [0; 256];
    let length = manager.recv(&mut buffer).unwrap();
    String::from_utf8_lossy(&buffer[..length]).into_owned()
}

#[test]
fn the_manager_hears_of_start_reload_crash_and_shutdown() {
    const READY: &str = "READY=1\nSTATUS=accepting connections";
    let mut server = Server::stopped(&[]);
    let path = server.root().join("notify");
    let manager = UnixDatagram::bind(&path).unwrap();
    launch(&mut server, path.to_str().unwrap());
    assert_eq!([next(&manager), next(&manager)], ["STATUS=starting", READY]);

    signal(server.pid(), Signal::SIGHUP);
    assert!(next(&manager).starts_with("RELOADING=1\nMONOTONIC_USEC="));
    assert_eq!(next(&manager), "READY=1");

    signal(server.background_process("checkpointer"), Signal::SIGKILL);
    assert_eq!([next(&manager), next(&manager)], ["STATUS=recovering from a crash", READY]);

    assert!(server.stop(Signal::SIGINT).success());
    assert_eq!(next(&manager), "STOPPING=1\nSTATUS=fast shutdown");
}

#[test]
fn a_manager_that_stops_reading_does_not_hang_the_server() {
    let mut server = Server::stopped(&[]);
    let name = server.root().display().to_string();
    let manager = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    launch(&mut server, &format!("@{name}"));
    assert_eq!(next(&manager), "STATUS=starting");
    let mut client = server.connect();
    wait_until("the manager's queue to fill", || {
        client.run("SELECT pg_reload_conf()");
        server.log().contains("could not notify the service manager")
    });
    assert!(server.stop(Signal::SIGINT).success());
}
