//! A folder in a bucket.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::time::Duration;

use modelcut_fetch::http::{self, Failure, Http, Page, Refusal, Request, redact};
use modelcut_io::{Error, disk, one_line};
use reqwest::Url;
use rusty_s3::actions::ListObjectsV2;
use rusty_s3::{Bucket, Credentials, S3Action, UrlStyle};

use super::settings::Settings;

/// A signature is made for each request, and has to outlast its retries.
const VALIDITY: Duration = Duration::from_secs(3600);
const MAX_ANSWER_BYTES: u64 = 16 << 20;

pub struct Store {
    pub http: Http,
    pub(super) bucket: Bucket,
    /// Empty, or ending in `/`. Every key here is relative to it.
    prefix: String,
    pub(super) credentials: Option<Credentials>,
}

impl Store {
    /// Of `s3://BUCKET/PREFIX`. It makes no request.
    pub fn at(address: &str) -> Result<Self, Error> {
        let refuse = |cause| Error::new(redact(address), cause, "write s3://BUCKET/FOLDER, with credentials in AWS_*");
        let path = address.split_once("://").map_or("", |(_, path)| path).trim_end_matches('/');
        let (name, folder) = path.split_once('/').unwrap_or((path, ""));
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)) {
            return Err(refuse("names no bucket"));
        } else if !folder.is_empty() && (!disk::stays_inside(folder) || folder.contains(['?', '#'])) {
            return Err(refuse("its folder is not a plain path"));
        }
        let Settings { endpoint, region, credentials } = Settings::from_env()?;
        // Amazon's certificate does not cover a bucket's name with a dot in it.
        let is_host = endpoint.is_none() && name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'));
        let style = if is_host { UrlStyle::VirtualHost } else { UrlStyle::Path };
        let is_region = region.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        let amazon = || Url::parse(&format!("https://s3.{region}.amazonaws.com")).ok().filter(|_| is_region);
        let bucket =
            endpoint.or_else(amazon).and_then(|url| Bucket::new(url, style, name.to_owned(), region.clone()).ok());
        let bucket =
            bucket.ok_or_else(|| Error::new("AWS_REGION", "names no region", "correct it, as in eu-west-1"))?;
        let prefix = if folder.is_empty() { String::new() } else { format!("{folder}/") };
        Ok(Self { http: Http::default(), bucket, prefix, credentials })
    }

    pub fn require_credentials(&self) -> Result<(), Error> {
        let hint = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE; for a role or single sign-on, \
                    run `eval \"$(aws configure export-credentials --format env)\"`";
        self.credentials.as_ref().map(drop).ok_or_else(|| Error::new(self, "there are no credentials", hint))
    }

    /// A download as anyone would ask for it.
    pub fn anonymous(&self, key: &str) -> Request<'static> {
        Request::to(self.bucket.object_url(&self.key(key)))
    }

    pub fn signed(&self, key: &str) -> Request<'static> {
        Request::to(self.bucket.get_object(self.credentials.as_ref(), &self.key(key)).sign(VALIDITY))
    }

    /// The size of each object below `folder`, by its path from there.
    pub fn list(&self, folder: &str) -> Result<BTreeMap<String, u64>, Error> {
        let (prefix, mut objects, mut next) = (self.key(&format!("{folder}/")), BTreeMap::new(), None);
        loop {
            let mut list = self.bucket.list_objects_v2(self.credentials.as_ref());
            list.with_prefix(&prefix);
            // With it, Amazon writes a space as `+`, which the library leaves as it is.
            list.query_mut().remove("encoding-type");
            next.iter().for_each(|token: &String| list.with_continuation_token(token.clone()));
            let page = self.parse(self.send(list, &[], &[])?, ListObjectsV2::parse_response)?;
            // Consoles make an empty object to stand for a folder.
            let files = page.contents.iter().filter(|object| !object.key.ends_with('/'));
            objects.extend(files.filter_map(|it| Some((it.key.strip_prefix(&prefix)?.to_owned(), it.size?))));
            match page.next_continuation_token {
                token if token.is_none() || token == next => return Ok(objects),
                token => next = token,
            }
        }
    }

    /// Of a small object; `None` if there is none.
    pub fn get(&self, key: &str) -> Result<Option<Vec<u8>>, Error> {
        match self.send(self.bucket.get_object(self.credentials.as_ref(), &self.key(key)), &[], &[]) {
            Err(Refusal { status: Some(404), .. }) => Ok(None),
            page => Ok(Some(page?.body)),
        }
    }

    pub fn put(&self, key: &str, body: &[u8]) -> Result<(), Error> {
        Ok(self.send(self.bucket.put_object(self.credentials.as_ref(), &self.key(key)), &[], body).map(drop)?)
    }

    pub fn delete(&self, key: &str) -> Result<(), Error> {
        Ok(self.send(self.bucket.delete_object(self.credentials.as_ref(), &self.key(key)), &[], &[]).map(drop)?)
    }

    pub(super) fn key(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }

    pub(super) fn send<'a, A: S3Action<'a>>(
        &self,
        mut action: A,
        headers: &[(&'static str, &str)],
        body: &[u8],
    ) -> Result<Page, Refusal> {
        headers.iter().for_each(|&(name, value)| action.headers_mut().insert(name, value.to_owned()));
        let (request, mut code, mut region) = (Request::to(action.sign(VALIDITY)), None, None);
        let outcome = request.retry(|| {
            let method = A::METHOD.to_str().parse().unwrap_or_default();
            let builder = self.http.begin_upload(method, &request, body.len() as u64)?;
            let builder = headers.iter().fold(builder, |builder, &(name, value)| builder.header(name, value));
            let response = http::send(builder.body(body.to_vec()))?;
            let refusal = Failure::check(&response).err();
            let page = Page::read(response, MAX_ANSWER_BYTES)?;
            (code, region) = (error_code(&page.body), page.headers.get("x-amz-bucket-region").cloned());
            // The end of an upload can fail after its status has been sent.
            refusal.or(code.as_ref().map(|_| Failure::Network("the store failed".to_owned()))).map_or(Ok(page), Err)
        });
        let region =
            region.and_then(|name| Some(one_line(name.to_str().ok()?))).filter(|it| it != self.bucket.region());
        outcome.map_err(|failure| self.explain(failure, code, region, &request))
    }

    fn explain(&self, failure: Failure, code: Option<String>, region: Option<String>, request: &Request) -> Refusal {
        let status = failure.status();
        let hint = match (status, code.as_deref(), region) {
            (None, None, _) => return Refusal { status, error: failure.explain(request) },
            (.., Some(region)) => format!("the bucket is in another region; set AWS_REGION={region}"),
            (_, Some("NoSuchBucket"), _) => "make the bucket first, or check its name and AWS_ENDPOINT_URL".to_owned(),
            (Some(400 | 401 | 403), ..) => {
                "check the credentials and this machine's clock, and that they may list, read and write there"
                    .to_owned()
            }
            _ => "run the same command again; what has arrived is not sent twice".to_owned(),
        };
        let cause = code.map_or(failure.to_string(), |code| format!("{failure} ({code})"));
        Refusal { status, error: Error::new(self, cause, hint) }
    }

    pub(super) fn parse<T, E>(&self, page: Page, parse: impl Fn(&str) -> Result<T, E>) -> Result<T, Error> {
        parse(&String::from_utf8_lossy(&page.body)).map_err(|_| self.nonsense())
    }

    pub(super) fn nonsense(&self) -> Error {
        Error::new(self, "the answer is not an S3 store's", "check AWS_ENDPOINT_URL and the proxy")
    }
}

impl Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "s3://{}/{}", self.bucket.name(), self.prefix)
    }
}

/// The rest of an error may quote the request, with its key and its session's token.
fn error_code(body: &[u8]) -> Option<String> {
    let code = str::from_utf8(body).ok()?.split_once("<Error")?.1.split_once("<Code>")?.1;
    Some(code.chars().take_while(char::is_ascii_alphanumeric).take(64).collect())
}
