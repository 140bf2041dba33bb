//! SeaweedFS, a real S3 server, on this machine. A relay before it notes each request, and can refuse some.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use rusty_s3::{Bucket, Credentials, S3Action, UrlStyle};
use serde_json::json;
use tempfile::TempDir;

pub const KEY: &str = "local-test-key";
pub const SECRET: &str = "local-test-secret";
/// Each takes two ports.
const SERVICES: [&str; 4] = ["s3", "master", "volume", "filer"];
const MINUTE: Duration = Duration::from_secs(60);

/// Given a request's first line, it may answer with a status in the store's place.
type Fault = Box<dyn FnMut(&str) -> Option<u16> + Send>;

/// The first line of each request so far, and the fault.
type Relay = Mutex<(Vec<String>, Option<Fault>)>;

/// Anyone can read the folder `open` of its bucket `store`. The rest takes the key.
pub struct LocalStore {
    /// The relay's.
    pub url: String,
    pub direct: Direct,
    relay: Arc<Relay>,
    server: Child,
    ports: [u16; 8],
    folder: TempDir,
}

/// The store's own port, for a test's requests.
#[derive(Clone, Copy)]
pub struct Direct(u16);

impl LocalStore {
    pub fn start() -> Self {
        let folder = TempDir::new().unwrap();
        let credentials = [json!({ "accessKey": KEY, "secretKey": SECRET })];
        let identities = [
            json!({ "name": "owner", "credentials": credentials, "actions": ["Admin", "Read", "List", "Write"] }),
            json!({ "name": "anonymous", "actions": ["Read:store/open/*"] }),
        ];
        fs::write(folder.path().join("s3.json"), json!({ "identities": identities }).to_string()).unwrap();
        let listeners = [(); 8].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let ports = listeners.map(|listener| listener.local_addr().unwrap().port());
        let mut weed = Command::new(weed());
        weed.args(
            "server -dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.peers=none -master.telemetry=false".split(' '),
        );
        weed.args("-master.volumeSizeLimitMB=100 -volume.max=100 -volume.minFreeSpace=1MiB".split(' '));
        weed.args(
            "-s3 -s3.config=s3.json -s3.port.iceberg=0 -s3.localSocket=s3.sock -filer.localSocket=filer.sock"
                .split(' '),
        );
        let names = SERVICES.into_iter().flat_map(|it| [format!("{it}.port"), format!("{it}.port.grpc")]);
        weed.args(names.zip(ports).map(|(name, port)| format!("-{name}={port}")));
        weed.current_dir(&folder).env_clear().env("TMPDIR", folder.path());
        let log = fs::File::create(folder.path().join("log")).unwrap();
        let server = weed.stdout(Stdio::null()).stderr(log).spawn().unwrap();

        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let this = Self { url, direct: Direct(ports[0]), relay: Arc::default(), server, ports, folder };
        let (relay, direct) = (this.relay.clone(), this.direct);
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let relay = relay.clone();
                thread::spawn(move || pass_on(stream, &relay, direct));
            }
        });
        this.make_bucket();
        this
    }

    /// Only one, as a second would get no room in the server's first 15 seconds.
    fn make_bucket(&self) {
        let (started, bucket) = (Instant::now(), self.direct.bucket());
        let address = bucket.create_bucket(&Credentials::new(KEY, SECRET)).sign(MINUTE);
        while self.direct.request("PUT", address.as_str(), b"") != 200 {
            assert!(started.elapsed() < MINUTE, "{}", fs::read_to_string(self.folder.path().join("log")).unwrap());
            thread::sleep(Duration::from_millis(100));
        }
    }

    /// The only way for a test to give a program a store.
    pub fn admit<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.env("AWS_ENDPOINT_URL", &self.url).env("AWS_ACCESS_KEY_ID", KEY).env("AWS_SECRET_ACCESS_KEY", SECRET);
        command.env("NO_PROXY", "127.0.0.1").env("no_proxy", "127.0.0.1")
    }

    pub fn set_fault(&self, fault: impl FnMut(&str) -> Option<u16> + Send + 'static) {
        self.relay.lock().unwrap().1 = Some(Box::new(fault));
    }

    /// The requests that could change something, since the last call.
    pub fn take_writes(&self) -> Vec<String> {
        std::mem::take(&mut self.relay.lock().unwrap().0).into_iter().filter(|line| !line.starts_with("GET")).collect()
    }
}

