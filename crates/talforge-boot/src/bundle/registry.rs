//! Pushes a bundle's installers to a container registry.

use std::collections::BTreeMap;
use std::io::{Seek, SeekFrom};
use std::path::Path;

use reqwest::header::{ACCEPT, CONTENT_LENGTH, CONTENT_TYPE, LOCATION, WWW_AUTHENTICATE};
use reqwest::{Body, Method, RequestBuilder, Response};
use serde_json::Value;
use talforge_config::identity::is_name;
use talforge_config::{Factory, ImageRef, Pin};
use tokio::io::AsyncReadExt;
use tokio_util::io::ReaderStream;
use url::Url;

use super::Index;
use super::container::{self, Container};
use crate::http::{self, Failure, Http};
use crate::measure::Measure;
use crate::store::blocking;
use crate::{Credentials, Error, Event, Store};

/// One repository of a registry, with the right to push to it.
struct Repository<'a> {
    http: &'a Http,
    address: Url,
    name: String,
    url: String,
    /// The user's, which may have to be traded for a token.
    login: Option<Credentials>,
    credentials: Option<Credentials>,
}

impl Store {
    /// Pushes the installers of a loaded bundle under the paths that they have at their factory, so that
    /// `registry` can be its mirror. Gives the new references.
    pub async fn push(
        &self,
        index: &Index,
        registry: &Factory,
        credentials: Option<Credentials>,
    ) -> Result<Vec<String>, Error> {
        let mut installers = BTreeMap::<_, Vec<_>>::new();
        for (key, packed) in &index.assets {
            if let Some(reference) = &packed.installer {
                installers.entry(reference).or_default().push((key, &packed.content));
            }
        }
        let (credentials, mut pushed) = (Credentials::in_url(registry).or(credentials), Vec::new());
        for (reference, files) in installers {
            let (path, tag) = split(reference)?;
            (self.progress)(Event::Note(format!("pushing {path}:{tag}")));
            let mut repository = Repository::open(self.http().await?, registry, path, credentials.clone()).await?;
            let mut containers = Vec::new();
            for (key, content) in files {
                containers.push(self.push_file(&mut repository, key, content).await?);
            }
            let before = repository.renewing(async |repository| repository.entries(tag).await).await?;
            let index = Container::index(&containers, before);
            repository
                .renewing(async |repository| repository.put_manifest(tag, container::INDEX, &index).await)
                .await?;
            pushed.push(format!("{}/{path}:{tag}", registry.registry()));
        }
        Ok(pushed)
    }

    /// Blobs go first, and the tag last in [`Store::push`]: a registry refuses a manifest that names what it lacks.
    async fn push_file(&self, repository: &mut Repository<'_>, key: &str, content: &Pin) -> Result<Container, Error> {
        let (cache, name, content) = (self.cache()?, key.to_owned(), content.clone());
        let (path, container) = blocking(move || {
            let blob = cache
                .blob(&content)
                .ok_or_else(|| Error::NotCached { name: name.clone(), cache: cache.root().into() })?;
            let container = Container::read(&blob.path).map_err(|error| Error::damaged(&name, error))?;
            Ok((blob.path, container))
        })
        .await?;
        for (offset, blob) in &container.blobs {
            let put = async |repository: &Repository| {
                let mut retries = repository.http.retries();
                while let Err(failure) = repository.put_blob(&path, *offset, blob).await {
                    retries.after(failure).await?;
                }
                Ok(())
            };
            repository.renewing(put).await?;
        }
        let digest = Measure::of(&container.manifest).digest.to_string();
        let manifest = &container.manifest;
        repository
            .renewing(async |repository| repository.put_manifest(&digest, container::MANIFEST, manifest).await)
            .await?;
        Ok(container)
    }
}

/// The path and tag of a reference. They come from a file and go into URLs.
fn split(reference: &str) -> Result<(&str, &str), Error> {
    if let ImageRef { name, tag: Some(tag), digest: None } = ImageRef::parse(reference)
        && let Some((_registry, path)) = name.split_once('/')
        && path.split('/').all(is_name)
        && is_name(tag)
    {
        return Ok((path, tag));
    }
    Err(Error::damaged("the bundle", format!("{reference:?} is no image reference")))
}

impl<'a> Repository<'a> {
    async fn open(http: &'a Http, registry: &Factory, path: &str, login: Option<Credentials>) -> Result<Self, Error> {
        let address = parse(&registry.to_string())?;
        let name = format!("{}/{path}", address.path()).trim_start_matches('/').to_owned();
        let url = format!("{}/v2/{name}", address.origin().ascii_serialization());
        let mut repository = Self { http, address, name, url, login, credentials: None };
        repository.log_in().await?;
        Ok(repository)
    }

    /// Asks the registry how to authenticate. A token of the user's is used as it is, whatever the registry asks for.
    async fn log_in(&mut self) -> Result<(), Error> {
        let (http, root) = (self.http, format!("{}/v2/", self.address.origin().ascii_serialization()));
        let greeting =
            http.send(&root, http.client.get(&root), http.patience.silence).await.map_err(Failure::into_error)?;
        let challenge = greeting.headers().get(WWW_AUTHENTICATE).and_then(|value| value.to_str().ok());
        self.credentials = match (challenge.and_then(|challenge| challenge.strip_prefix("Bearer ")), self.login.clone())
        {
            (_, token @ Some(Credentials::Bearer(_))) => token,
            (Some(challenge), login) => Some(token(http, &self.address, challenge, &self.name, login).await?),
            (None, login) => login,
        };
        Ok(())
    }

