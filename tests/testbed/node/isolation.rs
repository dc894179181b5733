//! Runs this executable again in namespaces of its own, with no way out. Only there may a node start.

use std::time::Duration;

use super::super::{Daemon, tools};
use super::ADDRESS;

const MARKER: &str = "ARGOBOOT_IS_ISOLATED";
/// Nothing can be installed from inside.
const PROGRAMS: [&str; 7] = ["kubelet", "containerd", "coredns", "argocd", "git", "helm", "helm3"];

pub fn is_isolated() -> bool {
    std::env::var_os(MARKER).is_some()
}

/// Returns all that it printed, and fails if it does.
#[track_caller]
pub fn run_isolated(arguments: &[&str]) -> String {
    for program in PROGRAMS {
        tools::path(program);
    }
    let mut environment = vec![
        (MARKER.into(), "true".into()),
        ("BUSYBOX".into(), tools::path("busybox").display().to_string()),
        ("NODE_ADDRESS".into(), ADDRESS.into()),
    ];
    environment.extend(std::env::vars().filter(|(name, _)| name.starts_with("ARGOBOOT_")));
    let flags = "--net --mount --pid --uts --ipc --fork --mount-proc --kill-child /bin/sh -c";
    let executable = std::env::current_exe().unwrap().display().to_string();
    let mut words: Vec<&str> = flags.split(' ').collect();
    words.extend([include_str!("isolate.sh"), "isolate", &executable]);
    words.extend(arguments);
    let words: Vec<String> = words.into_iter().map(String::from).collect();

    let folder = tempfile::tempdir().unwrap();
    let mut process = Daemon::with_environment("/usr/bin/unshare".as_ref(), &words, folder.path(), &environment);
    loop {
        match process.exit_code() {
            None => std::thread::sleep(Duration::from_millis(100)),
            Some(0) => return process.log(),
            Some(_) => panic!(
                "it failed in the node's namespaces, which need root:\n{}",
                process.log()
            ),
        }
    }
}

/// For the whole body of a test.
#[track_caller]
pub fn isolated(test: impl FnOnce()) {
    if is_isolated() {
        return test();
    }
    let thread = std::thread::current();
    let output = run_isolated(&["--exact", thread.name().unwrap(), "--include-ignored", "--nocapture"]);
    assert!(output.contains("test result: ok. 1 passed"), "{output}");
    print!("{output}");
}
