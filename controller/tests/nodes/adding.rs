//! Adding and removing nodes, one and many.

use super::*;

#[test]
fn one_machine_under_two_names_is_refused() {
    let mut yard = Yard::new();
    let machine = yard.gpu_node("lab");
    let files = pushed_files(&machine);
    let by_address = yard.sshd.address("lab").to_string();
    for request in [json!({ "destination": by_address }), json!({ "destination": "lab", "name": "twin" })] {
        let problem = yard.controller.admin().post("/nodes", request).json();
        assert!(
            problem["code"] == "duplicate_machine" && problem["detail"].as_str().unwrap().contains("node lab"),
            "{problem}"
        );
        assert_eq!(pushed_files(&machine), files);
    }
    assert_eq!(yard.controller.admin().get("/gpus").items().len(), 1);
    yard.helper_on("lab");
}

#[test]
fn an_unknown_key_is_shown_and_a_destination_is_never_an_option() {
    let mut yard = Yard::new();
    let machine = yard.machine("lab");
    yard.sshd.forget_host_key("lab");
    let (admin, known_hosts) = (yard.controller.admin(), yard.sshd.read("known_hosts"));
    let problem = admin.post("/nodes", json!({ "destination": "lab" })).json();
    assert_eq!(
        (&problem["code"], &problem["host_key"]["fingerprint"]),
        (&json!("host_key_unknown"), &json!(yard.sshd.fingerprint("lab")))
    );
    assert!(admin.get("/nodes").items().is_empty() && !machine.home().join(".local").exists());

    let mark = machine.home().join("ran");
    for destination in [format!("-oProxyCommand=touch {}", mark.display()), format!("lab;touch {}", mark.display())] {
        assert_eq!(admin.post("/nodes", json!({ "destination": destination })).expect(422)["field"], "destination");
    }
    assert!(!mark.exists());

    admin
        .post("/nodes", json!({ "destination": "lab", "fingerprint": problem["host_key"]["fingerprint"] }))
        .expect(201);
    yard.controller.kill();
    yard.controller.start();
    yard.fresh("lab");
    assert_eq!(yard.sshd.read("known_hosts"), known_hosts);
}

#[test]
fn a_node_that_moves_behind_an_unknown_jump_host_is_mended_by_adding_it_again() {
    let mut yard = Yard::new();
    yard.gpu_node("lab");
    yard.sshd.add_plain("bastion");
    yard.sshd.forget_host_key("bastion");
    yard.sshd.configure_client("Host lab\n ProxyJump bastion");
    yard.sshd.configure_server("lab", "");
    yard.failing("lab", "host_key_changed", "is not known");
    assert_eq!(yard.run(&["node", "add", "lab", "--accept-new"]).0, 0);
    yard.fresh("lab");
}

#[test]
fn removing_a_node_ends_its_helper_and_breaks_no_node_that_shares_its_home() {
    let mut yard = Yard::new();
    let one = yard.gpu_node("one");
    yard.sshd.add("two", [("HOME", one.home())]);
    yard.controller.add_node("two");
    let helper = yard.helper_on("two");

    assert_eq!(yard.run(&["node", "remove", "one"]).0, 0);
    eventually("its helper has ended", || yard.sshd.running_helpers("one").is_empty().then_some(()));
    assert!(helper.exists());
    yard.fresh("two");
    assert_eq!(yard.run(&["node", "remove", "two"]).0, 0);
    eventually("the last user has taken the helper away", || pushed_files(&one).is_empty().then_some(()));
}

#[test]
fn a_hundred_nodes_behind_one_bastion_all_become_ready() {
    let mut yard = Yard::new();
    yard.sshd.add_plain("bastion");
    yard.sshd.configure_client("Host lab*\n ProxyJump bastion");
    let mut args = vec!["node".to_owned(), "add".into(), "lab[001-100]".into()];
    for number in 1..=100 {
        let name = format!("lab{number:03}");
        yard.sshd.add(&name, [("HOME", yard.helper_dir.path())]);
        args.push(format!("--fingerprint={}", yard.sshd.fingerprint(&name)));
    }
    fs::write(yard.sshd.path("known_hosts"), "").unwrap();
    args.push(format!("--fingerprint={}", yard.sshd.fingerprint("bastion")));
    let (code, words) = yard.run(&args.iter().map(String::as_str).collect::<Vec<_>>());
    assert!(code == 0 && words.contains("100 added"), "{words}");

    // At a restart they all come at once.
    yard.controller.stop();
    yard.controller.start();
    let admin = yard.controller.admin();
    eventually("all are ready", || {
        let nodes = admin.get("/nodes").items();
        (nodes.iter().filter(|node| node["state"] == "ready").count() == 100).then_some(())
    });
    assert_eq!(yard.sshd.log("bastion").matches("Connection from").count(), 2, "one connection in each run");
}
