//! Kubernetes' API, as a pod's service account reaches it.

use std::sync::Arc;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, anyhow};
use hm_proto::topology::Address;
use serde_json::Value;
use ureq::Agent;
use ureq::tls::{PemItem, RootCerts, TlsConfig, parse_pem};

const ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const LIMIT: Duration = Duration::from_secs(5);

/// One object of the pod's own namespace.
pub struct Object {
    agent: Agent,
    url: String,
}

impl Object {
    /// `kind` is in the plural, and of the core API.
    pub fn new(kind: &str, name: &str) -> Result<Self> {
        let namespace = account("namespace")?;
        let pem = account("ca.crt")?;
        let roots = parse_pem(pem.as_bytes()).filter_map(|item| match item {
            Ok(PemItem::Certificate(certificate)) => Some(certificate),
            _ => None,
        });
        #[allow(
            deprecated,
            reason = "it lacks post-quantum key exchange, and the other takes minutes to build"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::Specific(Arc::new(roots.collect())))
            .unversioned_rustls_crypto_provider(provider);
        let config =
            Agent::config_builder().tls_config(tls.build()).proxy(None).timeout_global(Some(LIMIT));
        let server = server()?;
        let url = format!("https://{server}/api/v1/namespaces/{namespace}/{kind}/{name}");
        Ok(Self { agent: config.build().into(), url })
    }

    pub fn get(&self) -> Result<Value> {
        let answer = self.agent.get(&self.url).header("Authorization", bearer()?).call();
        let mut answer = answer.with_context(|| format!("cannot get {}", self.url))?;
        Ok(serde_json::from_reader(answer.body_mut().as_reader())?)
    }

    pub fn patch(&self, patch: &Value) -> Result<()> {
        let request = self.agent.patch(&self.url).header("Authorization", bearer()?);
        let answer = request.content_type("application/merge-patch+json").send(patch.to_string());
        answer.map(drop).with_context(|| format!("cannot patch {}", self.url))
    }
}

/// The host is an IP address in most clusters, and a DNS name in some.
fn server() -> Result<Address> {
    let variable = |name: &str| env::var(name).with_context(|| format!("cannot read {name}"));
    let host = variable("KUBERNETES_SERVICE_HOST")?;
    let port = variable("KUBERNETES_SERVICE_PORT")?;
    let port = port.parse().context("KUBERNETES_SERVICE_PORT is not a port")?;
    Address::parse(&host, Some(port))
        .map_err(|why| anyhow!("KUBERNETES_SERVICE_HOST is {host:?}, and {why}"))
}

/// The token is read each time, because Kubernetes renews it.
fn bearer() -> Result<String> {
    Ok(format!("Bearer {}", account("token")?))
}

fn account(file: &str) -> Result<String> {
    fs::read_to_string(format!("{ACCOUNT}/{file}"))
        .context("there is no service account here; this command is for the pods of `hmctl deploy kubernetes`")
}
