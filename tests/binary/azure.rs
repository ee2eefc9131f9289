//! Azure Storage, against Microsoft's emulator Azurite.

use std::process::Command;

use futures_util::TryStreamExt;
use object_store::azure::{AzureAccessKey, AzureAuthorizer, AzureCredential, MicrosoftAzure, MicrosoftAzureBuilder};
use object_store::client::{HttpRequest, HttpRequestBody};
use object_store::signer::{Method, Signer};
use object_store::{ObjectStore, ObjectStoreExt};

use crate::peer::Peer;
use crate::site::{COPY, Site, assert_says, free_port, lines, table};
use crate::sockets::app;

const KEY: &str = "b25seSBmb3IgdGhpcyB0ZXN0";

pub(crate) struct Azurite {
    site: Site,
    port: u16,
    pub(crate) server: Option<Peer>,
}

impl Azurite {
    pub(crate) fn new() -> Self {
        let mut azurite = Self { site: Site::empty(), port: free_port(), server: None };
        azurite.start();
        let mut request = HttpRequest::new(HttpRequestBody::empty());
        *request.method_mut() = Method::PUT;
        *request.uri_mut() = format!("{}/calls?restype=container", azurite.endpoint()).parse().unwrap();
        AzureAuthorizer::new(&AzureCredential::AccessKey(AzureAccessKey::try_new(KEY).unwrap()), "lake")
            .try_authorize(&mut request)
            .unwrap();
        ureq::Agent::from(ureq::Agent::config_builder().proxy(None).build()).run(request.map(|_| &[][..])).unwrap();
        azurite
    }

    pub(crate) fn start(&mut self) {
        let mut command = Command::new("azurite-blob");
        command.args("--blobHost 127.0.0.1 --silent --skipApiVersionCheck --disableTelemetry --blobPort".split(' '));
        command.arg(self.port.to_string()).env("AZURITE_ACCOUNTS", format!("lake:{KEY}"));
        self.server = Some(Peer::listening(&self.site, "azurite", &mut command, self.port));
    }

    fn endpoint(&self) -> String {
        format!("http://127.0.0.1:{}/lake", self.port)
    }

    pub(crate) fn options(&self) -> String {
        format!("url: 'az://lake/calls/in', endpoint: '{}', access_key: {KEY}", self.endpoint())
    }

    fn with<T>(&self, work: impl AsyncFnOnce(MicrosoftAzure) -> T) -> T {
        let builder =
            MicrosoftAzureBuilder::new().with_account("lake").with_container_name("calls").with_access_key(KEY);
        let store = builder.with_endpoint(self.endpoint()).with_allow_http(true).build().unwrap();
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work(store))
    }

    pub(crate) fn put(&self, name: &str, text: String) {
        self.with(async |store| store.put(&format!("in/{name}").into(), text.into()).await.unwrap());
    }

    pub(crate) fn rows(&self) -> Vec<String> {
        self.with(async |store| {
            let mut rows = Vec::new();
            for object in store.list(None).try_collect::<Vec<_>>().await.unwrap() {
                let bytes = store.get(&object.location).await.unwrap().bytes().await.unwrap();
                rows.extend(str::from_utf8(&bytes).unwrap().lines().skip(1).map(str::to_owned));
            }
            rows
        })
    }
}

#[test]
fn a_blob_in_parts_appears_whole_and_none_is_overwritten() {
    let azurite = Azurite::new();
    let sink = format!("rows: {{ azure: {{ {} }}, name: '{{sequence}}.csv' }}", azurite.options());
    let [site, other] = [(); 2].map(|()| Site::new(&COPY.replace("rows: {}", &sink)));
    site.expect(0, "check app.yaml --connect");
    let rows = Vec::from_iter((0..700).map(|id| format!("{id},{}", "x".repeat(100_000))));
    site.deliver("a.csv", format!("id,note\n{}\n", rows.join("\n")));
    site.abort_at("az.after=abort", "");
    site.run_once(0, "");
    other.deliver("a.csv", table(0..1));
    assert_says(&other.run_once(1, ""), "is there already");
    assert!(azurite.rows() == rows);
}

#[test]
fn a_signature_is_never_shown() {
    let azurite = Azurite::new();
    azurite.put("a.csv", table(0..2));
    let source = Site::new(&app(&format!("azure: {{ {} }}", azurite.options()), ""));
    source.run_once(0, "");
    assert_eq!(source.rows("rows"), lines(0..2));
    // It allows only one blob to be read.
    let hour = std::time::Duration::from_secs(3600);
    let url = azurite.with(async |store| store.signed_url(Method::GET, &"in/a.csv".into(), hour).await.unwrap());
    source.edit(&format!("access_key: {KEY}"), &format!("sas_token: '{}'", url.query().unwrap()));
    let signature = url.query().unwrap().split_once("sig=").unwrap().1;
    let said = source.run_once(1, "") + &source.expect(1, "check app.yaml --connect");
    assert!(said.contains("403") && !said.contains(&signature[..12]), "{said}");
}
