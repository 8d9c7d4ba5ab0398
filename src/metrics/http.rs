//! As much of HTTP/1.1 as a scrape needs.

use httparse::Status;

pub const MAX_REQUEST_BYTES: usize = 8192;
const MAX_HEADERS: usize = 100;

/// The whole response, or `None` if more of the request is to come.
pub fn respond(bytes: &[u8], metrics: impl FnOnce() -> Option<String>) -> Option<Vec<u8>> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    match request.parse(bytes) {
        Ok(Status::Complete(_)) => {}
        Ok(Status::Partial) if bytes.len() < MAX_REQUEST_BYTES => return None,
        Ok(Status::Partial) | Err(httparse::Error::TooManyHeaders) => {
            return Some(response("431 Request Header Fields Too Large", "", true));
        }
        Err(_) => return Some(response("400 Bad Request", "", true)),
    }
    let (method, path) = (request.method?, request.path?.split('?').next()?);
    let (status, body) = match (method, path) {
        ("GET" | "HEAD", "/metrics") => match metrics() {
            Some(text) => ("200 OK", text),
            // The cause may name hosts and roles, and anyone can ask.
            None => ("503 Service Unavailable", "The log has the cause.\n".to_owned()),
        },
        ("GET" | "HEAD", _) => ("404 Not Found", "Try /metrics.\n".to_owned()),
        _ => ("405 Method Not Allowed", String::new()),
    };
    Some(response(status, &body, method != "HEAD"))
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
            ("\x16\x03\x01", Some(("400", false))),
            (&endless, Some(("431", false))),
        ] {
            let response = respond(request.as_bytes(), || Some("up 1\n".into()));
            let response = response.map(|bytes| String::from_utf8(bytes).unwrap());
            let seen = response.as_ref().map(|text| (&text[9..12], text.ends_with("\nup 1\n")));
            assert_eq!(seen, expected, "{request:?}");
        }
    }
}
