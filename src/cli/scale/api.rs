//! The three requests that `scale` makes of Kubernetes' API server, and what their failures mean.

use std::net::IpAddr;
use std::time::Duration;

use serde_json::Value;
use ureq::http::{Method, Request, Response, StatusCode, Uri};
use ureq::{Agent, Proxy};

use super::credentials::Credentials;
use super::kubeconfig::{Access, ClusterOptions, invalid};
use crate::cli::output::printable;
use crate::error::{Error, Result, SqlState};

/// Our name in `managedFields`, and in Events.
pub const MANAGER: &str = "elasticbuf-scale";
const TIMEOUT: Duration = Duration::from_secs(15);

pub struct Failure {
    pub kind: FailureKind,
    pub error: Error,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    /// The API server is away or busy. It may have said for how long.
    Unavailable(Duration),
    /// The pod has changed since it was read.
    Conflict,
    /// The API server will not do this.
    Refused,
    /// Someone has to mend the options, the credentials or the pod.
    Misconfigured,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { kind: FailureKind::Misconfigured, error }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Write {
    Real,
    /// The API server checks it, and keeps nothing.
    DryRun,
}

/// One pod's part of the API.
pub struct Api {
    options: ClusterOptions,
    namespace: String,
    pod: String,
    /// Dropped at a failure that new credentials might mend.
    session: Option<Session>,
}

/// A request, in the terms of a Role.
struct Call<'a> {
    verb: &'a str,
    resource: &'a str,
    path: String,
    body: Option<(&'a Value, Write)>,
}

impl Api {
    pub fn new(options: &ClusterOptions, pod: &str) -> Result<Self> {
        let access = options.find()?;
        // A later `kubectl config use-context` must not lead us to another cluster.
        let options = ClusterOptions { context: access.context.clone(), ..options.clone() };
        let session = Some(Session::open(&access)?);
        Ok(Self { options, namespace: access.namespace, pod: pod.to_owned(), session })
    }

    pub fn get_pod(&mut self) -> Result<Value, Failure> {
        let path = format!("pods/{}", self.pod);
        self.call(&Call { verb: "get", resource: "pods", path, body: None })
    }

    /// Returns the pod as it then is.
    pub fn resize(&mut self, patch: &Value, write: Write) -> Result<Value, Failure> {
        let path = format!("pods/{}/resize", self.pod);
        self.call(&Call {
            verb: "patch",
            resource: "pods/resize",
            path,
            body: Some((patch, write)),
        })
    }

    pub fn create_event(&mut self, event: &Value) -> Result<(), Failure> {
        let (path, body) = ("events".to_owned(), Some((event, Write::Real)));
        self.call(&Call { verb: "create", resource: "events", path, body }).map(drop)
    }

    fn call(&mut self, call: &Call) -> Result<Value, Failure> {
        let mut response = self.send(call)?;
        if response.status() == StatusCode::UNAUTHORIZED {
            response = self.send(call)?;
        }
        match serde_json::from_slice::<Value>(response.body()) {
            Ok(object) if response.status().is_success() && object.is_object() => Ok(object),
            status => Err(self.explain(call, &response, &status.unwrap_or_default())),
        }
    }

    fn send(&mut self, call: &Call) -> Result<Response<Vec<u8>>, Failure> {
        let session = match self.session.take() {
            Some(session) => session,
            None => Session::open(&self.options.find()?)?,
        };
        let response = session.send(&self.namespace, call)?;
        self.session = (response.status() != StatusCode::UNAUTHORIZED).then_some(session);
        Ok(response)
    }

