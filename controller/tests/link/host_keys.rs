//! Which host keys are let through. Where gpuyard adds no rule of its own, OpenSSH's client must agree.

use std::process::Command;

use super::*;

#[derive(Debug, PartialEq)]
enum Verdict {
    Accepted,
    Unknown,
    Changed,
    Revoked,
}
use Verdict::*;

impl Lab {
    /// Also checks that no login is tried under a refused key.
    async fn verdict(&self, trust: &Trust) -> Verdict {
        let logins = || self.sshd.logins("lab");
        let before = logins();
        let verdict = match self.connect_trusting("lab", trust).await {
            Ok(_) => return Accepted,
            Err(LinkError::HostKeyUnknown(_)) => Unknown,
            Err(LinkError::HostKeyChanged(_)) => Changed,
            Err(LinkError::HostKeyRevoked(_)) => Revoked,
            Err(other) => panic!("{other}"),
        };
        assert_eq!(logins(), before);
        verdict
    }

    async fn assert_verdict(&self, known_hosts: &str, expected: Verdict) {
        fs::write(self.sshd.path("known_hosts"), known_hosts).unwrap();
        assert_eq!(self.verdict(&Trust::default()).await, expected, "{known_hosts}");
        let ssh = Command::new("ssh").arg("-F").arg(self.sshd.config_file()).args(["lab", "true"]).output().unwrap();
        assert_eq!(ssh.status.success(), expected == Accepted, "OpenSSH disagrees on {known_hosts}");
        assert_eq!(self.sshd.read("known_hosts"), known_hosts);
    }

    /// Makes a key, and gives its public half as a line.
    fn new_key(&self, file: &str, key_type: &str) -> String {
        self.sshd.keygen(&["-t", key_type, "-f", file]);
        self.sshd.read(&format!("{file}.pub"))
    }

