//! What the host puts on the disk of a guest that runs Kubernetes.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use super::Database;
use crate::guest::disk::{Contents, POSTGRESQL_PROGRAMS, Root, make_image};
use crate::guest::{Guest, Linux};
use crate::{elasticbuf_path, postgresql_18, stdout_of};

const PROGRAMS: [&str; 10] = [
    "containerd",
    "containerd-shim-runc-v2",
    "ctr",
    "etcd",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "kubectl",
    "kubelet",
    "runc",
];

/// An authority, a certificate for the API server and the kubelet, and one for the administrator.
const CERTIFICATES: &str = "
    new='openssl req -x509 -nodes -days 30 -newkey ec -pkeyopt ec_paramgen_curve:P-256'
    signed='-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE'
    $new -keyout ca.key -out ca.crt -subj /CN=authority
    $new -keyout server.key -out server.crt -subj /CN=node $signed -addext subjectAltName=IP:192.0.2.1
    $new -keyout admin.key -out admin.crt -subj /CN=admin/O=system:masters $signed";

const KUBECONFIG: &str = "
apiVersion: v1
kind: Config
current-context: guest
contexts: [{ name: guest, context: { cluster: guest, user: admin } }]
clusters: [{ name: guest, cluster: { server: 'https://192.0.2.1', certificate-authority: ca.crt } }]
users: [{ name: admin, user: { client-certificate: admin.crt, client-key: admin.key } }]
";

/// A guest of 6GB in which [`Kubernetes::start`](super::Kubernetes::start) works. The volume of each of
/// the `databases` starts with a table of `pages` pages, or is empty if that is `None`.
pub fn boot(databases: &[Database], pages: Option<u64>) -> Guest {
    let image = make_image(Contents::default(), |root| {
        install_kubernetes(root);
        install_containers_programs(&Root(&root.place("/programs".as_ref())));
        for database in databases {
            let volume = root.place(database.volume().as_ref());
            fs::create_dir(&volume).unwrap();
            pages.inspect(|&pages| database.host.make_data(&volume.join("db"), pages));
            stdout_of(Command::new("chown").args(["-R", "999:999"]).arg(volume).output().unwrap());
        }
    });
    Guest::boot_from(Linux::V6_1, image.path(), "6G")
}

fn install_kubernetes(root: &Root) {
    let prefix = env::var_os("ELASTICBUF_KUBERNETES");
    let bin = prefix.map_or("/opt/elasticbuf-kubernetes".into(), PathBuf::from).join("bin");
    for program in PROGRAMS.map(|name| bin.join(name)) {
        assert!(program.exists(), "{program:?} is missing: run .ci/install-guests");
        root.install(&program);
    }
    symlink(bin, root.place("/kubernetes/bin".as_ref())).unwrap();
    root.copy(concat!(env!("CARGO_MANIFEST_DIR"), "/guest/kubernetes/start"), "/kubernetes/start");

    let directory = root.place("/kubernetes".as_ref());
    fs::write(directory.join("kubeconfig"), KUBECONFIG).unwrap();
    let mut openssl = Command::new("sh");
    stdout_of(openssl.args(["-ec", CERTIFICATES]).current_dir(directory).output().unwrap());
}

fn install_containers_programs(root: &Root) {
    let (server, postgresql) = (elasticbuf_path(), postgresql_18());
    root.install_postgresql(&postgresql);
    root.install(&server);
    for program in POSTGRESQL_PROGRAMS.map(|name| postgresql.join(name)).iter().chain([&server]) {
        let link = Path::new("/usr/local/bin").join(program.file_name().unwrap());
        symlink(program, root.place(&link)).unwrap();
    }
}
