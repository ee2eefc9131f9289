//! OpenSSH and vsftpd, each with a user of its own.

mod collecting;
mod logins;
mod uploading;

use std::fs;
use std::process::Command;

use crate::peer::{Peer, certify};
use crate::site::{Site, expect_status, free_port};

pub(crate) const PASSWORD: &str = "only for this test";
/// The server runs as the user `switch`, in a namespace with its own list of users. So it needs no root, has none of
/// root's rights, and all of its processes end with it.
const AS_SWITCH: &str =
    r#"mount --bind passwd /etc/passwd && exec setpriv --ambient-caps=-all --inh-caps=-all "$(command -v "$0")" "$@""#;

pub(crate) struct FileServer {
    /// The files are in `home/drop`.
    pub(crate) site: Site,
    pub(crate) port: u16,
    scheme: &'static str,
    server: Option<Peer>,
}

impl FileServer {
    fn new(scheme: &'static str) -> Self {
        let site = Site::empty();
        fs::create_dir_all(site.path("home/drop")).unwrap();
        let hash = expect_status(0, Command::new("openssl").args(["passwd", "-6", PASSWORD]));
        let user = |name| format!("{name}:{}:1000:1000::{}:/bin/sh\n", hash.trim(), site.path("home").display());
        site.write("passwd", ["switch", "ftp", "nobody"].map(user).concat());
        Self { site, port: free_port(), scheme, server: None }
    }

    /// `settings` are further lines for `sshd_config`.
    pub(crate) fn sftp(settings: &str) -> Self {
        let mut server = Self::new("sftp");
        let site = &server.site;
        for (name, kind, passphrase) in [("host", "ed25519", ""), ("user", "ed25519", ""), ("locked", "rsa", PASSWORD)]
        {
            let arguments = ["-q", "-t", kind, "-b", "2048", "-a", "1", "-N", passphrase, "-f", name];
            expect_status(0, Command::new("ssh-keygen").args(arguments).current_dir(site.path("")));
        }
        site.write("authorized", site.read("user.pub") + &site.read("locked.pub"));
        site.write("known_hosts", format!("[127.0.0.1]:{} {}", server.port, site.read("host.pub")));
        let [host, authorized] = ["host", "authorized"].map(|name| site.path(name).display().to_string());
        site.write(
            "settings",
            format!(
                "{settings}\nListenAddress 127.0.0.1:{}\nHostKey {host}\nAuthorizedKeysFile {authorized}\nPidFile none\n\
                 StrictModes no\nMaxStartups 100\nSubsystem sftp internal-sftp\n",
                server.port
            ),
        );
        server.start();
        server
    }

    /// `settings` are further lines for `vsftpd.conf`. By default it demands TLS, and that sessions are resumed.
    pub(crate) fn ftp(settings: &str) -> Self {
        let mut server = Self::new("ftp");
        certify(&server.site);
        server.site.write("passwords", format!("{PASSWORD}\n"));
        let on = "listen run_as_launching_user anonymous_enable write_enable anon_upload_enable anon_mkdir_write_enable \
                  anon_other_write_enable secure_email_list_enable ssl_enable allow_anon_ssl force_anon_logins_ssl \
                  force_anon_data_ssl";
        let off = "seccomp_sandbox isolate isolate_network anon_world_readable_only connect_from_port_20";
        let flags =
            on.split(' ').map(|name| format!("{name}=YES\n")).chain(off.split(' ').map(|name| format!("{name}=NO\n")));
        let files = [
            ("anon_root", "home"),
            ("email_password_file", "passwords"),
            ("rsa_cert_file", "server.crt"),
            ("rsa_private_key_file", "server.key"),
        ];
        let files = files.map(|(name, path)| format!("{name}={}\n", server.site.path(path).display())).concat();
        let address = format!("listen_address=127.0.0.1\nlisten_port={}\nssl_ciphers=HIGH\n", server.port);
        server.site.write("settings", format!("{}{files}{address}{settings}\n", String::from_iter(flags)));
        server.start();
        server
    }

    pub(crate) fn start(&mut self) {
        let mut command = Command::new("unshare");
        command.args("--map-user=1000 --map-group=1000 -mpf --kill-child --keep-caps sh -c".split(' ')).arg(AS_SWITCH);
        command
            .args(if self.scheme == "sftp" { &["sshd", "-Def"][..] } else { &["vsftpd"] })
            .arg(self.site.path("settings"));
        self.server = Some(Peer::listening(&self.site, self.scheme, &mut command, self.port));
    }

    pub(crate) fn kill(&mut self) {
        self.server = None;
        crate::site::wait_for("the end of the server", || {
            std::net::TcpStream::connect(("127.0.0.1", self.port)).is_err()
        });
    }

    pub(crate) fn login(&self) -> String {
        let path = |name| self.site.path(name).display().to_string();
        match self.scheme {
            "sftp" => format!("user: switch, key: {}, known_hosts: {}", path("user"), path("known_hosts")),
            _ => format!("user: ftp, password: {PASSWORD}, tls: {{ ca: {} }}", path("ca.crt")),
        }
    }

    pub(crate) fn source(&self, more: &str) -> String {
        format!(
            "{}: {{ hosts: {{ a: '127.0.0.1:{}' }}, directory: drop, {}, every: 50ms, {more} }}",
            self.scheme,
            self.port,
            self.login()
        )
    }

    pub(crate) fn sink(&self) -> String {
        format!("{}: {{ host: '127.0.0.1:{}', directory: drop, {} }}", self.scheme, self.port, self.login())
    }

    pub(crate) fn put(&self, name: &str, content: impl AsRef<[u8]>) {
        self.site.write(format!("home/drop/{name}"), content);
    }

    pub(crate) fn names(&self, folder: &str) -> Vec<String> {
        self.site.names(&format!("home/drop/{folder}"))
    }

    pub(crate) fn rows(&self) -> Vec<String> {
        let rows = |name: &String| {
            Vec::from_iter(self.site.read(&format!("home/drop/{name}")).lines().skip(1).map(str::to_owned))
        };
        self.names("").iter().flat_map(rows).collect()
    }
}

fn both() -> [FileServer; 2] {
    [FileServer::sftp(""), FileServer::ftp("")]
}