    fn certify_host(&mut self, authority: &str, options: &[&str]) {
        self.sshd.keygen(&[&["-s", authority, "-h", "-I", "lab"], options, &["lab/host_key.pub"]].concat());
        let certificate = self.sshd.path("lab/host_key-cert.pub");
        self.sshd.configure_server("lab", &format!("HostCertificate {}", certificate.display()));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn known_hosts_is_read_as_openssh_reads_it() {
    let lab = Lab::new(&["lab"]);
    let (name, ip) = (lab.sshd.known_name("lab"), lab.sshd.address("lab").ip());
    let (key, other) = (lab.sshd.read("lab/host_key.pub"), lab.new_key("other", "ed25519"));
    lab.sshd.keygen(&["-H", "-f", "known_hosts"]);
    let hashed = lab.sshd.read("known_hosts");
    assert!(hashed.starts_with("|1|"));
    for (known_hosts, expected) in [
        (hashed.clone(), Accepted),
        (format!("a,{name},b\t{key}"), Accepted),
        (format!("[127.*]:2???? {key}"), Accepted),
        (format!("{ip} {key}"), Accepted),
        (format!("{name} {other}{name} ssh-ed25519 damaged\n{name} {key}"), Accepted),
        (String::new(), Unknown),
        (format!("[{ip}]:1 {key}"), Unknown),
        (format!("{ip} {other}"), Unknown),
        (format!("[*,!{name} {key}"), Unknown),
        (format!("# {name} {key}"), Unknown),
        (format!("@cert-authority * {key}"), Unknown),
        (format!("{name} {other}"), Changed),
        (format!("{name} {key}@revoked * {key}"), Revoked),
        (format!("@revoked {hashed}{name} {key}"), Revoked),
        (format!("{name} {key}@revoked * {other}"), Accepted),
    ] {
        lab.assert_verdict(&known_hosts, expected).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_key_type_on_file_is_the_one_asked_for() {
    let mut lab = Lab::new(&["lab"]);
    let (name, ecdsa, rsa) = (lab.sshd.known_name("lab"), lab.new_key("ecdsa", "ecdsa"), lab.new_key("rsa", "rsa"));
    let more_keys = format!("HostKey {}\nHostKey {}", lab.sshd.path("ecdsa").display(), lab.sshd.path("rsa").display());
    lab.sshd.configure_server("lab", &more_keys);
    for (key, key_type) in [(ecdsa, "ecdsa-sha2-nistp256"), (rsa, "ssh-rsa")] {
        lab.assert_verdict(&format!("{name} {key}"), Accepted).await;
        let pinned = lab.connect("lab").await.unwrap().host_keys();
        assert_eq!(pinned[0].key_type, key_type);
        fs::remove_file(lab.sshd.path("known_hosts")).unwrap();
        assert_eq!(lab.verdict(&Trust { pinned, ..Trust::default() }).await, Accepted);
    }
    // A host that is on file by a type which it no longer has is not a new host.
    lab.sshd.configure_server("lab", "");
    lab.sshd.append("known_hosts", &format!("{name} {}", lab.sshd.read("rsa.pub")));
    assert_eq!(lab.verdict(&Trust { accept_new: true, ..Trust::default() }).await, Changed);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pinned_key_that_changes_needs_its_fingerprint_confirmed() {
    let mut lab = Lab::new(&["lab"]);
    lab.sshd.forget_host_key("lab");
    let LinkError::HostKeyUnknown(first) = lab.refusal("lab").await else { panic!("not unknown") };
    assert_eq!((&first.host, &first.fingerprint), (&lab.sshd.known_name("lab"), &lab.sshd.fingerprint("lab")));
    assert_eq!(lab.verdict(&Trust { confirmed: vec!["SHA256:other".into()], ..Trust::default() }).await, Unknown);
    let mut trust = Trust { accept_new: true, ..Trust::default() };
    trust.pinned = lab.connect_trusting("lab", &trust).await.unwrap().host_keys();
    assert_eq!(trust.pinned, [first]);

    lab.sshd.change_host_key("lab");
    let new_key = lab.sshd.read("lab/host_key.pub");
    lab.sshd.append("known_hosts", &format!("{} {new_key}", lab.sshd.known_name("lab")));
    assert_eq!(lab.verdict(&trust).await, Changed);
    trust.confirmed.push(lab.sshd.fingerprint("lab"));
    trust.pinned = lab.connect_trusting("lab", &trust).await.unwrap().host_keys();
    assert_eq!(trust.pinned[0].fingerprint, lab.sshd.fingerprint("lab"));

    lab.sshd.append("known_hosts", &format!("@revoked * {new_key}"));
    assert_eq!(lab.verdict(&trust).await, Revoked, "even when pinned, confirmed and on file");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_certificate_must_be_current_for_this_host_and_from_a_trusted_authority() {
    let mut lab = Lab::new(&["lab"]);
    let (ip, key) = (lab.sshd.address("lab").ip().to_string(), lab.sshd.read("lab/host_key.pub"));
    let (authority, stranger) = (lab.new_key("ca", "ed25519"), lab.new_key("stranger", "ed25519"));
    let trusted = format!("@cert-authority [127.*]:* {authority}");

    lab.certify_host("ca", &["-n", &ip]);
    lab.assert_verdict(&trusted, Accepted).await;
    lab.assert_verdict(&format!("@cert-authority *.example {authority}"), Unknown).await;
    lab.assert_verdict(&format!("@cert-authority * {stranger}"), Unknown).await;
    lab.assert_verdict(&format!("{trusted}@revoked * {authority}"), Revoked).await;
    lab.assert_verdict(&format!("{trusted}@revoked * {key}"), Revoked).await;
    for options in [&["-n", "another-host"][..], &["-n", &ip, "-V", "-2d:-1d"], &["-n", &ip, "-V", "+1d:+2d"]] {
        lab.certify_host("ca", options);
        lab.assert_verdict(&trusted, Unknown).await;
    }
    lab.assert_verdict(&format!("{trusted}{} {key}", lab.sshd.known_name("lab")), Accepted).await;

    let trust = Trust { pinned: lab.connect("lab").await.unwrap().host_keys(), ..Trust::default() };
    lab.sshd.change_host_key("lab");
    assert_eq!(lab.verdict(&trust).await, Changed);
    lab.certify_host("ca", &["-n", &ip]);
    assert_eq!(lab.verdict(&trust).await, Accepted, "a certified key may rotate");
}

#[tokio::test(flavor = "multi_thread")]
async fn revoked_host_keys_is_obeyed_in_both_its_forms() {
    let lab = Lab::new(&["lab"]);
    let known_hosts = lab.sshd.read("known_hosts");
    lab.sshd.configure_client(&format!("RevokedHostKeys {}", lab.sshd.path("revoked").display()));
    assert_says(&lab.refusal("lab").await, "cannot check host keys against");
    for (key, revoked) in [("id.pub", false), ("lab/host_key.pub", true)] {
        fs::write(lab.sshd.path("revoked"), format!("# retired\n{}", lab.sshd.read(key))).unwrap();
        lab.assert_verdict(&known_hosts, if revoked { Revoked } else { Accepted }).await;
        lab.sshd.keygen(&["-k", "-f", "revoked", key]);
        lab.assert_verdict(&known_hosts, if revoked { Revoked } else { Accepted }).await;
    }
}
