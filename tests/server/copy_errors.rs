//! A COPY that fails says where, and loads nothing.

use std::io::Write;

use elasticbuf_harness::{Server, Sql};

#[test]
fn a_late_error_names_its_line_and_column() {
    let server = Server::start();
    let mut client = server.connect();
    client.run("CREATE TABLE t (id int, code char(2))");
    let good: String = (1..=5000).map(|id| format!("{id},ok\r\n")).collect();
    for (last, state, context) in [
        ("x,ok", "22P02", "COPY t, line 5002, column id: \"x\""),
        ("0,long", "22001", "COPY t, line 5002, column code: \"long\""),
        ("0", "22P04", "COPY t, line 5002: \"0\""),
    ] {
        let mut copy = client.copy_in("COPY t FROM STDIN (FORMAT csv, HEADER)").unwrap();
        write!(copy, "id,code\r\n{good}{last}").unwrap();
        let error = copy.finish().unwrap_err();
        let error = error.as_db_error().unwrap();
        assert_eq!((error.code().code(), error.where_()), (state, Some(context)));
        assert_eq!(client.number("SELECT count(*) FROM t"), 0);
    }
}
