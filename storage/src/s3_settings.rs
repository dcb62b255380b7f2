//! What Hadoop's `fs.s3a.*` mean for one bucket.
//!
//! Invariant: a setting that decides who reads an object, how it is stored or whose keys are used
//! is obeyed, or refused by name. The others only tune Hadoop's own client.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use object_store::aws::{AmazonS3, AmazonS3Builder, AwsCredential};
use object_store::{ClientOptions, RetryConfig, StaticCredentialProvider};
use reqwest::header::{HeaderMap, HeaderValue};
use ryarn_common::token::Secret;

use crate::access::{KEY_STORE, S3Access};
use crate::values;

/// The starts of the settings that ryarn cannot honour, after `fs.s3a.`.
const UNSUPPORTED: [&str; 12] = [
    "access.grants.enabled",
    "accesspoint.",
    "create.header.",
    "create.storage.class",
    "custom.signers",
    "delegation.token.binding",
    "encryption.context",
    "endpoint.fips",
    "object.content.encoding",
    "proxy.host",
    "s3.client.factory.impl",
    "security.credential.provider.path",
];
/// S3's names. Hadoop's have capitals in place of the dashes.
const CANNED_ACLS: [&str; 8] = [
    "authenticated-read",
    "aws-exec-read",
    "bucket-owner-full-control",
    "bucket-owner-read",
    "log-delivery-write",
    "private",
    "public-read",
    "public-read-write",
];
const PROVIDERS: &str = "aws.credentials.provider";

pub(crate) struct S3Settings<'a> {
    pub(crate) bucket: &'a str,
    pub(crate) access: &'a S3Access,
}

#[derive(Clone, Copy)]
struct Setting<'a> {
    key: &'a str,
    value: &'a str,
}

enum Credentials {
    Keys(AwsCredential),
    Anonymous,
    /// The machine's own, from its metadata address.
    Instance,
}

