//! Lists a bucket with its keys as they are. The library's own listing drops a leading `/`, and fails as a whole at a
//! key such as `a//b`.

use std::time::Duration;

use object_store::aws::AmazonS3;
use object_store::client::HttpConnector;
use object_store::client::{HttpClient, HttpRequest, HttpRequestBody, ReqwestConnector};
use object_store::path::Path;
use object_store::signer::{Method, SignedUrlOptions, Signer};
use percent_encoding::percent_decode_str;
use serde::Deserialize;

use crate::buckets::{LONGEST_BACK_OFF, Listed, Location, Page, RETRIES, Refused};
use crate::fault::DynError;

/// The clock difference that S3 allows.
const SIGNATURE_LIFE: Duration = Duration::from_secs(15 * 60);

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Listing {
    #[serde(default)]
    contents: Vec<Listed>,
    next_continuation_token: Option<String>,
    encoding_type: Option<String>,
}

pub(crate) struct Lister {
    store: AmazonS3,
    client: HttpClient,
}

impl Lister {
    pub(crate) fn new(bucket: &Location, store: AmazonS3) -> Result<Self, DynError> {
        Ok(Self { store, client: ReqwestConnector::default().connect(&bucket.client_options())? })
    }

    async fn request(&self, prefix: &str, token: Option<&str>) -> Result<Page, DynError> {
        // Keys are URL-encoded, because XML cannot hold every character.
        let query = [("list-type", "2"), ("encoding-type", "url"), ("prefix", prefix)];
        let options = SignedUrlOptions::new().with_query(query).with_query(token.map(|it| ("continuation-token", it)));
        let url = self.store.signed_url_opts(Method::GET, &Path::default(), SIGNATURE_LIFE, &options).await?;
        let mut request = HttpRequest::new(HttpRequestBody::empty());
        *request.uri_mut() = url.as_str().parse()?;
        let response = self.client.execute(request).await?;
        let status = response.status();
        let body = response.into_body().bytes().await?;
        if !status.is_success() {
            let said = format!("{status}: {}", String::from_utf8_lossy(&body));
            return Err(if status.is_server_error() { said.into() } else { Refused(said).into() });
        }
        let mut page: Listing = quick_xml::de::from_reader(&body[..])?;
        if page.encoding_type.as_deref() == Some("url") {
            for object in &mut page.contents {
                object.key = percent_decode_str(&object.key.replace('+', " ")).decode_utf8_lossy().into_owned();
            }
        }
        Ok(Page { objects: page.contents, next: page.next_continuation_token })
    }

    /// Lists up to 1,000 objects whose keys begin with `prefix`, in order. `token` comes from the previous page.
    pub(crate) async fn page(&self, prefix: &str, token: Option<&str>) -> Result<Page, DynError> {
        for _ in 0..RETRIES {
            match self.request(prefix, token).await {
                Err(error) if !error.is::<Refused>() => tokio::time::sleep(LONGEST_BACK_OFF).await,
                answer => return answer,
            }
        }
        self.request(prefix, token).await
    }
}
