//! A local HTTP server that can misbehave, and a Hub built on it.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use modelcut_manifests::Digest;
use serde_json::{Value, json};
use sha1::{Digest as _, Sha1};

#[derive(Clone, Debug)]
pub struct Request {
    pub target: String,
    /// By name in lower case.
    pub headers: BTreeMap<String, String>,
}

impl Request {
    pub fn range_start(&self) -> Option<usize> {
        self.headers.get("range")?.strip_prefix("bytes=")?.strip_suffix('-')?.parse().ok()
    }
}

pub struct Reply {
    status: u16,
    headers: String,
    body: Vec<u8>,
    sent: usize,
}

impl Reply {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, headers: String::new(), body: body.into(), sent: usize::MAX }
    }

    /// The part of `bytes` that the request asks for.
    pub fn file(bytes: &[u8], request: &Request) -> Self {
        match request.range_start() {
            None => Self::new(200, bytes),
            Some(start) if start >= bytes.len() => Self::new(416, ""),
            Some(start) => Self::new(206, &bytes[start..])
                .header("Content-Range", &format!("bytes {start}-{}/{}", bytes.len() - 1, bytes.len())),
        }
    }

    pub fn header(self, name: &str, value: &str) -> Self {
        Self { headers: format!("{}{name}: {value}\r\n", self.headers), ..self }
    }

    /// Announces the whole body, and hangs up after `sent` bytes of it.
    pub fn cut_after(self, sent: usize) -> Self {
        Self { sent, ..self }
    }
}

pub struct Server {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    pub fn start(mut answer: impl FnMut(&Request) -> Reply + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { url: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let requests = server.requests.clone();
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let Some(request) = read_request(&stream) else { continue };
                requests.lock().unwrap().push(request.clone());
                let Reply { status, headers, body, sent } = answer(&request);
                let length = body.len();
                let head =
                    format!("HTTP/1.1 {status} -\r\nConnection: close\r\nContent-Length: {length}\r\n{headers}\r\n");
                stream.write_all(&[head.as_bytes(), &body[..sent.min(length)]].concat()).ok();
            }
        });
        server
    }

    /// The requests since the last call.
    pub fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}

fn read_request(stream: &TcpStream) -> Option<Request> {
    let mut lines = BufReader::new(stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let target = lines.next()?.split(' ').nth(1)?.to_owned();
    let header = |line: String| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()));
    Some(Request { target, headers: lines.filter_map(header).collect() })
}

/// One commit of the model `org/model`, which is also its `main`.
#[derive(Clone)]
pub struct Repository {
    pub files: BTreeMap<String, Vec<u8>>,
}

impl Repository {
    pub const ID: &str = "org/model";

    pub fn with(mut self, name: &str, contents: impl Into<Vec<u8>>) -> Self {
        self.files.insert(name.to_owned(), contents.into());
        self
    }

    pub fn without(mut self, name: &str) -> Self {
        self.files.remove(name);
        self
    }

    pub fn commit(&self) -> String {
        git_id(self.tree().to_string().as_bytes())
    }

    pub fn tree(&self) -> Value {
        let item = |(path, bytes): (&String, &Vec<u8>)| {
            let mut item = json!({ "type": "file", "path": path, "size": bytes.len(), "oid": git_id(bytes) });
            if path.ends_with(".safetensors") {
                item["lfs"] = json!({ "oid": Digest::of(bytes), "size": bytes.len() });
            }
            item
        };
        self.files.iter().map(item).collect()
    }

    pub fn answer(&self, request: &Request) -> Reply {
        let commit = self.commit();
        // A proxy is sent the whole URL, so only the end of the target counts.
        match request.target.split_once(Self::ID).map_or("", |(_, rest)| rest) {
            "/revision/main" => Reply::new(200, json!({ "sha": commit }).to_string()),
            rest if rest == format!("/tree/{commit}?recursive=true") => Reply::new(200, self.tree().to_string()),
            rest => match rest.strip_prefix(&format!("/resolve/{commit}/")).and_then(|name| self.files.get(name)) {
                Some(bytes) => Reply::file(bytes, request),
                None => Reply::new(404, ""),
            },
        }
    }

    pub fn serve(&self) -> Server {
        let repository = self.clone();
        Server::start(move |request| repository.answer(request))
    }
}

pub fn git_id(bytes: &[u8]) -> String {
    hex::encode(Sha1::new_with_prefix(format!("blob {}\0", bytes.len())).chain_update(bytes).finalize())
}
