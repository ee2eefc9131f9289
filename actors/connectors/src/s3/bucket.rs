//! A place in a bucket of S3, or of a store that speaks its protocol.

use millrace_config::{Fields, Kind, Node, Opt};
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey, Checksum};
use object_store::{ClientOptions, HeaderMap, HeaderValue};

use crate::buckets::{ENDPOINT, INSTANCE_ROLE, Location};
use crate::fault::DynError;
use crate::net::{Secret, TIMEOUT};

const URL: Opt = Opt::new("url", Kind::Text, "The bucket and an optional folder in it: s3://BUCKET/FOLDER.");
const REGION: Opt = Opt::new("region", Kind::Text, "The bucket's region. By default it is taken from AWS_REGION.");
const ACCESS_KEY: Opt = Opt::new("access_key", Secret::KIND, "By default it is taken from AWS_ACCESS_KEY_ID.");
const SECRET_KEY: Opt = Opt::new("secret_key", Secret::KIND, "By default it is taken from AWS_SECRET_ACCESS_KEY.");
const CONDITIONAL_PUT: Opt =
    Opt::new("conditional_put", Kind::Flag, "Ask the store to refuse a key that already has an object.")
        .default("true");
const CHECKSUM: Opt =
    Opt::new("checksum", Kind::Flag, "Send each object's SHA-256, which Object Lock requires.").default("true");

#[derive(Clone, PartialEq)]
pub struct Bucket {
    pub location: Location,
    region: Option<String>,
    keys: Option<(Secret, Secret)>,
    /// Whether to use the role of the machine or container, if no keys are given.
    has_role: bool,
    /// Whether the store is asked to refuse a put to a key that already has an object. Only a sink does that.
    pub puts_conditionally: bool,
    /// Whether puts carry a checksum, without which a bucket with Object Lock refuses them.
    sends_checksums: bool,
}

impl Bucket {
    pub const OPTIONS: &[Opt] = &[URL, ENDPOINT, REGION, ACCESS_KEY, SECRET_KEY, INSTANCE_ROLE, TIMEOUT];
    pub(super) const SINK_OPTIONS: &[Opt] = &[CONDITIONAL_PUT, CHECKSUM];

    pub fn read(options: Fields, base: &std::path::Path) -> Option<Self> {
        let location = Location::read(options, URL, "s3://BUCKET");
        let region = options.optional(REGION, |region| region.name().map(str::to_owned));
        let has_role = options.value(INSTANCE_ROLE, Node::boolean);
        let key = |name| Secret::read(options.required(name)?, base);
        let keys = match options.get(ACCESS_KEY).or(options.get(SECRET_KEY)) {
            Some(_) => Some(key(ACCESS_KEY).zip(key(SECRET_KEY))?),
            None => None,
        };
        Some(Self {
            location: location?,
            region: region?,
            keys,
            has_role: has_role?,
            puts_conditionally: false,
            sends_checksums: false,
        })
    }

    pub(crate) fn read_for_sink(options: Fields, base: &std::path::Path) -> Option<Self> {
        let puts_conditionally = options.value(CONDITIONAL_PUT, Node::boolean);
        let sends_checksums = options.value(CHECKSUM, Node::boolean);
        let bucket = Self::read(options, base)?;
        Some(Self { puts_conditionally: puts_conditionally?, sends_checksums: sends_checksums?, ..bucket })
    }

    pub fn open(&self) -> Result<AmazonS3, DynError> {
        self.open_with(self.location.client_options())
    }

    /// A client for putting objects and parts. Object Lock needs a header with the checksum's name, which the library
    /// omits.
    pub(crate) fn open_for_putting(&self) -> Result<AmazonS3, DynError> {
        self.open_with_header(self.sends_checksums.then_some(("x-amz-sdk-checksum-algorithm", "SHA256")))
    }

    /// A client for completing a multipart upload. The library cannot make that request conditional by itself.
    pub(crate) fn open_for_completing(&self) -> Result<AmazonS3, DynError> {
        self.open_with_header(self.puts_conditionally.then_some(("if-none-match", "*")))
    }

    fn open_with_header(&self, header: Option<(&'static str, &'static str)>) -> Result<AmazonS3, DynError> {
        let mut headers = HeaderMap::new();
        if let Some((name, value)) = header {
            headers.insert(name, HeaderValue::from_static(value));
        }
        self.open_with(self.location.client_options().with_default_headers(headers))
    }

    /// What the app file does not say comes from the usual `AWS_` variables.
    fn open_with(&self, client: ClientOptions) -> Result<AmazonS3, DynError> {
        let mut builder = if self.keys.is_some() { AmazonS3Builder::new() } else { AmazonS3Builder::from_env() };
        if let Some((access, secret)) = &self.keys {
            builder = builder.with_access_key_id(access.reveal()?).with_secret_access_key(secret.reveal()?);
        }
        match builder.get_config_value(&AmazonS3ConfigKey::AccessKeyId) {
            None if !self.has_role => {
                return Err("there are no keys: give `access_key` and `secret_key`, or set AWS_ACCESS_KEY_ID and \
                            AWS_SECRET_ACCESS_KEY, or say `instance_role: true`"
                    .into());
            }
            // The library would panic when it puts that into a header.
            Some(key) if !key.bytes().all(|byte| byte.is_ascii_graphic()) => {
                return Err("the access key has a space, or a character that no key has".into());
            }
            _ => {}
        }
        let environment = AmazonS3Builder::from_env();
        for (key, own) in
            [(AmazonS3ConfigKey::S3Endpoint, &self.location.endpoint), (AmazonS3ConfigKey::Region, &self.region)]
        {
            if let Some(value) = own.clone().or_else(|| environment.get_config_value(&key)) {
                builder = builder.with_config(key, value);
            }
        }
        if let Some(endpoint) = environment.get_config_value(&AmazonS3ConfigKey::Endpoint) {
            builder = builder.with_endpoint(endpoint);
        }
        if self.sends_checksums {
            builder = builder.with_checksum_algorithm(Checksum::SHA256);
        }
        let builder = builder.with_bucket_name(&self.location.bucket).with_retry(self.location.retries());
        Ok(builder.with_client_options(client).build()?)
    }
}