impl S3Settings<'_> {
    /// A client for most calls, and one for those that make an object.
    pub(crate) fn clients(&self) -> Result<(AmazonS3, AmazonS3)> {
        self.refuse_unsupported()?;
        ryarn_process::tls::install_provider();
        let retry = RetryConfig { max_retries: 6, ..RetryConfig::default() };
        let mut builder = AmazonS3Builder::new().with_bucket_name(self.bucket).with_retry(retry);
        builder = builder.with_request_payer(self.is("requester.pays.enabled", "true"));
        let endpoint = self.endpoint();
        if let Some(region) = self.region(endpoint.as_deref()) {
            builder = builder.with_region(region);
        }
        let options = ClientOptions::new().with_timeout(Duration::from_secs(300));
        let options = options.with_allow_http(endpoint.is_some());
        if let Some(endpoint) = endpoint {
            builder = builder.with_endpoint(endpoint);
        }
        let fixed = |keys| Arc::new(StaticCredentialProvider::new(keys));
        builder = match self.credentials()? {
            Credentials::Keys(keys) => builder.with_credentials(fixed(keys)),
            Credentials::Anonymous => {
                let (key_id, secret_key) = Default::default();
                let none = AwsCredential { key_id, secret_key, token: None };
                builder.with_credentials(fixed(none)).with_skip_signature(true)
            }
            // Only a builder with no credentials asks the metadata address.
            Credentials::Instance => builder,
        };
        let (store, creator) = self.with_encryption(builder)?;
        let acl = self.acl()?;
        let has_own_settings = !acl.is_empty() || self.algorithm().is_some();
        let store = store.with_client_options(options.clone()).build()?;
        let creator = match has_own_settings {
            true => creator.with_client_options(options.with_default_headers(acl)).build()?,
            false => store.clone(),
        };
        Ok((store, creator))
    }

    pub(crate) fn block_size(&self) -> Result<Option<u64>> {
        self.get(&["block.size"]).map(|it| values::size(it.key, it.value)).transpose()
    }

    /// The bucket's own setting under any of these names, else that of all buckets.
    fn get(&self, names: &[&str]) -> Option<Setting<'_>> {
        let own = format!("fs.s3a.bucket.{}.", self.bucket);
        let starts = [format!("{own}fs.s3a."), own, "fs.s3a.".into()];
        let mut keys =
            starts.iter().flat_map(|start| names.iter().map(move |it| format!("{start}{it}")));
        let (key, value) = keys.find_map(|it| self.access.properties.get_key_value(&it))?;
        Some(Setting { key, value: value.expose() }).filter(|it| !it.value.is_empty())
    }

    fn is(&self, name: &str, value: &str) -> bool {
        self.get(&[name]).is_some_and(|it| it.value.eq_ignore_ascii_case(value))
    }

    fn refuse_unsupported(&self) -> Result<()> {
        let own = format!("fs.s3a.bucket.{}.", self.bucket);
        let keys = self.access.properties.keys();
        let names = keys.filter_map(|it| it.strip_prefix(&own).or(it.strip_prefix("fs.s3a.")));
        for name in names.filter(|name| UNSUPPORTED.iter().any(|it| name.starts_with(it))) {
            if let Some(Setting { key, .. }) = self.get(&[name]).filter(|_| !self.is(name, "false"))
            {
                bail!(
                    "ryarn does not support {key}; to go on without it, unset it or give -D {key}="
                );
            }
        }
        Ok(())
    }

    /// `None` for AWS's own, which depends on the region.
    fn endpoint(&self) -> Option<String> {
        let endpoint =
            self.get(&["endpoint"]).map(|it| it.value).or(self.access.endpoint.as_deref());
        let scheme = if self.is("connection.ssl.enabled", "false") { "http" } else { "https" };
        endpoint.filter(|it| *it != "s3.amazonaws.com").map(|it| match it.contains("://") {
            true => it.into(),
            false => format!("{scheme}://{it}"),
        })
    }

    fn region<'a>(&'a self, endpoint: Option<&'a str>) -> Option<&'a str> {
        let named =
            endpoint.and_then(|it| it.split_once("://s3.")?.1.strip_suffix(".amazonaws.com"));
        let own = self.get(&["endpoint.region"]).map(|it| it.value);
        own.or(named.and_then(|it| it.rsplit('.').next())).or(self.access.region.as_deref())
    }

    /// Those of the first provider that has any, as in Hadoop.
    fn credentials(&self) -> Result<Credentials> {
        let keys = |id: Option<&str>, key: Option<&str>, token: Option<&str>| {
            let (key_id, secret_key, token) = (id?.into(), key?.into(), token.map(String::from));
            Some(Credentials::Keys(AwsCredential { key_id, secret_key, token }))
        };
        let [id, key, token] =
            ["access.key", "secret.key", "session.token"].map(|it| Some(self.get(&[it])?.value));
        let S3Access { key_id, key: secret_key, session_token, provider, .. } = self.access;
        let [own_id, own_key, own_token] =
            [key_id, secret_key, session_token].map(|it| it.as_ref().map(Secret::expose));
        let from_variables = || keys(own_id, own_key, own_token);
        // A session's token is good only with its own key.
        let any_token = token.or(own_token.filter(|_| id.is_none()));
        let from_anywhere = || keys(id.or(own_id), key.or(own_key), any_token);
        let Some(list) = self.get(&[PROVIDERS]) else {
            let asked = |word| provider.as_ref().is_some_and(|it| it.to_lowercase().contains(word));
            let found = asked("anonymous").then_some(Credentials::Anonymous).or_else(from_anywhere);
            let found = found.or(asked("instance").then_some(Credentials::Instance));
            return found.with_context(|| self.no_keys());
        };
        for class in list.value.split(',').map(str::trim).filter(|it| !it.is_empty()) {
            let name = class.rsplit('.').next().unwrap_or(class).to_ascii_lowercase();
            let found = match name.trim_end_matches("credentialsprovider") {
                "temporaryaws" => token.and(keys(id, key, token)),
                "simpleaws" => keys(id, key, None),
                "environmentvariable" => from_variables(),
                // With no variables these go on to sources that ryarn does not have.
                "default" | "defaultawscredentialsproviderchain" if from_variables().is_some() => {
                    from_variables()
                }
                "anonymous" | "anonymousaws" => Some(Credentials::Anonymous),
                "instance" => from_anywhere().or(Some(Credentials::Instance)),
                "iaminstance" | "instanceprofile" => Some(Credentials::Instance),
                _ => bail!(
                    "ryarn cannot get keys from {class}, which {} names; give it keys, with \
                     SimpleAWSCredentialsProvider or EnvironmentVariableCredentialsProvider",
                    list.key
                ),
            };
            if let Some(found) = found {
                return Ok(found);
            }
        }
        bail!(
            "there are no S3 keys for any provider that {} names; set them, or unset it",
            list.key
        )
    }

    fn has_key_store(&self) -> bool {
        self.access.properties.get(KEY_STORE).is_some_and(|it| !it.expose().is_empty())
    }

    fn no_keys(&self) -> String {
        let unread = match self.has_key_store() {
            true => format!(", since ryarn cannot read {KEY_STORE}"),
            false => String::new(),
        };
        format!(
            "there are no S3 keys{unread}; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give \
             a MapReduce job -D fs.s3a.{PROVIDERS}=anonymous for a public bucket"
        )
    }

    fn algorithm(&self) -> Option<Setting<'_>> {
        self.get(&["encryption.algorithm", "server-side-encryption-algorithm"])
    }

    /// The builder for most calls, and the one for those that make an object.
    fn with_encryption(
        &self,
        builder: AmazonS3Builder,
    ) -> Result<(AmazonS3Builder, AmazonS3Builder)> {
        let Some(Setting { key: name, value }) = self.algorithm() else {
            return Ok((builder.clone(), builder));
        };
        let key = self.get(&["encryption.key", "server-side-encryption.key"]);
        let algorithm = value.to_ascii_uppercase();
        ensure!(
            key.is_some() || algorithm == "AES256" || !self.has_key_store(),
            "the key for {name} may be in {KEY_STORE}, which ryarn cannot read; set fs.s3a.encryption.key"
        );
        let kind = match (algorithm.as_str(), key) {
            ("AES256", None) => "AES256",
            ("AES256", Some(key)) => {
                bail!("{name} is AES256, which takes no key; unset {}", key.key)
            }
            ("SSE-KMS", _) => "aws:kms",
            ("DSSE-KMS", _) => "aws:kms:dsse",
            ("SSE-C", None) => {
                bail!("{name} is SSE-C, which needs a key; set fs.s3a.encryption.key")
            }
            // The server does not keep this key, so every call needs it.
            ("SSE-C", Some(key)) => {
                let builder = builder.with_ssec_encryption(key.value);
                return Ok((builder.clone(), builder));
            }
            _ => bail!("{name} is `{value}`; ryarn has only AES256, SSE-KMS, DSSE-KMS and SSE-C"),
        };
        let mut creator = builder.clone().with_config("aws_server_side_encryption".parse()?, kind);
        if let Some(key) = key {
            creator = creator.with_config("aws_sse_kms_key_id".parse()?, key.value);
        }
        Ok((builder, creator))
    }

    fn acl(&self) -> Result<HeaderMap> {
        let mut headers = HeaderMap::new();
        if let Some(Setting { key, value }) = self.get(&["acl.default"]) {
            let plain = |text: &str| text.replace(['-', '_'], "").to_ascii_lowercase();
            let acl = CANNED_ACLS.into_iter().find(|it| plain(it) == plain(value));
            let acl = acl.with_context(|| {
                format!("{key} is `{value}`; name a canned ACL, such as BucketOwnerFullControl")
            })?;
            headers.insert("x-amz-acl", HeaderValue::from_static(acl));
        }
        Ok(headers)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `settings` are `name=value`, with spaces between them. The variables have the key `variable`.
    fn access(settings: &str) -> S3Access {
        let pairs = settings.split(' ').filter_map(|it| it.split_once('='));
        S3Access {
            properties: pairs.map(|(key, it)| (format!("fs.s3a.{key}"), Secret::new(it))).collect(),
            key_id: Some(Secret::new("variable")),
            key: Some(Secret::new("secret")),
            ..S3Access::default()
        }
    }

    fn chosen(access: &S3Access) -> Result<String> {
        Ok(match (S3Settings { bucket: "a.b", access }).credentials()? {
            Credentials::Keys(keys) => keys.key_id,
            Credentials::Anonymous => "anonymous".into(),
            Credentials::Instance => "instance".into(),
        })
    }

    #[test]
    fn the_first_provider_that_has_keys_gives_them() {
        let list = "aws.credentials.provider=x.TemporaryAWSCredentialsProvider,\
            x.SimpleAWSCredentialsProvider,x.AnonymousAWSCredentialsProvider";
        for (settings, expected) in [
            ("", "variable"),
            ("access.key=all", "all"),
            ("access.key=all secret.key=s bucket.a.b.access.key=own bucket.c.access.key=c", "own"),
            (&format!("{list} access.key=all secret.key=s"), "all"),
            (list, "anonymous"),
            ("aws.credentials.provider=anonymous", "anonymous"),
            ("aws.credentials.provider=x.IAMInstanceCredentialsProvider", "instance"),
        ] {
            assert_eq!(chosen(&access(settings)).unwrap(), expected, "{settings}");
        }
    }

    #[test]
    fn without_keys_the_metadata_address_is_not_asked() {
        for access in [S3Access::default(), S3Access { key: None, ..access("") }] {
            assert!(chosen(&access).unwrap_err().to_string().contains("set AWS_ACCESS_KEY_ID"));
        }
    }

    #[test]
    fn a_job_of_format_1_keeps_its_keys_and_its_provider() {
        let stored = |provider| {
            let json = format!(r#"{{"key_id":"id","key":"key","provider":"{provider}"}}"#);
            chosen(&serde_json::from_str(&json).unwrap()).unwrap()
        };
        assert_eq!(
            ["x.SimpleAWSCredentialsProvider", "anonymous"].map(stored),
            ["id", "anonymous"]
        );
    }

    #[test]
    fn what_cannot_be_honoured_is_refused_by_name() {
        let clients = |settings| S3Settings { bucket: "a", access: &access(settings) }.clients();
        for setting in [
            "encryption.algorithm=CSE-KMS",
            "bucket.a.server-side-encryption-algorithm=SSE-C",
            "encryption.context=a=b",
            "acl.default=Secret",
            "create.header.x-amz-meta=1",
            "bucket.a.accesspoint.arn=arn",
            "aws.credentials.provider=x.AssumedRoleCredentialProvider",
        ] {
            let key = format!("fs.s3a.{}", setting.split_once('=').unwrap().0);
            assert!(clients(setting).unwrap_err().to_string().contains(&key), "{setting}");
        }
        clients(
            "proxy.host=p bucket.a.proxy.host= bucket.b.accesspoint.arn=arn endpoint.fips=false",
        )
        .unwrap();
    }
}
