//! The server works and resizes on each kind of shared memory.

use std::fs;

use elasticbuf_harness::{Load, Server, Sql, audit_bank, create_bank, stdout_of};

/// Takes a loaded server through `sizes`, and calls `check` with each number of megabytes.
fn resize_through(server: &Server, sizes: [i64; 3], mut check: impl FnMut(i64)) {
    let mut admin = server.connect();
    create_bank(&mut admin);
    let load = Load::start(server, 2);
    for megabytes in sizes {
        admin.run(&format!("SELECT pg_resize_shared_buffers('{megabytes}MB')"));
        load.advance();
        let resident =
            admin.number("SELECT resident_size FROM pg_shmem_segments WHERE name = 'pages'");
        assert_eq!(resident >> 20, megabytes);
        check(megabytes);
    }
    assert_eq!(load.finish(), audit_bank(&mut admin));
}

#[test]
fn every_shared_memory_type_resizes_and_has_no_name_to_leave_behind() {
    for kind in ["memfd", "mmap", "posix", "file"] {
        let server =
            Server::start_with(&[&format!("shared_memory_type={kind}"), "shared_buffers=4MB"]);
        let place = match kind {
            "posix" => "/dev/shm/".to_owned(),
            "file" => format!("{}/", fs::canonicalize(server.data_dir()).unwrap().display()),
            _ => "/memfd:elasticbuf-pages".to_owned(),
        };
        resize_through(&server, [24, 2, 8], |_| {});
        let maps = fs::read_to_string(format!("/proc/{}/maps", server.pid())).unwrap();
        let mut mapped = maps
            .lines()
            .filter(|line| line.contains(&place) && !line.ends_with("pg_dynshmem/control"))
            .peekable();
        assert!(
            mapped.peek().is_some() && mapped.all(|line| line.ends_with("(deleted)")),
            "{maps}"
        );
    }
}

#[test]
fn a_setting_can_be_read_without_a_start() {
    let server = Server::stopped(&["shared_buffers=1GB"]);
    let read = |name| server.serve().args(["-C", name]).output().unwrap();
    assert_eq!(stdout_of(read("shared_buffers")), "131072\n");
    assert_eq!(read("shared_bufers").status.code(), Some(1));
    assert!(!server.data_dir().exists());
}

#[test]
#[ignore = "needs 32 hugetlb pages of 2MB that nothing else is using"]
fn a_server_on_hugetlb_takes_the_pages_that_it_says_and_returns_them() {
    const PAGES: &str = "shared_memory_size_in_huge_pages";
    let mut server = Server::stopped(&["huge_pages=on", "shared_buffers=20MB"]);
    let announced: i64 =
        stdout_of(server.serve().args(["-C", PAGES]).output().unwrap()).trim().parse().unwrap();
    server.launch();
    let mut admin = server.connect();
    assert_eq!(admin.value("SHOW huge_pages_status"), "on");
    let held =
        "SELECT sum(resident_size / page_size) FROM pg_shmem_segments WHERE page_size = 2097152";
    assert_eq!(admin.number(held), announced);
    resize_through(&server, [40, 2, 20], |megabytes| {
        assert_eq!(admin.number(held), announced + (megabytes - 20) / 2);
        assert_eq!(admin.number(&format!("SHOW {PAGES}")), admin.number(held));
    });

    let meminfo = fs::read_to_string("/proc/meminfo").unwrap();
    let total = meminfo.lines().find_map(|line| line.strip_prefix("HugePages_Total:")).unwrap();
    let too_much = format!("{}MB", 2 * total.trim().parse::<u64>().unwrap() + 2);
    let error = admin.error(&format!("SELECT pg_resize_shared_buffers('{too_much}')"));
    assert!(error.code().code() == "53200" && error.message().contains("hugetlb"), "{error}");
    assert_eq!(admin.number(held), announced);

    let refused =
        Server::stopped(&["huge_pages=on", &format!("shared_buffers={too_much}")]).serve().output();
    assert!(String::from_utf8(refused.unwrap().stderr).unwrap().contains("vm.nr_hugepages"));
}
