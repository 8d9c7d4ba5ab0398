//! Finds the cluster as `kubectl` does: in kubeconfig files, or else from inside a pod.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use clap::Args;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::error::{Error, Result, SqlState};

const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
/// Without these, a request would go elsewhere or be made as someone else.
const UNSUPPORTED: [&str; 4] = ["tls-server-name", "auth-provider", "as", "username"];

#[derive(Args, Clone)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterOptions {
    /// [env: KUBECONFIG] [default: ~/.kube/config, or else the pod's service account]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// Context in the kubeconfig [default: the current one]
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
    /// The pod's namespace [default: the context's, or the service account's]
    #[arg(short, long, value_name = "NAME", value_parser = super::object_name)]
    pub namespace: Option<String>,
}

/// Where a cluster is, and how to log in.
pub struct Access {
    /// `None` inside a pod.
    pub context: Option<String>,
    pub namespace: String,
    pub cluster: Cluster,
    pub user: User,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Cluster {
    pub server: String,
    pub certificate_authority: Option<PathBuf>,
    pub certificate_authority_data: Option<String>,
    pub insecure_skip_tls_verify: bool,
    pub proxy_url: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct User {
    pub token: Option<String>,
    #[serde(rename = "tokenFile")]
    pub token_file: Option<PathBuf>,
    pub client_certificate: Option<PathBuf>,
    pub client_certificate_data: Option<String>,
    pub client_key: Option<PathBuf>,
    pub client_key_data: Option<String>,
    pub exec: Option<Plugin>,
}

/// A program that prints credentials, as the clouds' kubeconfigs have.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Plugin {
    pub api_version: String,
    pub command: PathBuf,
    pub args: Option<Vec<String>>,
    pub env: Option<Vec<Variable>>,
    pub install_hint: Option<String>,
}

#[derive(Deserialize)]
pub struct Variable {
    pub name: String,
    pub value: String,
}

#[derive(Deserialize)]
struct Context {
    cluster: String,
    user: Option<String>,
    namespace: Option<String>,
}

impl ClusterOptions {
    pub fn find(&self) -> Result<Access> {
        let files = Files::read(self.kubeconfig.as_deref())?;
        let current = files.0.iter().find_map(|(_, file)| text(&file["current-context"]));
        let mut access = match self.context.as_deref().or(current) {
            Some(context) => files.access(context)?,
            None => from_inside_pod()?,
        };
        access.namespace = self.namespace.clone().unwrap_or(access.namespace);
        super::object_name(&access.namespace)
            .map_err(|why| invalid(format!("{:?} is not a namespace: {why}", access.namespace)))?;
        Ok(access)
    }
}

/// Each with its path. The first that has a name defines it.
struct Files(Vec<(PathBuf, Value)>);

impl Files {
    /// Only a file that was named by the option has to exist.
    fn read(named: Option<&Path>) -> Result<Self> {
        let paths = match (named, env::var_os("KUBECONFIG").filter(|list| !list.is_empty())) {
            (Some(path), _) => vec![path.to_owned()],
            (None, Some(list)) => env::split_paths(&list).collect(),
            (None, None) => Vec::from_iter(env::home_dir().map(|home| home.join(".kube/config"))),
        };
        let mut files = Vec::new();
        for path in paths {
            let bytes = match fs::read(&path) {
                Err(cause) if cause.kind() == io::ErrorKind::NotFound && named.is_none() => {
                    continue;
                }
                read => read.map_err(|cause| unreadable(&path, &cause))?,
            };
            // A snippet would put the file's secrets in the log.
            let options = serde_saphyr::options! { with_snippet: false, strict_booleans: true };
            let file: Option<Map<_, _>> =
                serde_saphyr::from_str_with_options(&encoding_rs::UTF_8.decode(&bytes).0, options)
                    .map_err(|cause| invalid(format!("{path:?} is not a kubeconfig: {cause}")))?;
            files.push((path, file.unwrap_or_default().into()));
        }
        Ok(Self(files))
    }

    fn access(&self, name: &str) -> Result<Access> {
        let (context, _) = self.entry::<Context>("context", name)?;
        let (mut cluster, directory) = self.entry::<Cluster>("cluster", &context.cluster)?;
        cluster.certificate_authority.iter_mut().for_each(|path| *path = directory.join(&path));

        let user = context.user.map(|name| self.entry::<User>("user", &name)).transpose()?;
        let (mut user, directory) = user.unwrap_or((User::default(), directory));
        let files = [&mut user.token_file, &mut user.client_certificate, &mut user.client_key];
        // A bare command is looked for in PATH.
        let command = user.exec.iter_mut().map(|plugin| &mut plugin.command);
        let command = command.filter(|command| command.components().count() > 1);
        files.into_iter().flatten().chain(command).for_each(|path| *path = directory.join(&path));

        let namespace = context.namespace.unwrap_or("default".to_owned());
        Ok(Access { context: Some(name.to_owned()), namespace, cluster, user })
    }

    /// Also returns the directory at which its relative paths start.
    fn entry<T: for<'a> Deserialize<'a>>(&self, kind: &str, name: &str) -> Result<(T, &Path)> {
        let found = self.0.iter().find_map(|(path, file)| {
            let entry =
                file[format!("{kind}s")].as_array()?.iter().find(|it| it["name"] == name)?;
            Some((path, entry[kind].as_object().cloned().unwrap_or_default()))
        });
        let Some((path, mut fields)) = found else {
            return Err(invalid(format!("the kubeconfig has no {kind} named {name:?}"))
                .with_hint(format!("`kubectl config get-{kind}s` lists those that it has.")));
        };
        fields.retain(|_, value| !value.is_null() && value != "");
        if let Some(key) = UNSUPPORTED.iter().find(|key| fields.contains_key(**key)) {
            return Err(Error::unsupported(format!("\"{key}\" in {kind} {name:?} of {path:?}"))
                .with_hint("Run `kubectl proxy`, and use a context whose server is that proxy."));
        }
        let entry = serde_json::from_value(fields.into())
            .map_err(|cause| invalid(format!("{kind} {name:?} in {path:?} is invalid: {cause}")))?;
        Ok((entry, path.parent().unwrap_or(path)))
    }
}

fn from_inside_pod() -> Result<Access> {
    let [host, port] = ["KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT"].map(env::var);
    let (Ok(host), Ok(port)) = (host, port) else {
        return Err(invalid("no cluster was found: this is not a pod, and no context is current")
            .with_hint(
                "Name a file with --kubeconfig or KUBECONFIG, or a context with --context.",
            ));
    };
    let [token, authority, namespace] =
        ["token", "ca.crt", "namespace"].map(|name| Path::new(SERVICE_ACCOUNT).join(name));
    let namespace = fs::read_to_string(&namespace).map_err(|cause| {
        unreadable(&namespace, &cause)
            .with_hint("Mount a service account's token in this container.")
    })?;
    let host = if host.contains(':') { format!("[{host}]") } else { host };
    let server = format!("https://{host}:{port}");
    Ok(Access {
        context: None,
        namespace: namespace.trim().to_owned(),
        cluster: Cluster { server, certificate_authority: Some(authority), ..Cluster::default() },
        user: User { token_file: Some(token), ..User::default() },
    })
}

fn text(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}

pub fn invalid(message: impl Into<String>) -> Error {
    Error::new(SqlState::CONFIG_FILE_ERROR, message)
}

pub fn unreadable(path: &Path, cause: &io::Error) -> Error {
    Error::io(format_args!("read {path:?}"), cause)
}
