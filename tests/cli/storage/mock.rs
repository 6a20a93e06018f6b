//! As much of S3 as the mirror uses, on the loopback interface, with faults on demand and a log of every change.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

pub type Objects = BTreeMap<String, Vec<u8>>;

/// Keys are under this, in the bucket `lab`, and the mock's maps leave it out.
const PREFIX: &str = "runs/a/";
const PAGE: usize = 5;

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    None,
    Status(u16),
    /// With one of S3's error codes, and the message that goes with it.
    Code(u16, &'static str, &'static str),
    /// The request takes effect, but the client hears of an error.
    LostAnswer,
    /// The client hears of success, but nothing happens.
    Dropped,
    /// No answer for as long as the rule says so.
    Stall,
}

type Rule = Box<dyn FnMut(&Request) -> Fault + Send>;

pub struct Request {
    pub method: String,
    pub key: String,
    /// The first byte that is asked for, and the last.
    pub range: Option<(usize, usize)>,
    query: BTreeMap<String, String>,
    pub only_new: bool,
    body: Vec<u8>,
}

#[derive(Default)]
pub struct State {
    pub objects: Objects,
    /// Each write, with its bytes, and each deletion.
    pub log: Vec<(String, Option<Vec<u8>>)>,
    pub largest_body: usize,
    pub bytes_read: usize,
    parts: BTreeMap<String, BTreeMap<usize, Vec<u8>>>,
    rule: Option<Rule>,
}

pub struct S3 {
    pub endpoint: String,
    state: Arc<Mutex<State>>,
}

impl S3 {
    pub fn holding(objects: Objects) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let state = Arc::new(Mutex::new(State { objects, ..State::default() }));
        let mock = Self { endpoint: format!("http://{}", listener.local_addr().unwrap()), state: state.clone() };
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let state = state.clone();
                std::thread::spawn(move || serve(stream, &state));
            }
        });
        mock
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn objects(&self) -> Objects {
        self.state().objects.clone()
    }

    pub fn fail(&self, rule: impl FnMut(&Request) -> Fault + Send + 'static) {
        self.state().rule = Some(Box::new(rule));
    }

    pub fn heal(&self) {
        self.state().rule = None;
    }
}

