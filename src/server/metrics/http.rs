//! As much of HTTP/1.1 as a scrape needs.

pub const MAX_REQUEST_BYTES: usize = 8192;

/// The whole response, or `None` if more of the request is to come.
pub fn respond(request: &[u8], metrics: impl FnOnce() -> String) -> Option<Vec<u8>> {
    let text = String::from_utf8_lossy(request);
    if !text.contains("\n\r\n") && !text.contains("\n\n") {
        return (request.len() >= MAX_REQUEST_BYTES)
            .then(|| response("431 Request Header Fields Too Large", "", true));
    }
    let words: Vec<_> = text.lines().next().unwrap_or_default().split(' ').collect();
    let [method, target, "HTTP/1.0" | "HTTP/1.1"] = words[..] else {
        return Some(response("400 Bad Request", "", true));
    };
    let path = target.split_once('?').map_or(target, |(path, _query)| path);
    Some(match (method, path) {
        ("GET" | "HEAD", "/metrics") => response("200 OK", &metrics(), method == "GET"),
        ("GET" | "HEAD", _) => response("404 Not Found", "Try /metrics.\n", method == "GET"),
        _ => response("405 Method Not Allowed", "", true),
    })
}

fn response(status: &str, body: &str, with_body: bool) -> Vec<u8> {
    let head = format!(
        "HTTP/1.1 {status}\r\n\
         Content-Type: text/plain; version=0.0.4; charset=utf-8\r\n\
         Content-Length: {}\r\n\
         Allow: GET, HEAD\r\n\
         Connection: close\r\n\r\n",
        body.len()
    );
    (head + if with_body { body } else { "" }).into_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_request_for_the_metrics_gets_them() {
        let endless = "x".repeat(MAX_REQUEST_BYTES);
        for (request, expected) in [
            ("GET /metrics HTTP/1.1\r\nHost: db\r\n\r\n", Some(("200", true))),
            ("GET /metrics?x=1 HTTP/1.0\n\n", Some(("200", true))),
            ("HEAD /metrics HTTP/1.1\r\n\r\n", Some(("200", false))),
            ("GET /metrics HTTP/1.1\r\nHost: db\r\n", None),
            ("GET / HTTP/1.1\r\n\r\n", Some(("404", false))),
            ("POST /metrics HTTP/1.1\r\n\r\n", Some(("405", false))),
            ("GET /metrics\r\n\r\n", Some(("400", false))),
            ("\n\n", Some(("400", false))),
            (&endless, Some(("431", false))),
        ] {
            let response = respond(request.as_bytes(), || "up 1\n".into());
            let response = response.map(|bytes| String::from_utf8(bytes).unwrap());
            let seen = response.as_ref().map(|text| (&text[9..12], text.ends_with("\nup 1\n")));
            assert_eq!(seen, expected, "{request:?}");
        }
    }
}
