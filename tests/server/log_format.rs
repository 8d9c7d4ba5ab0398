//! `log_format = json`.

use elasticbuf_harness::{Server, Sql};
use serde_json::Value;

#[test]
fn each_line_is_an_object_with_the_fields_of_its_spans_and_error() {
    let server = Server::start_with(&["log_format=json"]);
    let mut client = server.connect();
    client.run("SELECT pg_resize_shared_buffers('16MB')");
    client.error("SELECT pg_resize_shared_buffers('8kB')");
    client.error(&format!("SELECT '{}'::int", "\"\n\x1b".repeat(2000)));
    server.wait_for_log("truncated");

    let log = server.log();
    let lines = log.lines().filter(|line| !line.starts_with("Connect with"));
    let entries: Vec<Value> = lines.map(|line| serde_json::from_str(line).expect(line)).collect();
    assert!(entries.iter().all(|entry| entry["pid"].is_u64() && entry["timestamp"].is_string()));
    let find =
        |key: &str, value: Value| entries.iter().find(|entry| entry[key] == value).expect(key);
    assert_eq!(find("phase.name", "releasing".into())["resize.to"], "16MB");
    let refusal = find("sqlstate", "22023".into());
    assert!(refusal["severity"] == "ERROR" && refusal["hint"].is_string(), "{refusal}");
    assert!(find("truncated", true.into())["message"].as_str().unwrap().ends_with("..."));
}
