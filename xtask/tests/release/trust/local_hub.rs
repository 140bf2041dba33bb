//! A Hub on this machine that takes uploads, for one repository. Its storage has another origin, as the real one has.
//!
//! `official.rs` checks it against `huggingface_hub`.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;

use base64::prelude::{BASE64_STANDARD, Engine};
use modelcut_manifests::Digest;
use serde_json::{Value, json};
use tiny_http::{Header, Response, Server};

use super::Files;
use crate::project::Project;
use crate::server::git_id;

pub const TOKEN: &str = "hf_local_test_token";
pub const PART_BYTES: usize = 100_000;

#[derive(Clone)]
pub struct Request {
    pub method: String,
    /// Without the query.
    pub path: String,
    pub authorization: Option<String>,
    pub media_type: Option<String>,
    pub body: Vec<u8>,
}

impl Request {
    /// One value for each line.
    pub fn json(&self) -> Vec<Value> {
        serde_json::Deserializer::from_slice(&self.body).into_iter().map(Result::unwrap).collect()
    }
}

pub struct Answer(u16, Vec<(&'static str, String)>, pub Vec<u8>);

impl Answer {
    fn json(value: Value) -> Self {
        Self(200, Vec::new(), value.to_string().into())
    }

    /// Asks for no pause before the next try, so that tests are quick.
    pub fn error(status: u16, message: &str) -> Self {
        let headers = vec![("X-Error-Message", message.to_owned()), ("Retry-After", "0".to_owned())];
        Self(status, headers, json!({ "error": message }).to_string().into())
    }

    pub fn bytes(bytes: impl Into<Vec<u8>>) -> Self {
        Self(200, Vec::new(), bytes.into())
    }

    fn header(mut self, name: &'static str, value: impl ToString) -> Self {
        self.1.push((name, value.to_string()));
        self
    }
}

#[derive(Default)]
pub struct State {
    pub is_private: bool,
    /// Empty if there is no repository. The last is `main`.
    pub commits: Vec<Files>,
    pub tags: BTreeMap<String, usize>,
    /// The parts of each unfinished upload.
    pub uploads: BTreeMap<String, BTreeMap<usize, Vec<u8>>>,
    objects: Files,
    offers: usize,
    pub requests: Vec<Request>,
    hub: String,
    storage: String,
}

/// May answer in the Hub's place.
type Fault = Box<dyn FnMut(&Request, &mut State) -> Option<Answer> + Send>;

pub struct LocalHub {
    state: Arc<Mutex<State>>,
    fault: Arc<Mutex<Option<Fault>>>,
}

impl LocalHub {
    pub fn start() -> Self {
        let servers = [(); 2].map(|()| Server::http("127.0.0.1:0").unwrap());
        let [hub, storage] = servers.each_ref().map(|server| format!("http://{}", server.server_addr()));
        let this =
            Self { state: Arc::new(Mutex::new(State { hub, storage, ..State::default() })), fault: Arc::default() };
        for server in servers {
            let twin = Self { state: this.state.clone(), fault: this.fault.clone() };
            thread::spawn(move || server.incoming_requests().for_each(|request| twin.serve(request)));
        }
        this
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn set_fault(&self, fault: impl FnMut(&Request, &mut State) -> Option<Answer> + Send + 'static) {
        *self.fault.lock().unwrap() = Some(Box::new(fault));
    }

    /// The only way for a test to give a program a Hub to write to.
    pub fn admit<'a>(&self, command: &'a mut Command, project: &Project) -> &'a mut Command {
        command.env("HF_ENDPOINT", &self.state().hub).env("HF_TOKEN", TOKEN).env("HF_HOME", project.path("hf"));
        command.env("MODELCUT_CACHE", project.path("cache")).env("NO_PROXY", "127.0.0.1").env("no_proxy", "127.0.0.1");
        command.env_remove("HF_HUB_OFFLINE").env_remove("HF_HUB_DISABLE_IMPLICIT_TOKEN").env_remove("HF_HUB_CACHE")
    }

    /// The requests that could change something, since the last call.
    pub fn take_writes(&self) -> Vec<Request> {
        let requests = std::mem::take(&mut self.state().requests);
        requests.into_iter().filter(|request| !matches!(request.method.as_str(), "GET" | "HEAD")).collect()
    }

    fn serve(&self, mut incoming: tiny_http::Request) {
        let header = |name| incoming.headers().iter().find(|it| it.field.equiv(name)).map(|it| it.value.to_string());
        let mut request = Request {
            method: incoming.method().to_string(),
            path: incoming.url().split('?').next().unwrap().to_owned(),
            authorization: header("Authorization"),
            media_type: header("Content-Type"),
            body: Vec::new(),
        };
        incoming.as_reader().read_to_end(&mut request.body).unwrap();
        let mut state = self.state();
        state.requests.push(request.clone());
        let fault = self.fault.lock().unwrap().as_mut().and_then(|fault| fault(&request, &mut state));
        let Answer(status, headers, body) = fault.unwrap_or_else(|| state.answer(&request));
        drop(state);
        let mut response = Response::from_data(body).with_status_code(status).with_chunked_threshold(usize::MAX);
        headers.into_iter().for_each(|(name, value)| response.add_header(Header::from_bytes(name, value).unwrap()));
        incoming.respond(response).ok();
    }
}

impl State {
    pub fn tagged(&self, tag: &str) -> Files {
        let mut files = self.commits[self.tags[tag]].clone();
        files.remove(".gitattributes");
        files
    }

    /// Commits one file to `main` as a person would, and makes the repository if there is none.
    pub fn commit_by_hand(&mut self, name: &str, contents: &str) {
        let mut files = self.commits.last().cloned().unwrap_or_default();
        files.insert(name.to_owned(), contents.into());
        self.commits.push(files);
    }

    pub fn answer(&mut self, request: &Request) -> Answer {
        let path: Vec<&str> = request.path.split('/').skip(1).collect();
        let is_owner = request.authorization == Some(format!("Bearer {TOKEN}"));
        let is_read = matches!(request.method.as_str(), "GET" | "HEAD");
        match path.as_slice() {
            ["storage", ..] if request.authorization.is_some() => Answer::error(400, "a signed address takes no token"),
            ["storage", rest @ ..] => self.storage(request, rest),
            ["api", "complete", upload] => self.complete(upload, &request.json()[0]),
            ["api", "validate-yaml"] => Answer::json(json!({ "errors": [], "warnings": [] })),
            _ if !is_owner
                && (request.authorization.is_some() || !is_read || self.is_private || self.commits.is_empty()) =>
            {
                Answer::error(401, "Invalid credentials in Authorization header")
            }
            ["api", "repos", "create"] => self.create(&request.json()[0]),
            _ if self.commits.is_empty() => Answer::error(404, "not found").header("X-Error-Code", "RepoNotFound"),
            ["api", "models", "org", "model", rest @ ..] if is_read => self.read(rest),
            ["api", "models", "org", "model", rest @ ..] if request.method == "POST" => self.write(request, rest),
            ["org", "model.git", "info", "lfs", "objects", action] => self.lfs(action, &request.json()[0]),
            ["org", "model", "resolve", revision, file @ ..] => self.resolve(revision, &file.join("/")),
            _ => Answer::error(404, "no such route"),
        }
    }

    fn create(&mut self, request: &Value) -> Answer {
        assert_eq!([&request["organization"], &request["name"]], ["org", "model"]);
        let answer = json!({ "url": format!("{}/org/model", self.hub) });
        if !self.commits.is_empty() {
            return Answer(409, Vec::new(), answer.to_string().into());
        }
        self.is_private = request["visibility"] == "private";
        self.commit_by_hand(".gitattributes", "*.pte filter=lfs");
        Answer::json(answer)
    }

    fn commit(&self, revision: &str) -> Option<usize> {
        let numbered = (0..self.commits.len()).find(|index| sha(*index) == revision);
        self.tags.get(revision).copied().or(numbered).or((revision == "main").then(|| self.commits.len() - 1))
    }

    fn read(&self, path: &[&str]) -> Answer {
        let reference = |kind, name: &str, id: String| json!({ "name": name, "ref": format!("refs/{kind}/{name}"), "targetCommit": id });
        match (path, path.get(1).and_then(|revision| self.commit(revision))) {
            (["refs"], _) => Answer::json(json!({
                "branches": [reference("heads", "main", sha(self.commits.len() - 1))],
                "tags": Value::from_iter(self.tags.iter().map(|(name, index)| reference("tags", name, sha(*index)))),
                "converts": [],
            })),
            (["revision", _], Some(index)) => Answer::json(
                json!({ "id": "org/model", "sha": sha(index), "private": self.is_private, "gated": false }),
            ),
            (["tree", _], Some(index)) => Answer::json(self.commits[index].iter().map(listed).collect()),
            _ => Answer::error(404, "no such revision").header("X-Error-Code", "RevisionNotFound"),
        }
    }

    fn write(&mut self, request: &Request, path: &[&str]) -> Answer {
        let lines = request.json();
        match path {
            ["preupload", "main"] => {
                let mode = |file: &Value| {
                    let mode = if is_large(text(&file["path"])) { "lfs" } else { "regular" };
                    json!({ "path": file["path"], "uploadMode": mode, "shouldIgnore": false })
                };
                Answer::json(
                    json!({ "files": Value::from_iter(lines[0]["files"].as_array().unwrap().iter().map(mode)) }),
                )
            }
            ["commit", "main"] => self.apply(&lines),
            ["tag", _] if self.tags.contains_key(text(&lines[0]["tag"])) => Answer::error(409, "the tag exists"),
            ["tag", revision] => {
                self.tags.insert(text(&lines[0]["tag"]).to_owned(), self.commit(revision).unwrap());
                Answer::json(json!({}))
            }
            _ => Answer::error(404, "no such route"),
        }
    }

    fn apply(&mut self, lines: &[Value]) -> Answer {
        let head = self.commits.len() - 1;
        if lines[0]["value"].get("parentCommit").is_some_and(|parent| *parent != sha(head)) {
            return Answer::error(412, "the branch has moved");
        }
        let mut files = self.commits[head].clone();
        for line in &lines[1..] {
            let (value, path) = (&line["value"], text(&line["value"]["path"]).to_owned());
            match text(&line["key"]) {
                "file" if !is_large(&path) => {
                    files.insert(path, BASE64_STANDARD.decode(text(&value["content"])).unwrap())
                }
                "lfsFile" if self.objects.contains_key(text(&value["oid"])) => {
                    files.insert(path, self.objects[text(&value["oid"])].clone())
                }
                "deletedFile" if files.contains_key(&path) => files.remove(&path),
                _ => return Answer::error(400, "a bad operation"),
            };
        }
        self.commits.push(files);
        let url = format!("{}/org/model/commit/{}", self.hub, sha(head + 1));
        Answer::json(json!({ "commitOid": sha(head + 1), "commitUrl": url }))
    }

    fn lfs(&mut self, action: &str, request: &Value) -> Answer {
        match action {
            "batch" => {
                let objects = request["objects"].as_array().unwrap().iter().map(|object| self.offer(object));
                Answer::json(json!({ "objects": Value::from_iter(objects) }))
            }
            _ if self.objects.contains_key(text(&request["oid"])) => Answer::json(json!({})),
            _ => Answer::error(404, "no such object"),
        }
    }

    fn offer(&mut self, object: &Value) -> Value {
        let (oid, size, mut object) = (text(&object["oid"]), object["size"].as_u64().unwrap() as usize, object.clone());
        if self.objects.contains_key(oid) {
            return object;
        }
        let upload = if size <= PART_BYTES {
            json!({ "href": format!("{}/storage/object/{oid}?signature=secret", self.storage) })
        } else {
            self.offers += 1;
            let id = format!("upload{}", self.offers);
            let mut header = json!({ "chunk_size": PART_BYTES.to_string() });
            for number in 1..=size.div_ceil(PART_BYTES) {
                header[format!("{number:05}")] =
                    format!("{}/storage/part/{id}/{number}?signature=secret", self.storage).into();
            }
            self.uploads.insert(id.clone(), BTreeMap::new());
            json!({ "href": format!("{}/api/complete/{id}", self.hub), "header": header })
        };
        let verify = json!({ "href": format!("{}/org/model.git/info/lfs/objects/verify", self.hub) });
        object["actions"] = json!({ "upload": upload, "verify": verify });
        object
    }

    fn storage(&mut self, request: &Request, path: &[&str]) -> Answer {
        match (request.method.as_str(), path) {
            ("GET" | "HEAD", ["object", oid]) => return Answer::bytes(self.objects[*oid].clone()),
            ("PUT", ["object", oid]) => self.objects.insert(oid.to_string(), request.body.clone()),
            ("PUT", ["part", id, number]) if self.uploads.contains_key(*id) => {
                self.uploads.get_mut(*id).unwrap().insert(number.parse().unwrap(), request.body.clone())
            }
            _ => return Answer::error(403, "the address has expired"),
        };
        Answer::bytes("").header("ETag", etag(&request.body))
    }

    fn complete(&mut self, upload: &str, request: &Value) -> Answer {
        let parts = self.uploads.remove(upload).unwrap_or_default();
        let receipts = parts.iter().map(|(number, bytes)| json!({ "partNumber": number, "etag": etag(bytes) }));
        let (receipts, whole) = (Value::from_iter(receipts), Vec::from_iter(parts.values().flatten().copied()));
        if request["parts"] != receipts || request["oid"] != json!(Digest::of(&whole)) {
            return Answer::error(400, "the parts do not make the object");
        }
        self.objects.insert(text(&request["oid"]).to_owned(), whole);
        Answer::json(json!({}))
    }

    fn resolve(&self, revision: &str, name: &str) -> Answer {
        let found = self.commit(revision).and_then(|index| Some((index, self.commits[index].get(name)?)));
        let Some((index, bytes)) = found else { return Answer::error(404, "no such file") };
        let answer = match Digest::of(bytes) {
            oid if is_large(name) => Answer(302, Vec::new(), Vec::new())
                .header("Location", format!("{}/storage/object/{oid}", self.storage))
                .header("X-Linked-Etag", oid)
                .header("X-Linked-Size", bytes.len()),
            _ => Answer::bytes(bytes.clone()).header("ETag", git_id(bytes)),
        };
        answer.header("X-Repo-Commit", sha(index))
    }
}

fn listed((path, bytes): (&String, &Vec<u8>)) -> Value {
    let mut item = json!({ "type": "file", "path": path, "size": bytes.len(), "oid": git_id(bytes) });
    if is_large(path) {
        item["lfs"] = json!({ "oid": Digest::of(bytes), "size": bytes.len(), "pointerSize": 130 });
    }
    item
}

/// The tokenizer stands for a large file that goes up in one piece.
fn is_large(path: &str) -> bool {
    path.ends_with(".pte") || path.ends_with("/tokenizer.json")
}

fn sha(commit: usize) -> String {
    git_id(&commit.to_le_bytes())
}

fn etag(bytes: &[u8]) -> String {
    format!("\"{}\"", git_id(bytes))
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}
