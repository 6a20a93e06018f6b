//! A mock of the Hub on the loopback interface.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use serde_json::json;

use crate::*;

pub const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
const DATA: [(&str, u32); 3] = [("data/train-0.jsonl", 0), ("data/train-1.jsonl", 3), ("data/test-0.jsonl", 6)];

/// The model `lab/tiny` and the data set `lab/sums` are public, and `lab/gated` is not. Like the Hub, the mock
/// answers 401 for a repository that does not exist.
fn answer(path: &str) -> Result<Vec<u8>, u16> {
    let parts: Vec<&str> = path.split('?').next().unwrap().split('/').skip(1).collect();
    match parts[..] {
        ["lab", "tiny", "resolve", "main" | COMMIT, file] => {
            fs::read(repository().join("tests/fixtures/tiny").join(file)).or(Err(404))
        }
        ["lab", "tiny", ..] => Err(404),
        ["lab", "flaky", _, _, "generation_config.json"] => Err(400),
        ["lab", "flaky", ..] => answer(&path.replace("flaky", "tiny")),
        ["lab", "sharded", _, _, "model.safetensors"] => Err(404),
        ["lab", "sharded", _, _, "model.safetensors.index.json"] => Err(400),
        ["lab", "sharded", ..] => answer(&path.replace("sharded", "tiny")),
        // An endpoint that ends in a status gives that to every request.
        ["429", ..] => Err(429),
        ["503", ..] => Err(503),
        ["lab", "gated", ..] => Err(403),
        ["api", "datasets", "lab", "sums", "tree", "v1"] => {
            Ok(json!(DATA.map(|(path, _)| json!({"type": "file", "oid": "0", "size": 1, "path": path})))
                .to_string()
                .into())
        }
        ["datasets", "lab", "sums", "resolve", "v1" | COMMIT, ref file @ ..] => {
            DATA.iter().find(|data| data.0 == file.join("/")).map(|data| sums(data.1..data.1 + 3).into()).ok_or(404)
        }
        _ => Err(401),
    }
}

pub fn etag(body: &[u8]) -> String {
    let mut tag = DefaultHasher::new();
    body.hash(&mut tag);
    format!("{:x}", tag.finish())
}

pub struct Exchange {
    /// The request line and the headers.
    pub request: Vec<String>,
    pub status: u16,
    /// They take the place of the usual ones of the same name.
    pub headers: Vec<(&'static str, String)>,
    pub body: Vec<u8>,
    /// Runs when the reply has been sent, with the connection still open.
    pub then: Box<dyn FnOnce()>,
}

impl Exchange {
    pub fn is(&self, method: &str, file: &str) -> bool {
        self.request[0].starts_with(method) && self.request[0].contains(&format!("/{file} "))
    }

    pub fn has(&self, header: &str) -> bool {
        self.request.iter().any(|line| line.to_lowercase().starts_with(header))
    }

    /// Sends only what the request's `Range` asks for, and returns where that starts.
    pub fn heed_range(&mut self) -> usize {
        let start = |line: &String| line.strip_prefix("range: bytes=")?.strip_suffix('-')?.parse().ok();
        let Some(start) = self.request.iter().find_map(start) else { return 0 };
        self.headers.push(("Content-Range", format!("bytes {start}-{}/{}", self.body.len() - 1, self.body.len())));
        (self.status, self.body) = (206, self.body.split_off(start));
        start
    }

    /// Sends half of the body that it announces.
    pub fn cut(&mut self) {
        self.headers.push(("Content-Length", self.body.len().to_string()));
        self.body.truncate(self.body.len() / 2);
    }
}

fn respond(mut stream: TcpStream, change: &dyn Fn(&mut Exchange)) {
    let request: Vec<String> =
        BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let Some(path) = request.first().and_then(|line| line.split(' ').nth(1)) else { return };
    let (status, body) = answer(path).map_or_else(|status| (status, Vec::new()), |body| (200, body));
    let mut exchange = Exchange { request, status, headers: Vec::new(), body, then: Box::new(|| ()) };
    change(&mut exchange);
    let Exchange { request, status, headers, body, then } = exchange;
    let usual = [
        ("ETag", format!("\"{}\"", etag(&body))),
        ("X-Repo-Commit", COMMIT.to_owned()),
        ("Content-Length", body.len().to_string()),
        ("Connection", "close".to_owned()),
    ];
    let headers = BTreeMap::from_iter(usual.into_iter().chain(headers));
    let headers = Vec::from_iter(headers.iter().map(|(name, value)| format!("{name}: {value}"))).join("\r\n");
    let head = format!("HTTP/1.1 {status} Mock\r\n{headers}\r\n\r\n");
    let body = if request[0].starts_with("HEAD") { Vec::new() } else { body };
    // The client may have gone.
    _ = stream.write_all(&[head.into_bytes(), body].concat());
    then();
}

pub fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    (listener, address)
}

pub fn serve() -> String {
    serve_with(|_| ())
}

/// `change` sees each reply before it is sent.
pub fn serve_with(change: impl Fn(&mut Exchange) + Send + Sync + 'static) -> String {
    let ((listener, address), change) = (listen(), Arc::new(change));
    std::thread::spawn(move || {
        for stream in listener.incoming() {
            let change = change.clone();
            std::thread::spawn(move || respond(stream.unwrap(), &*change));
        }
    });
    address
}
