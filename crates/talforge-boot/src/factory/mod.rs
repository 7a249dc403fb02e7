//! A client of the Image Factory's HTTP API.

mod catalog;
mod download;

use reqwest::header::CONTENT_TYPE;
use reqwest::{Method, RequestBuilder};
use serde::Deserialize;
use talforge_config::{Digest, Factory, SchematicId};

use crate::http::{self, Http};
use crate::{Credentials, Error};

pub(crate) struct Client<'a> {
    http: &'a Http,
    factory: &'a Factory,
    credentials: Option<Credentials>,
}

impl<'a> Client<'a> {
    /// Credentials in the factory's URL win. The public factory takes none, and so is never sent the others.
    pub fn new(http: &'a Http, factory: &'a Factory, credentials: Option<&Credentials>) -> Self {
        let given = if factory.is_public() { None } else { credentials.cloned() };
        let credentials = Credentials::in_url(factory).or(given);
        Self { http, factory, credentials }
    }

    /// Gives the factory a schematic, which it serves nothing for until then. This can be repeated.
    pub async fn register(&self, text: &str) -> Result<SchematicId, Error> {
        #[derive(Deserialize)]
        struct Registered {
            id: SchematicId,
        }
        let url = format!("{}/schematics", self.factory);
        let request =
            || self.request(Method::POST, &url).header(CONTENT_TYPE, "application/yaml").body(text.to_owned());
        let body = self.http.call(&url, request).await.map_err(advise)?;
        Ok(http::json::<Registered>(&url, &body)?.id)
    }

    /// The digest that the factory states for an asset. Only the enterprise edition does; others answer 402.
    pub async fn checksum(&self, asset_url: &str) -> Result<Option<Digest>, Error> {
        match self.get(&format!("{asset_url}.sha256")).await {
            Ok(body) => {
                let text = String::from_utf8_lossy(&body).to_ascii_lowercase();
                Ok(text.split_whitespace().next().and_then(|hex| format!("sha256:{hex}").parse().ok()))
            }
            Err(Error::Refused { status: 400..500, .. } | Error::Unexpected { .. }) => Ok(None),
            Err(error) => Err(error),
        }
    }

    async fn get(&self, url: &str) -> Result<Vec<u8>, Error> {
        self.http.call(url, || self.request(Method::GET, url)).await.map_err(advise)
    }

    fn request(&self, method: Method, url: &str) -> RequestBuilder {
        Credentials::sign(self.credentials.as_ref(), self.http.client.request(method, url))
    }
}

/// Says where a factory's credentials come from. [`Http`] cannot: a registry's come from elsewhere.
fn advise(mut error: Error) -> Error {
    if let Error::Refused { status: 401 | 403, detail, .. } = &mut error {
        *detail += "\ncheck TALFORGE_FACTORY_TOKEN, or TALFORGE_FACTORY_USERNAME and TALFORGE_FACTORY_PASSWORD";
    }
    error
}