impl Drop for LocalStore {
    fn drop(&mut self) {
        self.server.kill().and_then(|()| self.server.wait()).ok();
        // No option moves these.
        for (service, ports) in SERVICES.iter().zip(self.ports.chunks(2)) {
            fs::remove_file(format!("/tmp/seaweedfs-{service}-grpc-{}.sock", ports[1])).ok();
        }
    }
}

impl Direct {
    /// Writes to the folder `open`, as another program would.
    pub fn put(self, key: &str, body: &[u8]) {
        let address =
            self.bucket().put_object(Some(&Credentials::new(KEY, SECRET)), &format!("open/{key}")).sign(MINUTE);
        assert_eq!(self.request("PUT", address.as_str(), body), 200);
    }

    /// Whether an app would get this key of the folder `open`.
    pub fn serves(self, key: &str) -> bool {
        self.request("GET", self.bucket().object_url(&format!("open/{key}")).as_str(), b"") == 200
    }

    fn bucket(self) -> Bucket {
        Bucket::new(format!("http://127.0.0.1:{}", self.0).parse().unwrap(), UrlStyle::Path, "store", "us-east-1")
            .unwrap()
    }

    /// The status, or 0 without an answer.
    fn request(self, method: &str, url: &str, body: &[u8]) -> u16 {
        let (host, target) = url.trim_start_matches("http://").split_once('/').unwrap();
        let head = format!("{method} /{target} HTTP/1.1\r\nHost: {host}\r\nContent-Length: {}\r\n", body.len());
        String::from_utf8_lossy(&self.exchange(&head, body).unwrap_or_default())
            .split(' ')
            .nth(1)
            .map_or(0, |it| it.parse().unwrap())
    }

    fn exchange(self, head: &str, body: &[u8]) -> Option<Vec<u8>> {
        let mut stream = TcpStream::connect(("127.0.0.1", self.0)).ok()?;
        stream.set_read_timeout(Some(MINUTE)).ok()?;
        // In HTTP/1.0, no answer comes in chunks.
        stream.write_all(&[head.replacen("HTTP/1.1", "HTTP/1.0", 1).as_bytes(), b"\r\n", body].concat()).ok()?;
        let (head, body) = read_message(&stream, u64::MAX)?;
        Some([head.as_bytes(), b"\r\n", &body].concat())
    }
}

fn pass_on(mut stream: TcpStream, relay: &Relay, direct: Direct) -> Option<()> {
    let (head, body) = read_message(&stream, 0)?;
    let refusal = {
        let (line, (lines, fault)) = (head.lines().next()?, &mut *relay.lock().unwrap());
        lines.push(line.to_owned());
        fault.as_mut().and_then(|fault| fault(line))
    };
    let answer = match refusal {
        Some(status) => format!("HTTP/1.0 {status} -\r\nRetry-After: 0\r\n\r\n").into(),
        None => direct.exchange(&head, &body)?,
    };
    stream.write_all(&answer).ok()
}

/// The server on the `PATH`, or else conda-forge's, which is installed once.
fn weed() -> PathBuf {
    let prefix = Path::new(env!("CARGO_TARGET_TMPDIR")).join("seaweedfs");
    let folders =
        Vec::from_iter(env::split_paths(&env::var_os("PATH").unwrap_or_default()).chain([prefix.join("bin")]));
    folders.iter().map(|folder| folder.join("weed")).find(|file| file.is_file()).unwrap_or_else(|| {
        let mut install = Command::new("micromamba");
        install
            .args(["create", "--yes", "--quiet", "--channel", "conda-forge", "seaweedfs=4.18", "--prefix"])
            .arg(&prefix);
        assert!(install.status().is_ok_and(|it| it.success()), "this test needs SeaweedFS's `weed`, or micromamba");
        prefix.join("bin/weed")
    })
}

/// Its head, without the empty line, and its body, which has `unstated` bytes at most if the head gives no length.
fn read_message(stream: &TcpStream, unstated: u64) -> Option<(String, Vec<u8>)> {
    let mut reader = BufReader::new(stream);
    let lines = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let (head, mut body) = (String::from_iter(lines.map(|line| line + "\r\n")), Vec::new());
    let length = head.to_lowercase().lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    reader.take(length.unwrap_or(unstated)).read_to_end(&mut body).ok()?;
    (!head.is_empty()).then_some((head, body))
}
