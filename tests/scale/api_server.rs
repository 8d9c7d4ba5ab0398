//! A stand-in for Kubernetes' API server, on loopback. It has one pod, whose resizes are enforced at once.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::thread;
use std::time::Instant;

use parking_lot::{Mutex, MutexGuard};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

pub const GET: &str = "GET /api/v1/namespaces/shop/pods/db-0";
pub const RESIZE: &str =
    "PATCH /api/v1/namespaces/shop/pods/db-0/resize?fieldManager=elasticbuf-scale";
pub const TRY_RESIZE: &str =
    "PATCH /api/v1/namespaces/shop/pods/db-0/resize?fieldManager=elasticbuf-scale&dryRun=All";
pub const EVENT: &str = "POST /api/v1/namespaces/shop/events?fieldManager=elasticbuf-scale";

pub enum Fault {
    /// With this code and message.
    Status(u16, &'static str),
    /// For this many seconds.
    Throttle(u64),
    HangUp,
    /// The request takes effect, but gets no answer.
    LoseAnswer,
    /// The pod changes just before the request.
    Change(fn(&mut State)),
}

pub struct Request {
    /// The method and the target.
    pub line: String,
    pub token: Option<String>,
    pub body: Value,
    pub at: Instant,
}

pub struct State {
    pub pod: Value,
    /// Each meets the next request that has its line.
    pub faults: Vec<(&'static str, Fault)>,
    /// If set, a request with any other gets 401.
    pub token: Option<&'static str>,
    pub requests: Vec<Request>,
}

pub struct ApiServer {
    pub url: String,
    state: Arc<Mutex<State>>,
}

impl ApiServer {
    /// The pod has 128Mi.
    pub fn start(tls: Option<ServerConfig>) -> Self {
        let pod = json!({
            "metadata": { "namespace": "shop", "name": "db-0", "uid": "first" },
            "spec": { "containers": [{ "name": "db" }] },
            "status": { "containerStatuses": [{ "name": "db", "state": { "running": {} } }] },
        });
        let mut state = State { pod, faults: Vec::new(), token: None, requests: Vec::new() };
        state.set_limit("128Mi");
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let scheme = if tls.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{}", listener.local_addr().unwrap());
        let (state, tls) = (Arc::new(Mutex::new(state)), tls.map(Arc::new));
        let shared = state.clone();
        thread::spawn(move || {
            for socket in listener.incoming().map(Result::unwrap) {
                // A client may refuse the certificate, or be killed.
                let _ = match tls.clone().map(|tls| ServerConnection::new(tls).unwrap()) {
                    Some(tls) => serve(StreamOwned::new(tls, socket), &shared),
                    None => serve(socket, &shared),
                };
            }
        });
        Self { url, state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }
}

impl State {
    pub fn limit(&self) -> &str {
        self.pod["spec"]["containers"][0]["resources"]["limits"]["memory"].as_str().unwrap()
    }

    pub fn set_limit(&mut self, limit: &str) {
        self.set_resources(
            json!({ "requests": { "memory": limit }, "limits": { "memory": limit } }),
        );
    }

    /// As `kubectl patch --subresource resize` would, at this time.
    pub fn resize_by_hand(&mut self, limit: &str, time: jiff::Timestamp) {
        self.set_limit(limit);
        let container = json!({ "f:resources": { "f:limits": { "f:memory": {} } } });
        self.pod["metadata"]["managedFields"] = json!([{
            "manager": "kubectl-patch",
            "subresource": "resize",
            "time": time.to_string(),
            "fieldsV1": { "f:spec": { "f:containers": { "k:{\"name\":\"db\"}": container } } },
        }]);
    }

    pub fn requests(&self, line: &str) -> Vec<&Request> {
        self.requests.iter().filter(|request| request.line == line).collect()
    }

    /// The limit that each request to resize asked for.
    pub fn asked(&self) -> Vec<&Value> {
        let resources =
            self.requests(RESIZE).into_iter().map(|it| &it.body["spec"]["containers"][0]);
        resources.map(|container| &container["resources"]["limits"]["memory"]).collect()
    }

    fn set_resources(&mut self, resources: Value) {
        self.pod["spec"]["containers"][0]["resources"] = resources.clone();
        self.pod["status"]["containerStatuses"][0]["resources"] = resources;
        self.touch();
    }

    pub fn touch(&mut self) {
        let version = &mut self.pod["metadata"]["resourceVersion"];
        *version = format!("{}1", version.as_str().unwrap_or_default()).into();
    }

    /// The status line, any headers, and the body.
    fn answer(&mut self, request: &Request) -> Option<(String, Value)> {
        let failure =
            |code: u16, message: &str| (format!("{code} No"), json!({ "message": message }));
        let fault = self.faults.iter().position(|(line, _)| *line == request.line);
        let fault = fault.map(|index| self.faults.remove(index).1);
        match fault {
            Some(Fault::Status(code, message)) => return Some(failure(code, message)),
            Some(Fault::Throttle(seconds)) => {
                return Some((format!("429 No\r\nRetry-After: {seconds}"), Value::Null));
            }
            Some(Fault::HangUp) => return None,
            Some(Fault::Change(change)) => change(self),
            Some(Fault::LoseAnswer) | None => {}
        }
        let is_current =
            request.body["metadata"]["resourceVersion"] == self.pod["metadata"]["resourceVersion"];
        let answer = match request.line.as_str() {
            _ if self.token.is_some() && self.token != request.token.as_deref() => {
                failure(401, "Unauthorized")
            }
            GET | TRY_RESIZE => ("200 OK".to_owned(), self.pod.clone()),
            RESIZE if is_current => {
                self.set_resources(request.body["spec"]["containers"][0]["resources"].clone());
                ("200 OK".to_owned(), self.pod.clone())
            }
            RESIZE => failure(409, "the object has been modified"),
            EVENT => ("201 Created".to_owned(), request.body.clone()),
            _ => failure(404, "not found"),
        };
        Some(answer).filter(|_| !matches!(fault, Some(Fault::LoseAnswer)))
    }
}

fn serve(stream: impl Read + Write, state: &Mutex<State>) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    let head = (&mut stream).lines().take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
    let head = head.collect::<io::Result<Vec<_>>>()?;
    let header = |start: &str| head.iter().find_map(|line| line.strip_prefix(start));
    let mut body = vec![0; header("content-length: ").map_or(0, |length| length.parse().unwrap())];
    stream.read_exact(&mut body)?;
    let request = Request {
        line: head.first().ok_or(io::ErrorKind::UnexpectedEof)?.replace(" HTTP/1.1", ""),
        token: header("authorization: Bearer ").map(str::to_owned),
        body: serde_json::from_slice(&body).unwrap_or_default(),
        at: Instant::now(),
    };
    let mut state = state.lock();
    let answer = state.answer(&request);
    state.requests.push(request);
    let Some((status, body)) = answer else { return Ok(()) };
    let (stream, body) = (stream.get_mut(), body.to_string());
    let head = format!("HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}", body.len());
    stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes())?;
    stream.flush()
}
