//! `--trace` against the counters of the same run, and the map of memory against a known program.

use std::fs;

use pagoda::options::Arch;
use serde_json::Value;

use crate::harness::{Ran, Suite, arch, pagoda, run};

struct Traced {
    ran: Ran,
    file: Value,
}

impl Traced {
    /// Also checks that `pagoda trace` makes the same page from the saved file.
    fn new(options: &str, workload: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let options = format!("--stats --trace t.json --trace t.html {options}");
        let ran = run(&options, "bench").args([workload]).within(&folder).succeeds();
        let read = |name| fs::read_to_string(folder.path().join(name)).unwrap();
        if arch() == Arch::X86_64 {
            pagoda("trace t.json -o again.html").within(&folder).succeeds();
            assert!(read("t.html") == read("again.html"), "the pages differ");
        }
        Self { ran, file: serde_json::from_str(&read("t.json")).unwrap() }
    }

    fn events(&self, name: &str) -> Vec<&Value> {
        let all = self.file["traceEvents"].as_array().unwrap().iter();
        all.filter(|it| it["ph"] == "i" && it["name"] == name).collect()
    }

    /// Init does a little more between taking the trace and reading the counters.
    #[track_caller]
    fn agrees(&self, event: &str, counter: &str, slack: u64) {
        let (events, counted) = (self.events(event).len() as u64, self.ran.counter(counter));
        assert!(events > slack && (events..=events + slack).contains(&counted), "{events} {event}");
    }

    fn frames(&self, owner: &str) -> u64 {
        let runs = self.file["pagoda"]["memory"].as_array().unwrap().iter().map(|it| &it["args"]);
        runs.filter(|it| it["owner"] == owner).map(|it| it["count"].as_u64().unwrap()).sum()
    }
}

pub fn add(suite: &mut Suite) {
    suite.test("trace::side_by_side::every_epoch_ends_after_a_sweep", || {
        let traced = Traced::new("--set trace_events=100000", "munmap:1");
        assert_eq!(traced.ran.counter("trace_dropped"), 0);
        traced.agrees("epoch", "shootdown_lazy", 0);
        traced.agrees("reclaim", "shootdown_lazy", 0);
        traced.agrees("unmap", "unmap_calls", 8);
        traced.agrees("fault", "pgfault", 32);
        let number = |event: &Value, field: &str| event["args"][field].as_u64().unwrap();
        let time = |event: &Value| event["ts"].as_f64().unwrap();
        let (epochs, reclaims) = (traced.events("epoch"), traced.events("reclaim"));
        let endings = ["sweep", "leave", "switch"].map(|name| traced.events(name)).concat();
        for epoch in epochs.iter().step_by(50) {
            let is_its =
                |it: &Value| ["space", "version"].map(|f| number(it, f) == number(epoch, f));
            let reclaim = reclaims.iter().find(|it| is_its(it) == [true; 2]).unwrap();
            let swept = endings.iter().any(|it| {
                let is_new =
                    it["args"]["to"].as_u64().is_none_or(|to| to >= number(epoch, "version"));
                it["tid"] != epoch["tid"] && is_new && time(it) <= time(reclaim)
            });
            assert!(swept, "{reclaim} came before the other CPU's sweep");
        }
    });

    suite.on_x86("trace::side_by_side::interrupts_name_their_cause", || {
        let traced = Traced::new("--set shootdown=sync --set trace_events=100000", "munmap:1");
        let for_unmaps = traced.events("interrupt").into_iter();
        let for_unmaps = for_unmaps.filter(|it| it["args"]["cause"] == "ipi_unmap").count();
        assert!(for_unmaps > 0 && for_unmaps as u64 == traced.ran.counter("ipi_unmap"));
        assert!(traced.events("epoch").is_empty());
    });

    suite.test("trace::drops_are_counted_and_memory_is_mapped", || {
        let traced = Traced::new("--mem 128M --set trace_events=50", "large-fork:16");
        let dropped = traced.file["pagoda"]["dropped"].as_array().unwrap().iter();
        let dropped: u64 = dropped.map(|pair| pair[1].as_u64().unwrap()).sum();
        assert!(dropped > 4096 && dropped == traced.ran.counter("trace_dropped"));
        let private = traced.frames("anonymous") + traced.frames("copy_on_write");
        assert!((3700..4600).contains(&private), "{private} frames for 16 MiB");
        assert!(traced.frames("table") > 0 && traced.frames("file") > 0);
        assert!((20_000..32_768 - private).contains(&traced.frames("free")));
        traced.ran.complains_of(&format!("the trace lacks its {dropped} oldest events"));
    });
}
