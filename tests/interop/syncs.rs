//! Traces the binary's system calls: every file that a command reports as saved must survive a
//! power failure.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use crate::support::{
    ProcessOutput,
    books::AuditCase,
    build_witness_command,
    gate::{ServedGate, wait_until},
    witness::{Service, Witness},
    write_key,
};

/// Files that startup rebuilds or rewrites, so they need no sync.
const REBUILT_FILES: [&str; 4] = ["index", "marks", "head", "gate.url"];

/// Builds a command that runs `witness` with `command_line` under strace.
fn build_traced_command(dir: &Path, command_line: &str) -> Command {
    let calls = "trace=mkdir,mkdirat,open,openat,write,pwrite64,writev,copy_file_range,rename,renameat,renameat2,link,linkat,fsync,fdatasync,syncfs";
    let (plain, mut strace) = (build_witness_command(dir), Command::new("strace"));
    strace
        .current_dir(dir)
        .envs(
            plain
                .get_envs()
                .filter_map(|(name, value)| Some((name, value?))),
        )
        // With -D the child is the traced program itself.
        .args([
            "-D", "-f", "-y", "-z", "-s", "0", "-e", calls, "-o", "trace",
        ])
        .arg(plain.get_program())
        .args(command_line.split(' '));
    strace
}

/// Returns the paths under `dir` whose directory entry or contents were written and not synced
/// afterwards.
fn find_unsynced_paths(dir: &Path, trace: &str) -> BTreeSet<PathBuf> {
    let (mut names, mut contents) = (BTreeSet::<PathBuf>::new(), BTreeSet::new());
    // A journal follows each sync with one write, a seal, which contains no acknowledged data.
    let mut may_seal = BTreeSet::new();
    // Once one stored tree head is synced, later ones may be unsynced, as the runbook documents.
    let mut may_lag = BTreeSet::new();
    for line in trace.lines() {
        let Some((call, rest)) = line.split_once('(') else {
            continue;
        };
        let quoted = rest.split('"').skip(1).step_by(2);
        let paths: Vec<PathBuf> = quoted
            .map(|path| dir.join(path).components().collect())
            .collect();
        let open_files = rest.split(['<', '>']).skip(1).step_by(2);
        let open_files: Vec<_> = open_files.map(PathBuf::from).collect();
        match call.split_whitespace().last().unwrap() {
            "mkdir" | "mkdirat" => _ = names.insert(paths[0].clone()),
            "open" | "openat" if rest.contains("O_CREAT") => _ = names.insert(paths[0].clone()),
            "pwrite64" if may_seal.remove(&open_files[0]) || may_lag.contains(&open_files[0]) => {}
            "write" | "pwrite64" | "writev" => _ = contents.insert(open_files[0].clone()),
            "copy_file_range" => _ = contents.insert(open_files[1].clone()),
            "rename" | "renameat" | "renameat2" | "link" | "linkat" => {
                names.insert(paths[1].clone());
                if contents.contains(&paths[0]) {
                    contents.insert(paths[1].clone());
                }
            }
            "fsync" | "fdatasync" => {
                contents.remove(&open_files[0]);
                if open_files[0].to_string_lossy().ends_with("journal") {
                    may_seal.insert(open_files[0].clone());
                }
                if open_files[0].ends_with("head-0") {
                    may_lag.insert(open_files[0].clone());
                }
                names.retain(|name| name.parent() != Some(&open_files[0]));
            }
            "syncfs" => (names, contents) = Default::default(),
            _ => {}
        }
    }
    let is_rebuilt = |path: &Path| {
        path.iter()
            .any(|part| REBUILT_FILES.iter().any(|name| part == *name))
    };
    (names.into_iter().chain(contents))
        .filter(|path| path.exists())
        .filter_map(|path| Some(path.strip_prefix(dir).ok()?.to_owned()))
        .filter(|path| !is_rebuilt(path))
        .collect()
}

