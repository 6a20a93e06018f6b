//! A chat completions server on loopback that scores each response by its length.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

pub struct Server {
    url: String,
    requests: Arc<Mutex<Vec<Value>>>,
}

impl Server {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { url: format!("http://{}/v1", listener.local_addr().unwrap()), requests: Arc::default() };
        let requests = server.requests.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let request = body(&stream);
                let (status, reply) = answer(&request);
                requests.lock().unwrap().push(request);
                _ = write!(stream, "HTTP/1.1 {status} Mock\r\nconnection: close\r\n\r\n{reply}");
            }
        });
        server
    }

    /// The keys of a judge that calls this server.
    pub fn table(&self) -> String {
        format!("kind = 'remote'\nmodel = 'counter'\nurl = '{}'\ncache = 'replies'", self.url)
    }

    pub fn requests(&self) -> Vec<Value> {
        self.requests.lock().unwrap().clone()
    }
}

fn body(stream: &TcpStream) -> Value {
    let mut reader = BufReader::new(stream);
    let head: Vec<String> = reader.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    serde_json::from_reader(reader.take(length.unwrap())).unwrap()
}

/// The model's name says how the server behaves.
fn answer(request: &Value) -> (u16, Value) {
    let content = match request["model"].as_str().unwrap() {
        "small" => return (400, json!({"error": {"message": "the request exceeds the available context size"}})),
        "reasoner" if request.get("temperature").is_some() => {
            return (400, json!({"error": {"message": "`temperature` is deprecated for this model."}}));
        }
        "proxied" => return (413, json!({})),
        "rambler" => "Well, it depends.".to_owned(),
        model => {
            let quoted = request["messages"][1]["content"].as_str().unwrap().split("</response>");
            let lengths = quoted.filter_map(|part| Some(part.split_once("<response")?.1.split_once(">\n")?.1.len()));
            let keys = request["response_format"]["json_schema"]["schema"]["required"].as_array().unwrap();
            let entry = |(at, (key, length)): (usize, (&Value, usize))| {
                let score = if model == "undecided" { 5 + at % 2 } else { length % 11 };
                (key.as_str().unwrap().to_owned(), json!({"score": score}))
            };
            Value::Object(keys.iter().zip(lengths.cycle()).enumerate().map(entry).collect()).to_string()
        }
    };
    let content = if request["model"] == "parts" { json!([{"type": "text", "text": content}]) } else { content.into() };
    (200, json!({"choices": [{"message": {"role": "assistant", "content": content}}]}))
}