fn read(stream: &TcpStream) -> io::Result<Request> {
    let mut reader = BufReader::new(stream);
    let head: Vec<String> = (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let header = |name: &str| head.iter().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
    let mut body = vec![0; header("content-length").map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut body)?;
    let line: Vec<&str> = head.first().ok_or(io::ErrorKind::UnexpectedEof)?.split(' ').collect();
    let (path, query) = line[1].split_once('?').unwrap_or((line[1], ""));
    let query = query.split('&').map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    let range = header("range").and_then(|range| range.strip_prefix("bytes=")?.split_once('-'));
    Ok(Request {
        method: line[0].to_owned(),
        key: path.strip_prefix("/lab/").and_then(|key| key.strip_prefix(PREFIX)).unwrap_or(path).to_owned(),
        range: range.map(|(first, last)| (first.parse().unwrap(), last.parse().unwrap())),
        query: query.map(|(name, value)| (name.to_owned(), value.replace("%2F", "/"))).collect(),
        only_new: header("if-none-match").is_some(),
        body,
    })
}

fn serve(mut stream: TcpStream, state: &Mutex<State>) -> io::Result<()> {
    let request = read(&stream)?;
    let refusal = |status| (status, String::new(), b"<Error><Code>Mock</Code><Echo>secret-key</Echo></Error>".to_vec());
    let (status, headers, body) = loop {
        let mut state = state.lock().unwrap();
        match state.rule.as_mut().map_or(Fault::None, |rule| rule(&request)) {
            Fault::None => break state.answer(&request),
            Fault::Status(status) => break refusal(status),
            Fault::Code(status, code, message) => {
                let body = format!("<Error><Code>{code}</Code><Message>{message} secret-key</Message></Error>");
                break (status, String::new(), body.into_bytes());
            }
            Fault::LostAnswer => {
                state.answer(&request);
                break refusal(500);
            }
            Fault::Dropped => break (200, String::new(), Vec::new()),
            Fault::Stall => drop(state),
        }
        std::thread::sleep(Duration::from_millis(20));
    };
    let tag = state.lock().unwrap().log.iter().filter(|(key, _)| *key == request.key).count();
    let common = format!("ETag: \"{tag}\"\r\nLast-Modified: Thu, 01 Jan 2026 00:00:00 GMT\r\nConnection: close");
    let head = format!("HTTP/1.1 {status} Mock\r\n{headers}{common}\r\nContent-Length: {}\r\n\r\n", body.len());
    stream.write_all(head.as_bytes())?;
    stream.write_all(if request.method == "HEAD" { &[] } else { &body })
}

impl State {
    fn answer(&mut self, request: &Request) -> (u16, String, Vec<u8>) {
        let Request { method, key, query, body, .. } = request;
        let plain = |status, text: &str| (status, String::new(), text.as_bytes().to_vec());
        self.largest_body = self.largest_body.max(body.len());
        match (method.as_str(), query.contains_key("uploadId")) {
            ("GET", _) if query.contains_key("list-type") => plain(200, &self.list(query)),
            ("GET" | "HEAD", _) => match (self.objects.get(key), request.range) {
                (None, _) => plain(404, ""),
                (Some(bytes), None) => (200, String::new(), bytes.clone()),
                (Some(bytes), Some((first, last))) => {
                    self.bytes_read += last + 1 - first;
                    (
                        206,
                        format!("Content-Range: bytes {first}-{last}/{}\r\n", bytes.len()),
                        bytes[first..=last].into(),
                    )
                }
            },
            ("PUT", false) if request.only_new && self.objects.contains_key(key) => plain(412, ""),
            ("PUT", false) => plain(self.change(key, Some(body.clone())), ""),
            ("DELETE", false) => plain(self.change(key, None), ""),
            ("POST", false) => {
                plain(200, "<InitiateMultipartUploadResult><UploadId>1</UploadId></InitiateMultipartUploadResult>")
            }
            ("PUT", true) => {
                self.parts.entry(key.clone()).or_default().insert(query["partNumber"].parse().unwrap(), body.clone());
                plain(200, "")
            }
            ("POST", true) => {
                let whole = self.parts.remove(key).unwrap().into_values().collect::<Vec<_>>().concat();
                plain(
                    self.change(key, Some(whole)),
                    "<CompleteMultipartUploadResult><ETag>1</ETag></CompleteMultipartUploadResult>",
                )
            }
            _ => plain(self.parts.remove(key).map_or(404, |_| 200), ""),
        }
    }

    pub fn change(&mut self, key: &str, bytes: Option<Vec<u8>>) -> u16 {
        apply(&mut self.objects, key, &bytes);
        self.log.push((key.to_owned(), bytes));
        200
    }

    fn list(&self, query: &BTreeMap<String, String>) -> String {
        let folder = query["prefix"].strip_prefix(PREFIX).unwrap();
        let after = query.get("continuation-token");
        let found = self.objects.iter().filter(|&(key, _)| key.starts_with(folder) && Some(key) > after);
        let page: Vec<_> = found.take(PAGE).collect();
        let mut xml = String::new();
        for (key, bytes) in &page {
            let time = "<LastModified>2026-01-01T00:00:00Z</LastModified>";
            xml += &format!("<Contents><Key>{PREFIX}{key}</Key><Size>{}</Size>{time}</Contents>", bytes.len());
        }
        if let Some((key, _)) = page.get(PAGE - 1) {
            xml += &format!("<NextContinuationToken>{key}</NextContinuationToken>");
        }
        format!("<ListBucketResult>{xml}</ListBucketResult>")
    }
}

pub fn apply(objects: &mut Objects, key: &str, bytes: &Option<Vec<u8>>) {
    match bytes {
        Some(bytes) => objects.insert(key.to_owned(), bytes.clone()),
        None => objects.remove(key),
    };
}