/// Asserts that the traced program accessed `created_path` and left nothing unsynced.
#[track_caller]
fn assert_synced(dir: &Path, created_path: &str) {
    let read = || fs::read_to_string(dir.join("trace")).unwrap();
    let has_exited = |trace: String| {
        let pid = trace
            .split_whitespace()
            .next()
            .unwrap_or_default()
            .to_owned();
        let mut exit_lines = trace.lines().filter(|line| line.contains("+++ "));
        exit_lines.any(|line| line.split_whitespace().next() == Some(&pid))
    };
    wait_until(|| has_exited(read()));
    assert!(
        read().contains(created_path),
        "the trace does not mention {created_path}"
    );
    assert_eq!(
        find_unsynced_paths(dir, &read()),
        BTreeSet::new(),
        "creating {created_path}"
    );
}

#[test]
fn the_trace_parser_detects_each_missing_sync() {
    let dir = tempfile::tempdir().unwrap();
    fs::create_dir(dir.path().join("new")).unwrap();
    fs::write(dir.path().join("new/file"), "").unwrap();
    let root = dir.path().display();
    let steps = [
        (r#"1 mkdir("new", 0700) = 0"#.to_owned(), "new"),
        (format!("1 fsync(3<{root}>) = 0"), ""),
        (format!(r#"1 write(3<{root}/new/.tmp>, ""..., 5) = 5"#), ""),
        (r#"1 rename("new/.tmp", "new/file") = 0"#.into(), "new/file"),
        (format!("1 fsync(3<{root}/new>) = 0"), "new/file"),
        (format!("1 fdatasync(3<{root}/new/file>) = 0"), ""),
    ];
    let mut trace = String::new();
    for (line, expected) in steps {
        trace += &(line + "\n");
        let expected = expected.split_terminator(' ').map(PathBuf::from).collect();
        assert_eq!(find_unsynced_paths(dir.path(), &trace), expected, "{trace}");
    }
}

#[test]
fn commands_sync_every_file_and_directory_that_they_create() {
    let temporary = tempfile::tempdir().unwrap();
    let dir = &temporary.path().canonicalize().unwrap();
    let check = |command_line: &str, created_path: &str| {
        ProcessOutput::capture(&mut build_traced_command(dir, command_line)).assert_exit_status(0);
        assert_synced(dir, created_path);
    };
    // Kill the server as soon as it listens, so that no graceful shutdown syncs anything.
    let serve = "serve --listen 127.0.0.1:0 --data a/b/log";
    drop(Service::start(&mut build_traced_command(dir, serve)));
    assert_synced(dir, "a/b/log/journal");
    check("backup --data a/b/log --out c/d/backup", "c/d/backup");
    check("keygen --out new.key", "new.key");

    let witness = Witness::start_with_command(build_witness_command(dir), dir, &[]);
    let with_witness_flags =
        |command_line: &str| witness.append_witness_flags(&[command_line]).join(" ");
    let head = witness.get("/checkpoint").into_body();
    fs::write(dir.join("latest.head"), head).unwrap();
    write_key(dir, "issuer", 1);
    fs::write(dir.join("receipt"), AuditCase::honest().receipts[0].bytes()).unwrap();
    let anchor = "anchor receipt --key issuer --commit --out e/f/proofs";
    check(&with_witness_flags(anchor), ".salts.json");
    check(
        &with_witness_flags("fetch receipt --out g/h/fetched"),
        ".scitt",
    );
    check(
        &with_witness_flags("history issuer.pub --save i/j/saved"),
        "i/j/saved",
    );

    check(
        "gate init --simulated-rail --data k/l/gate",
        "k/l/gate/issuer.key",
    );
    check("gate init --simulated-rail", "gate-data/issuer.key");
    drop(Service::start(&mut build_traced_command(
        dir,
        "gate serve --listen 127.0.0.1:0",
    )));
    assert_synced(dir, "gate-data/books.journal");
    let _gate = ServedGate::start(dir);
    let spend = "gate spend 250 USD example-shop --idempotency-key 1 --out paid.json";
    check(spend, "paid.json");
    check("gate close", "gate-data");
    check(
        "gate export --out books --extract extract.json",
        "extract.json",
    );

    witness.stop();
    check("backup --out copy", "copy");
    let restore =
        "restore copy --data m/n/restored --key witness-data/witness.key --tree-head latest.head";
    check(restore, "m/n/restored");
}
