//! Neither the number of threads nor the sharing of commits changes a byte of the output.

use crate::operators::{CALLS, deliver_calls};
use crate::site::{COPY, Running, Site};
use crate::workload::Workload;

pub(crate) const WIDTHS: [usize; 3] = [1, 2, 16];

fn at_width(width: usize) -> String {
    format!("--flush --set chains={width} --set groups={width}")
}

#[test]
fn a_file_that_the_workers_share_gives_the_same_bytes_at_any_width() {
    // The chain does the first 131,072 records itself.
    let work = Workload::new(1, 170_000);
    let [narrow, others @ ..] = WIDTHS.map(|width| {
        let site = Workload::site();
        work.deliver(&site, ..);
        site.run_once(0, &at_width(width));
        site
    });
    work.verify(&narrow);
    assert!(others.iter().all(|site| site.outputs() == narrow.outputs()));
}

#[test]
fn every_stateful_step_gives_the_same_bytes_with_many_batches_under_way() {
    let [narrow, others @ ..] = WIDTHS.map(|width| {
        let site = Site::new(CALLS);
        deliver_calls(&site, 4, 10_000);
        site.run_once(1, &at_width(width));
        assert_eq!(site.names("in/failed"), ["02.csv"]);
        site
    });
    assert!(["pairs", "spent", "totals", "longest"].iter().all(|sink| narrow.rows(sink).len() > 100));
    assert!(others.iter().all(|site| site.outputs() == narrow.outputs()));
}

#[test]
fn small_files_that_share_commits_count_once_through_kills() {
    let work = Workload::new(300, 20);
    let site = Workload::site();
    work.deliver(&site, ..);
    for (rule, width) in ["commit.after", "commit.before", "write_ahead.after", "rename.after"].into_iter().zip(1..) {
        site.abort_at(&format!("{rule}=abort@1"), &at_width(width));
    }
    site.run_once(0, "--flush");
    assert!(site.outputs() == work.undisturbed());
    assert_eq!(site.serve("").app()["records"], work.books);
}

#[test]
fn a_file_that_makes_a_group_panic_takes_no_other_file_of_its_commit_with_it() {
    let work = Workload::new(40, 20);
    let [expected, site] = [(); 2].map(|()| Workload::site());
    work.deliver(&expected, ..);
    expected.deliver("calls_020.csv", "not,these,columns\n1,2,3\n");
    expected.run_once(1, "--flush");

    site.edit("max_restarts: 2", "max_restarts: 20");
    work.deliver(&site, ..);
    let mut run = site.command("run app.yaml --once --flush");
    let ended = run.env("MILLRACE_FAIL_POINTS", "context=panic:calls_020").output().unwrap();
    assert_eq!(ended.status.code(), Some(1), "{ended:?}");
    assert_eq!(site.names("in/failed"), ["calls_020.csv"]);
    assert!(site.outputs() == expected.outputs());
}

#[test]
fn chains_groups_and_workers_follow_the_cores_that_the_process_may_use() {
    let context =
        "context: { steps: [{ name: n, aggregate: { window: { tumbling: 1 file }, values: { n: count(*) } } }] }\n";
    let site = Site::new(&format!("{COPY}{context}"));
    let counts = |server: Running| {
        let actors = server.get("/v1/actors");
        let names = Vec::from_iter(actors.as_array().unwrap().iter().map(|actor| actor["name"].as_str().unwrap()));
        ["app.chain.", "app.worker.", "app.context."]
            .map(|kind| names.iter().filter(|name| name.starts_with(kind)).count())
    };
    let cores = std::thread::available_parallelism().unwrap().get().min(64);
    assert_eq!(counts(site.serve("")), [cores.max(2), cores.max(2), cores]);

    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let allowed = status.split_once("Cpus_allowed_list:").unwrap().1.trim_start();
    let core = allowed.split(['-', ',', '\n']).next().unwrap();
    let on_one_core = || site.start(site.command_under(&["taskset", "-c", core], "run app.yaml"));
    assert_eq!(counts(on_one_core()), [2, 2, 1]);
    site.edit("context: {", "chain: { width: 5 }\ncontext: { groups: { count: 3 },");
    assert_eq!(counts(on_one_core()), [5, 5, 3]);
}