    /// A token may last only a minute, which one layer can take. So work that is refused gets one more, and is repeated.
    async fn renewing<T>(&mut self, work: impl AsyncFn(&Self) -> Result<T, Error>) -> Result<T, Error> {
        match work(self).await {
            Err(Error::Refused { status: 401, .. }) => {
                self.log_in().await?;
                work(self).await
            }
            outcome => outcome,
        }
    }

    /// The entries of the index that a tag has so far, one for each architecture.
    async fn entries(&self, tag: &str) -> Result<Vec<Value>, Error> {
        let url = format!("{}/manifests/{tag}", self.url);
        let kinds = [container::INDEX, container::DOCKER_INDEX, container::MANIFEST, container::DOCKER_MANIFEST];
        let body = match self.http.call(&url, || self.request(Method::GET, &url).header(ACCEPT, kinds.join(", "))).await
        {
            Err(Error::Refused { status: 404, .. }) => return Ok(Vec::new()),
            body => body?,
        };
        let entries = http::json::<Value>(&url, &body)?["manifests"].as_array().cloned();
        if entries.is_none() {
            (self.http.progress)(Event::Warning(format!("replacing the single image at {}:{tag}", self.name)));
        }
        Ok(entries.unwrap_or_default())
    }

    /// Sends one member of the tar at `path`, unless the registry has it. An attempt starts from nothing, so it can be
    /// repeated.
    async fn put_blob(&self, path: &Path, offset: u64, blob: &Pin) -> Result<(), Failure> {
        let url = format!("{}/blobs/{}", self.url, blob.digest);
        if self.send(self.request(Method::HEAD, &url)).await.is_ok() {
            return Ok(());
        }
        let opened = self
            .send(self.request(Method::POST, &format!("{}/blobs/uploads/", self.url)).header(CONTENT_LENGTH, 0))
            .await?;
        let location = opened.headers().get(LOCATION).and_then(|value| opened.url().join(value.to_str().ok()?).ok());
        let nowhere = || Failure::Final(Error::unexpected(&url, "it names no place to upload to"));
        let mut upload = location.ok_or_else(nowhere)?;
        upload.query_pairs_mut().append_pair("digest", &blob.digest.to_string());

        let mut file = fs_err::File::open(path)?.into_file();
        file.seek(SeekFrom::Start(offset))?;
        let body =
            Body::wrap_stream(ReaderStream::with_capacity(tokio::fs::File::from_std(file).take(blob.size), 256 << 10));
        let request = self.request(Method::PUT, upload.as_str()).header(CONTENT_TYPE, "application/octet-stream");
        self.send(request.header(CONTENT_LENGTH, blob.size).body(body)).await.map(drop)
    }

    async fn put_manifest(&self, name: &str, media_type: &str, text: &str) -> Result<(), Error> {
        let url = format!("{}/manifests/{name}", self.url);
        let request = || self.request(Method::PUT, &url).header(CONTENT_TYPE, media_type).body(text.to_owned());
        self.http.call(&url, request).await.map(drop)
    }

    /// Errors and the log name the repository, since an upload's URL is the registry's to choose and may be signed. The
    /// wait is the long one, because the answer comes only once the whole layer is sent.
    async fn send(&self, request: RequestBuilder) -> Result<Response, Failure> {
        let response = self.http.send(&self.url, request, self.http.patience.build).await?;
        self.http.accept(&self.url, response).await
    }

    /// An upload may go to another host, which gets no credentials.
    fn request(&self, method: Method, url: &str) -> RequestBuilder {
        let origin = |url| Url::parse(url).ok().map(|url| url.origin());
        let credentials = if origin(url) == origin(&self.url) { self.credentials.as_ref() } else { None };
        Credentials::sign(credentials, self.http.client.request(method, url))
    }
}

/// Trades a password for a token at the service that the registry names.
async fn token(
    http: &Http,
    registry: &Url,
    challenge: &str,
    name: &str,
    credentials: Option<Credentials>,
) -> Result<Credentials, Error> {
    let parameter = |key: &str| Some(challenge.split_once(&format!("{key}=\""))?.1.split_once('"')?.0);
    let unexpected = |reason: &str| Error::unexpected(registry.as_str(), reason);
    let mut url = parse(parameter("realm").ok_or_else(|| unexpected("it names no token service"))?)?;
    if url.scheme() != "https" && registry.scheme() == "https" {
        return Err(unexpected("its token service is not on HTTPS"));
    }
    let scope = format!("repository:{name}:pull,push");
    url.query_pairs_mut()
        .extend_pairs(parameter("service").map(|service| ("service", service)))
        .append_pair("scope", &scope);
    let body =
        http.call(url.as_str(), || Credentials::sign(credentials.as_ref(), http.client.get(url.clone()))).await?;
    let reply: Value = http::json(url.as_str(), &body)?;
    let token = reply["token"].as_str().or(reply["access_token"].as_str());
    Ok(Credentials::Bearer(token.ok_or_else(|| unexpected("its token service gave no token"))?.to_owned()))
}

fn parse(url: &str) -> Result<Url, Error> {
    Url::parse(url).map_err(|error| Error::unexpected(url, error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_path_and_tag_go_into_a_url() {
        assert_eq!(split("host:5000/metal-installer/ab12:v1.14.1").unwrap(), ("metal-installer/ab12", "v1.14.1"));
        for reference in
            ["host:5000/a", "a:v1", "host/../a:v1", "host/a:v1?b", "host/a:v1@sha256:00", "host/a@sha256:00"]
        {
            assert!(split(reference).is_err(), "{reference}");
        }
    }
}
