//! A client that sends whatever messages it is told to.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::{PATIENCE, Server};

pub struct RawClient(pub TcpStream);

impl RawClient {
    /// Connects, and says nothing.
    pub fn silent(server: &Server) -> Self {
        let stream = TcpStream::connect(("127.0.0.1", server.port())).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(stream)
    }

    /// A session as `postgres`, ready for a query.
    pub fn connect(server: &Server) -> Self {
        let mut client = Self::silent(server);
        client.send_packet(b"\0\x03\0\0user\0postgres\0\0");
        assert!(client.until_ready().ends_with("K Z:I"));
        client
    }

    pub fn send_packet(&mut self, body: &[u8]) {
        self.0.write_all(&[&(body.len() as u32 + 4).to_be_bytes(), body].concat()).unwrap();
    }

    pub fn send(&mut self, tag: u8, body: &[u8]) -> &mut Self {
        let length = (body.len() as u32 + 4).to_be_bytes();
        self.0.write_all(&[&[tag][..], &length, body].concat()).unwrap();
        self
    }

    pub fn query(&mut self, sql: &str) -> &mut Self {
        self.send(b'Q', format!("{sql}\0").as_bytes())
    }

    pub fn parse(&mut self, name: &str, sql: &str) -> &mut Self {
        self.send(b'P', format!("{name}\0{sql}\0\0\0").as_bytes())
    }

    /// Without parameters.
    pub fn bind(&mut self, portal: &str, statement: &str) -> &mut Self {
        self.send(b'B', format!("{portal}\0{statement}\0\0\0\0\0\0\0").as_bytes())
    }

    pub fn execute(&mut self, portal: &str, max_rows: u32) -> &mut Self {
        self.send(b'E', &[portal.as_bytes(), b"\0", &max_rows.to_be_bytes()].concat())
    }

    /// Parse, Bind and Execute, all unnamed.
    pub fn extended(&mut self, sql: &str) -> &mut Self {
        self.parse("", sql).bind("", "").execute("", 0)
    }

    pub fn sync(&mut self) -> &mut Self {
        self.send(b'S', b"")
    }

    /// The next message's tag and the gist of its body, or `closed`.
    #[expect(clippy::should_implement_trait, reason = "the messages have no end")]
    pub fn next(&mut self) -> String {
        let mut header = [0; 5];
        if let Err(error) = self.0.read_exact(&mut header) {
            assert_ne!(error.kind(), std::io::ErrorKind::WouldBlock, "the server says nothing");
            return "closed".to_owned();
        }
        let mut body = vec![0; u32::from_be_bytes(header[1..].try_into().unwrap()) as usize - 4];
        self.0.read_exact(&mut body).unwrap();
        let text = String::from_utf8_lossy(&body);
        let gist = match header[0] {
            b'E' | b'N' => {
                text.split('\0').find_map(|field| field.strip_prefix('C')).unwrap().to_owned()
            }
            b'C' | b'Z' | b'S' => text.trim_end_matches('\0').replace('\0', "="),
            // The first column, if it is the only one.
            b'D' => String::from_utf8_lossy(&body[6..]).into_owned(),
            tag => return char::from(tag).to_string(),
        };
        format!("{}:{gist}", char::from(header[0]))
    }

    /// The messages up to ReadyForQuery or the end of the connection.
    pub fn until_ready(&mut self) -> String {
        let mut messages = vec![self.next()];
        while !messages.last().is_some_and(|last| last.starts_with('Z') || last == "closed") {
            messages.push(self.next());
        }
        messages.join(" ")
    }
}
