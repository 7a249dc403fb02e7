//! Downloads one asset, resuming where the server allows it.

use std::io::{Seek, Write};

use reqwest::header::{CONTENT_RANGE, ETAG, HeaderValue, IF_RANGE, RANGE, TRANSFER_ENCODING};
use reqwest::{Method, Response, StatusCode};
use talforge_config::Pin;

use super::{Client, advise};
use crate::Error;
use crate::http::Failure;
use crate::measure::Measure;
use crate::progress::Event;

pub(crate) struct Download {
    pub pin: Pin,
    /// The server marked the end. Otherwise it only closed the connection, which a cut looks like too.
    pub delimited: bool,
}

/// What the attempts so far have fetched.
#[derive(Default)]
struct Received {
    measure: Measure,
    total: Option<u64>,
    /// Only a strong one, since `If-Range` takes no other.
    etag: Option<HeaderValue>,
    /// The last response went on from where the one before had stopped.
    resumed: bool,
}

impl Client<'_> {
    pub async fn download(&self, url: &str, name: &str, file: &mut fs_err::File) -> Result<Download, Error> {
        let mut received = Received::default();
        let mut retries = self.http.retries();
        loop {
            let before = received.measure.size();
            match self.attempt(url, name, file, &mut received).await {
                Ok(delimited) => return Ok(Download { pin: received.measure.finish(), delimited }),
                Err(failure) => {
                    // A poor link that keeps what it has fetched gets there in the end.
                    // The loop still ends: the count starts again only after a gain, and a resumed download has a known
                    // length.
                    if received.resumed && received.measure.size() > before {
                        retries = self.http.retries();
                    }
                    retries.after(failure).await.map_err(advise_on_asset)?;
                }
            }
        }
    }

    /// Gives [`Download::delimited`]. A server that ignores `Range` sends everything, and the file starts again.
    async fn attempt(
        &self,
        url: &str,
        name: &str,
        file: &mut fs_err::File,
        received: &mut Received,
    ) -> Result<bool, Failure> {
        let mut response = self.open(url, name, received).await?;
        received.resumed = response.status() == StatusCode::PARTIAL_CONTENT;
        if !received.resumed {
            let etag = response.headers().get(ETAG).filter(|etag| !etag.as_bytes().starts_with(b"W/")).cloned();
            *received = Received { total: response.content_length(), etag, ..Received::default() };
            file.set_len(0)?;
            file.rewind()?;
        }
        let delimited = received.total.is_some()
            || response.headers().contains_key(TRANSFER_ENCODING)
            || response.version() >= reqwest::Version::HTTP_2;
        while let Some(chunk) = self.http.chunk(url, &mut response).await.map_err(|_| received.cut(url))? {
            file.write_all(&chunk)?;
            received.measure.add(&chunk);
            (self.http.progress)(Event::Downloading { name, received: received.measure.size(), total: received.total });
        }
        match received.total {
            Some(total) if total != received.measure.size() => Err(received.cut(url)),
            _ => Ok(delimited),
        }
    }

    /// Always asks the factory, since the URL that it redirects to expires.
    async fn open(&self, url: &str, name: &str, received: &mut Received) -> Result<Response, Failure> {
        let mut request = self.request(Method::GET, url);
        let (have, rest) = (received.measure.size(), received.rest());
        if rest.is_some() {
            request = request.header(RANGE, format!("bytes={have}-"));
            if let Some(etag) = &received.etag {
                request = request.header(IF_RANGE, etag);
            }
        }
        (self.http.progress)(Event::Waiting { name, on: "the factory, which may build it for up to 20 minutes" });
        let response = self.http.send(url, request, self.http.patience.build).await?;
        let range = response.headers().get(CONTENT_RANGE).and_then(|value| value.to_str().ok());
        let same_file =
            response.headers().get(ETAG).is_none_or(|etag| received.etag.as_ref().is_none_or(|ours| ours == etag));
        let fits = rest.is_some() && range == rest.as_deref() && same_file;
        // Any other range, or a range of a rebuilt file, would be joined to what we have and give a file that never
        // existed.
        if matches!(response.status(), StatusCode::PARTIAL_CONTENT | StatusCode::RANGE_NOT_SATISFIABLE) && !fits {
            *received = Received::default();
            return Err(Failure::interrupted(url, "it did not resume where the download stopped"));
        }
        self.http.accept(url, response).await
    }
}

fn advise_on_asset(mut error: Error) -> Error {
    if let Error::Refused { status: 404, detail, .. } = &mut error {
        *detail += "\nthis factory lacks the Talos release, or was never given the schematic";
    }
    advise(error)
}

impl Received {
    /// The `Content-Range` of what is missing, if there is something to resume.
    fn rest(&self) -> Option<String> {
        let have = self.measure.size();
        let total = self.total.filter(|total| (1..*total).contains(&have))?;
        Some(format!("bytes {have}-{}/{total}", total - 1))
    }

    fn cut(&self, url: &str) -> Failure {
        let of = self.total.map(|total| format!(" of {total}")).unwrap_or_default();
        Failure::interrupted(url, format!("the download stopped after {}{of} bytes", self.measure.size()))
    }
}