    /// `status` is the API server's account of the failure, or null if something else answered.
    fn explain(&self, call: &Call, response: &Response<Vec<u8>>, status: &Value) -> Failure {
        use FailureKind::*;
        let Call { verb, resource, .. } = *call;
        let said = status["message"].as_str().map_or(response.status().to_string(), printable);
        let retry_after = response.headers().get("retry-after");
        let retry_after = retry_after.and_then(|seconds| seconds.to_str().ok()?.parse().ok());
        let needs_version = "Resizing in place needs Kubernetes 1.34 or later.".to_owned();
        let (kind, hint) = match response.status().as_u16() {
            401 => (Misconfigured, Some("Renew the token or the client certificate.".to_owned())),
            403 if said.contains(&format!("cannot {verb} resource")) => {
                let hint = format!(
                    "Bind it to a Role in namespace {} that allows \"{verb}\" on \"{resource}\", as \
                     the manifests in kubernetes/ do.",
                    self.namespace
                );
                (Misconfigured, Some(hint))
            }
            404 if verb == "patch" && status["details"]["name"].is_null() => {
                (Misconfigured, Some(needs_version))
            }
            404 => (Misconfigured, Some("Check --pod, --namespace and --context.".to_owned())),
            409 => (Conflict, None),
            422 if said.contains("cannot be decreased") || said.contains("without support") => {
                (Refused, Some(needs_version))
            }
            408 | 429 | 500.. => (Unavailable(Duration::from_secs(retry_after.unwrap_or(0))), None),
            400.. => (Refused, None),
            _ => (Misconfigured, Some("Check that this is the API server's address.".to_owned())),
        };
        let message = format!("could not {verb} {} in {}: {said}", call.path, self.namespace);
        let mut error = Error::new(SqlState::SYSTEM_ERROR, message);
        error.hint = hint;
        Failure { kind, error }
    }
}

struct Session {
    agent: Agent,
    server: String,
    credentials: Credentials,
}

impl Session {
    fn open(Access { context, cluster, user, .. }: &Access) -> Result<Self> {
        let server = cluster.server.trim_end_matches('/').to_owned();
        let uri = server.parse::<Uri>().unwrap_or_default();
        let credentials = match uri.scheme_str() {
            Some("https") => Credentials::load(cluster, user)?,
            // Like kubectl, which sends no secret in the clear.
            Some("http") => Credentials::default(),
            _ => {
                return Err(invalid(format!(
                    "the cluster's server {server:?} is not an HTTPS URL"
                )));
            }
        };
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
        let is_loopback =
            host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        let proxy = match &cluster.proxy_url {
            Some(url) => Some(Proxy::new(url).map_err(|_| invalid("the proxy-url is invalid"))?),
            None if is_loopback || context.is_none() => None,
            None => Proxy::try_from_env(),
        };
        let config = Agent::config_builder()
            .tls_config(credentials.tls.clone())
            .proxy(proxy)
            .timeout_global(Some(TIMEOUT))
            .max_redirects(0)
            .http_status_as_error(false)
            .user_agent(format!("{MANAGER}/{}", env!("CARGO_PKG_VERSION")));
        Ok(Self { agent: config.build().new_agent(), server, credentials })
    }

    fn send(&self, namespace: &str, call: &Call) -> Result<Response<Vec<u8>>, Failure> {
        let (method, content_type) = match call.verb {
            "get" => (Method::GET, "application/json"),
            "patch" => (Method::PATCH, "application/strategic-merge-patch+json"),
            _ => (Method::POST, "application/json"),
        };
        let query = match call.body {
            None => String::new(),
            Some((_, Write::Real)) => format!("?fieldManager={MANAGER}"),
            Some((_, Write::DryRun)) => format!("?fieldManager={MANAGER}&dryRun=All"),
        };
        let mut request = Request::builder()
            .method(method)
            .uri(format!("{}/api/v1/namespaces/{namespace}/{}{query}", self.server, call.path))
            .header("accept", "application/json")
            .header("content-type", content_type);
        if let Some(token) = self.credentials.token()? {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        let body = call.body.map(|(body, _)| body.to_string()).unwrap_or_default();
        let request =
            request.body(body).map_err(|_| invalid("the token is not one line of text"))?;
        let response = self.agent.run(request).and_then(|response| {
            let (head, mut body) = response.into_parts();
            Ok(Response::from_parts(head, body.read_to_vec()?))
        });
        response.map_err(|cause| self.unreachable(&cause))
    }

    fn unreachable(&self, cause: &ureq::Error) -> Failure {
        let message = format!("could not reach the API server at {}: {cause}", self.server);
        let error = Error::new(SqlState::CONNECTION_FAILURE, message);
        let tls = match cause {
            ureq::Error::Io(cause) => cause.get_ref().and_then(|cause| cause.downcast_ref()),
            ureq::Error::Rustls(cause) => Some(cause),
            _ => None,
        };
        match tls {
            Some(rustls::Error::InvalidCertificate(_)) => {
                error.with_hint("Check the cluster's server and certificate-authority.").into()
            }
            _ => Failure { kind: FailureKind::Unavailable(Duration::ZERO), error },
        }
    }
}
