//! Requests to servers other than a cluster's: chart repositories, registries and identity providers.

use std::io::Read;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use reqwest::{Client, RequestBuilder, Response, header};
use url::Url;

use crate::net::retry::{self, Backoff};
use crate::net::tls::{self, Trust};

pub const MAX_BYTES: u64 = 100 << 20;
const PATIENCE: Duration = Duration::from_secs(4);
/// The longest Retry-After that is waited out.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub struct Web(Client);

impl Web {
    pub fn new(trust: Trust) -> Result<Self> {
        let mut tls = tls::client_config(trust, None)?;
        tls.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        let builder = Client::builder()
            .tls_backend_preconfigured(tls)
            .user_agent(crate::USER_AGENT)
            .connect_timeout(Duration::from_secs(15))
            .read_timeout(Duration::from_secs(60));
        Ok(Self(builder.build()?))
    }

    pub fn get(&self, url: Url) -> RequestBuilder {
        self.0.get(url)
    }

    pub fn post_form(&self, url: Url, fields: &[(&str, &str)]) -> RequestBuilder {
        let form = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(fields)
            .finish();
        self.0
            .post(url)
            .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded")
            .body(form)
    }

    /// Tries again after a passing fault, and returns the last answer whatever its status.
    pub async fn send(&self, request: RequestBuilder) -> Result<Answer> {
        let (request, mut backoff) = (request.build()?, Backoff::new(PATIENCE));
        loop {
            let attempt = self
                .0
                .execute(request.try_clone().context("the request can't be repeated")?);
            match async { Answer::read(attempt.await?).await }.await {
                Ok(None) => bail!("{} is past the limit of 100 MiB", request.url()),
                Ok(Some(answer)) => {
                    let pause = retry::after(&answer.headers).map(|pause| pause.min(LONGEST_PAUSE));
                    if !retry::is_transient(answer.status) || !backoff.pause(pause).await {
                        return Ok(Answer {
                            url: request.url().clone(),
                            ..answer
                        });
                    }
                }
                Err(error) if !retry::is_bad_certificate(&error) && backoff.pause(None).await => {}
                Err(error) => return Err(error.without_url()).with_context(|| format!("can't get {}", request.url())),
            }
        }
    }
}

pub struct Answer {
    /// The one that was asked for. A redirect's may hold a signature.
    url: Url,
    pub status: http::StatusCode,
    pub headers: header::HeaderMap,
    body: Vec<u8>,
}

impl Answer {
    /// None if it is too long.
    async fn read(mut response: Response) -> reqwest::Result<Option<Self>> {
        let mut body = Vec::with_capacity(response.content_length().unwrap_or(0).min(MAX_BYTES) as usize);
        while let Some(chunk) = response.chunk().await? {
            if (body.len() + chunk.len()) as u64 > MAX_BYTES {
                return Ok(None);
            }
            body.extend_from_slice(&chunk);
        }
        let (url, status, headers) = (response.url().clone(), response.status(), response.headers().clone());
        Ok(Some(Self {
            url,
            status,
            headers,
            body,
        }))
    }

    pub fn header(&self, name: header::HeaderName) -> &str {
        self.headers
            .get(name)
            .and_then(|value| value.to_str().ok())
            .unwrap_or_default()
    }

    pub fn is_refusal(&self) -> bool {
        [401, 403].contains(&self.status.as_u16())
    }

    /// As it was sent. Many servers call a `.tgz` gzip-encoded, and its digest is that of the packed file.
    pub fn bytes(self) -> Result<Vec<u8>> {
        ensure!(self.status.is_success(), "{} answered {}", self.url, self.status);
        Ok(self.body)
    }

    /// For text, which is unpacked if the server says that it is packed.
    pub fn decoded(self) -> Result<Vec<u8>> {
        if self.header(header::CONTENT_ENCODING) != "gzip" {
            return self.bytes();
        }
        let (url, mut text) = (self.url.clone(), Vec::new());
        flate2::read::MultiGzDecoder::new(&self.bytes()?[..])
            .take(MAX_BYTES + 1)
            .read_to_end(&mut text)?;
        ensure!(text.len() as u64 <= MAX_BYTES, "{url} is past the limit of 100 MiB");
        Ok(text)
    }

    pub fn json(self) -> Result<serde_json::Value> {
        let url = self.url.clone();
        serde_json::from_slice(&self.decoded()?).with_context(|| format!("{url} didn't answer with JSON"))
    }
}
