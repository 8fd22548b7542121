//! Helpers change only when an admin says so, and only for the better.

use super::*;

impl Yard {
    /// A copy of the real helper, for stand-ins to run.
    fn real_helper(&self, node: &str) -> String {
        let copy = self.helper_dir.path().join("real");
        // By another process: a file that this one had open while a test thread forked could not be run yet.
        assert!(std::process::Command::new("cp").arg(self.helper_on(node)).arg(&copy).status().unwrap().success());
        copy.display().to_string()
    }

    fn outdated(&self, name: &str) -> Value {
        self.controller.node_when(name, "its helper is outdated", |node| node["helper"]["outdated"] == true)
    }
}

#[test]
fn an_outdated_helper_is_replaced_only_by_the_action() {
    let mut yard = Yard::new();
    let machines = [yard.gpu_node("one"), yard.gpu_node("two"), yard.gpu_node("down")];
    let (old_file, old) = (yard.helper_on("one"), yard.fresh("one")["helper"].clone());
    assert_eq!(old["outdated"], false);
    yard.set_helper(&format!("exec {} serve", yard.real_helper("one")));
    yard.outdated("one");
    yard.controller.stop();
    yard.sshd.stop("down");
    yard.controller.start();
    assert_has(&yard.fresh("one")["helper"], json!({ "sha256": old["sha256"], "outdated": true }));
    assert_eq!(yard.helper_on("one"), old_file);

    let new = yard.controller.admin().post("/nodes/one/helper-upgrade", Value::Null).expect(200)["helper"].clone();
    assert!(new["outdated"] == false && new["sha256"] != old["sha256"]);
    assert!(yard.helper_on("one").ends_with("real") && !old_file.exists());
    assert_eq!(pushed_files(&machines[0]).len(), 2, "the new helper and its claim");
    assert_eq!(yard.node("two")["helper"]["outdated"], true);

    let (code, words) = yard.run(&["node", "upgrade", "--all", "--json"]);
    let outcomes: Value = serde_json::from_str(&words).unwrap();
    let outcomes: Vec<_> =
        outcomes["items"].as_array().unwrap().iter().map(|o| (o["node"].clone(), o["upgraded"].clone())).collect();
    assert!(code == 1 && outcomes.len() == 2, "{words}");
    assert!(outcomes.contains(&(json!("two"), json!(true))) && outcomes.contains(&(json!("down"), json!(false))));

    yard.controller.kill();
    yard.controller.start();
    assert_eq!(yard.fresh("two")["helper"], new);
}

#[test]
fn a_broken_new_helper_leaves_the_old_one_serving() {
    let mut yard = Yard::new();
    let machine = yard.gpu_node("lab");
    let (old_file, old, real) = (yard.helper_on("lab"), yard.fresh("lab")["helper"].clone(), yard.real_helper("lab"));
    let broken = [
        ("echo Illegal instruction >&2; exit 132", "status 132: Illegal instruction"),
        ("echo gpuyard-helper ready; read -r request; echo nonsense; cat", "sample"),
        (&format!("PATH=/nowhere exec {real} serve"), "nvidia-smi went from ok to"),
    ];
    for (script, cause) in broken {
        yard.set_helper(script);
        let problem = yard.controller.admin().post("/nodes/lab/helper-upgrade", Value::Null).json();
        assert!(
            problem["code"] == "upgrade_failed" && problem["detail"].as_str().unwrap().contains(cause),
            "{problem}"
        );
        assert_eq!(yard.helper_on("lab"), old_file);
        assert_eq!(yard.fresh("lab")["helper"]["sha256"], old["sha256"]);
        assert_eq!(pushed_files(&machine).len(), 2, "the broken helper is taken away");
    }
    assert_eq!(yard.sshd.logins("lab"), 1 + broken.len(), "the old one never reconnected");
}

#[test]
fn upgrades_at_the_same_time_take_turns() {
    let mut yard = Yard::new();
    let machine = yard.gpu_node("lab");
    // It starts once only, so that one upgrade succeeds and the others fail, in some order.
    yard.set_helper(&format!("mkdir ~/started || {{ sleep 1; exit 1; }}; exec {} serve", yard.real_helper("lab")));
    let admin = yard.controller.admin();
    std::thread::scope(|threads| {
        for _ in 0..3 {
            threads.spawn(|| admin.post("/nodes/lab/helper-upgrade", Value::Null));
        }
    });
    let helper = &yard.fresh("lab")["helper"];
    let files = pushed_files(&machine);
    assert!(helper["outdated"] == false && files.len() == 2, "{files:?}");
    assert!(files.iter().all(|file| file.contains(&helper["sha256"].as_str().unwrap()[..16])));
}
