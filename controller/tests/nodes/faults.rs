//! A node that goes wrong is marked, harms no other, and comes back by itself.

use super::*;

#[test]
fn a_frozen_node_turns_stale_is_refused_and_recovers() {
    let mut yard = Yard::new();
    yard.gpu_node("frozen");
    yard.gpu_node("good");
    let is_granted = |yard: &Yard, node: &str| (yard.check(json!({ "node": node }))["eligible"] == true).then_some(());
    eventually("its GPU can be had", || is_granted(&yard, "frozen"));

    yard.sshd.freeze("frozen");
    let node = yard.controller.node_when("frozen", "it is stale", |node| node["stale"] == true);
    assert_has(&node["gpus"][0], json!({ "name": "NVIDIA L40S", "stale": true, "reservable": false }));
    let check = yard.check(json!({ "node": "frozen" }));
    assert_eq!((&check["eligible"], &check["refusals"][0]["reason"]), (&json!(false), &json!("stale")));
    eventually("the other node's GPU can be had", || is_granted(&yard, "good"));

    yard.failing("frozen", "unreachable", "no sample came");
    yard.sshd.thaw("frozen");
    eventually("its GPU can be had again", || is_granted(&yard, "frozen"));
    yard.helper_on("frozen");
}

#[test]
fn a_changed_host_key_stops_the_node_until_it_is_confirmed() {
    let mut yard = Yard::new();
    yard.gpu_node("lab");
    let old = yard.sshd.fingerprint("lab");
    yard.sshd.change_host_key("lab");
    let new = yard.sshd.fingerprint("lab");
    yard.sshd.append("known_hosts", &format!("{} {}", yard.sshd.known_name("lab"), yard.sshd.read("lab/host_key.pub")));
    yard.failing("lab", "host_key_changed", &new);

    yard.controller.kill();
    yard.controller.start();
    assert_eq!(yard.failing("lab", "host_key_changed", &new)["offered_host_key"]["fingerprint"], new);
    let (steps, remedies) = yard.doctor("lab");
    assert!(
        steps.starts_with("connection: ok, host key: failed, login: skipped") && remedies.contains("node trust lab")
    );
    for refused in [&["add", "lab", "--accept-new"][..], &["upgrade", "lab"], &["trust", "lab", "--fingerprint", &old]]
    {
        let (code, words) = yard.run(&[&["node"], refused].concat());
        assert!(code != 0 && words.contains("has changed"), "{words}");
    }
    assert_eq!(yard.sshd.logins("lab"), 1, "nothing logged in under the new key");

    assert_eq!(yard.run(&["node", "trust", "lab", "--fingerprint", &new]).0, 0);
    yard.controller.kill();
    yard.controller.start();
    yard.fresh("lab");

    yard.sshd.append("known_hosts", &format!("@revoked * {}", yard.sshd.read("lab/host_key.pub")));
    yard.sshd.configure_server("lab", "");
    assert_eq!(yard.failing("lab", "host_key_changed", "is revoked")["offered_host_key"], Value::Null);
    assert!(!yard.doctor("lab").1.contains("node trust"));
    assert_ne!(yard.run(&["node", "trust", "lab", "--fingerprint", &new]).0, 0);
}

#[test]
fn a_refused_login_is_diagnosed_and_adding_again_retries_at_once() {
    let mut yard = Yard::new();
    let machine = yard.gpu_node("lab");
    let healthy = "connection: ok, host key: ok, login: ok, helper: ok, nvidia-smi: ok";
    eventually("the doctor is content", || (yard.run(&["node", "doctor", "lab"]).0 == 0).then_some(()));
    assert!(yard.doctor("lab").0.starts_with(healthy));

    yard.sshd.configure_server("lab", "AuthorizedKeysFile none");
    yard.failing("lab", "auth_failed", "ssh-copy-id");
    assert!(yard.doctor("lab").0.starts_with("connection: ok, host key: ok, login: failed, helper: skipped"));
    assert_eq!(yard.run(&["node", "doctor", "lab"]).0, 1);

    machine.remove("/dev/kmsg");
    machine.install("journalctl", "exit 1");
    machine.fail_nvidia(gpuyard_testkit::DriverFailure::VersionMismatch);
    yard.sshd.configure_server("lab", "");
    let node = yard.controller.admin().post("/nodes", json!({ "destination": "lab" })).expect(200);
    assert_eq!(node["state"], "ready");
    eventually("the driver and the log are diagnosed", || {
        let (steps, remedies) = yard.doctor("lab");
        (steps.contains("nvidia-smi: failed") && steps.ends_with("kernel log: warning") && remedies.contains("Reboot"))
            .then_some(())
    });
}

#[test]
fn the_doctor_s_command_for_a_failed_collector_runs_as_given() {
    let mut yard = Yard::new();
    let machine = yard.gpu_node("lab");
    machine.install("nvidia-smi", "exit 1");
    let command = eventually("the collector has failed", || {
        let remedies = yard.doctor("lab").1;
        remedies.split('`').find(|words| words.contains(" capture ")).map(str::to_owned)
    });
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", &command]).envs(machine.env()).current_dir(machine.home()).output().unwrap();
    assert!(fs::read_to_string(machine.home().join("report.txt")).unwrap().contains("nvidia-smi"));
}

#[test]
fn a_vanished_helper_is_installed_again() {
    let mut yard = Yard::new();
    let machine = yard.gpu_node("lab");
    let helper = yard.helper_on("lab");
    yard.sshd.stop("lab");
    fs::remove_dir_all(machine.home().join(".local")).unwrap();
    yard.controller.node_when("lab", "it is unreachable", |node| node["state"] == "unreachable");
    yard.sshd.start("lab");
    yard.fresh("lab");
    assert!(yard.helper_on("lab") == helper && helper.exists());
}

#[test]
fn malformed_oversized_and_endless_lines_mark_that_node_only() {
    let mut yard = Yard::new();
    yard.gpu_node("good");
    let answer = yard.machine("bad").home().join("answer");
    let answer_with = |script: &str| {
        fs::write(answer.with_extension("new"), script).unwrap();
        fs::rename(answer.with_extension("new"), &answer).unwrap();
    };
    let sample = r#"echo '{"schema":1,"gpus":[{"uuid":"GPU-1","name":"Old helper"}]}'"#;
    answer_with(sample);
    yard.set_helper("echo gpuyard-helper ready; while read -r request; do . ~/answer; done");
    yard.controller.add_node("bad");

    for (script, words) in [
        (r#"printf '{"schema":1,"gpus":[\377\n'"#, "sample"),
        ("head -c 2000000 /dev/zero; echo", "more than the 1 MiB"),
        ("cat /dev/zero; exit", "more than the 1 MiB"),
        (&format!("{sample}; {sample}"), "not asked for"),
    ] {
        answer_with(script);
        assert_eq!(yard.failing("bad", "helper_failed", words)["gpus"][0]["name"], "Old helper");
        answer_with(sample);
        yard.fresh("bad");
    }
    yard.fresh("good");
    assert_eq!(yard.sshd.logins("good"), 1, "the good node never lost its connection");
    yard.helper_on("bad");
}
