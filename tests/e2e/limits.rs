//! Input past a limit is refused, and no input makes argoboot panic.

use crate::NO_ARGOCD;
use crate::helm_parity::probe_chart;
use crate::testbed::Project;

#[test]
fn templates_that_would_never_end_are_stopped() {
    let cases = [
        (r#"{{ include "forever" . }}"#.to_owned(), "limit of 1000 levels"),
        (
            r#"{{ $t := "{{ tpl .t . }}" }}{{ tpl $t (dict "t" $t) }}"#.into(),
            "limit of 1000 levels",
        ),
        (r#"{{ repeat 999999999999 "ab" }}"#.into(), "limit of 64 MiB"),
        (r#"{{ until 999999999999 }}"#.into(), "limit of 64 MiB"),
        (
            r#"{{ $s := "ab" }}{{ range 99 }}{{ $s = print $s $s }}{{ end }}"#.into(),
            "limit of 64 MiB",
        ),
        (
            r#"{{ $l := list }}{{ range 60 }}{{ $l = list $l $l }}{{ end }}{{ toJson $l }}"#.into(),
            "limit of 64 MiB",
        ),
        (
            r#"{{ $d := dict }}{{ $_ := set $d "self" $d }}{{ toYaml $d }}"#.into(),
            "contains itself",
        ),
        (
            r#"{{ range 999999999999 }}{{ end }}"#.into(),
            "limit of 30 million steps",
        ),
        (
            format!("{{{{ {}1{} }}}}", "(".repeat(9999), ")".repeat(9999)),
            "limit of 200 levels",
        ),
        (
            r#"{{ genPrivateKey "dsa" }}"#.into(),
            "_case0.tpl:1: genPrivateKey: argoboot doesn't support DSA",
        ),
    ];
    for (template, message) in cases {
        probe_chart(&[&template], "").run("render").exits(1).says(message);
    }
}

#[test]
fn yaml_that_nests_or_expands_too_far_is_refused() {
    let bomb: String = (1..40)
        .map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1))
        .collect();
    let cases = [
        ("[".repeat(100_000), "limit of 200 levels"),
        ("- ".repeat(230), "limit of 200 levels"),
        (format!("a0: &a0 x\n{bomb}"), "aliases expand past the limit"),
    ];
    for (text, message) in cases {
        Project::new(&text).run("render").exits(1).says(message);
        probe_chart(&["x"], &text)
            .run("render")
            .exits(1)
            .says("values.yaml")
            .says(message);
    }
}

#[test]
fn archives_stay_within_their_limits_and_their_folder() {
    let archive = |entries: &mut dyn Iterator<Item = (String, u64)>| {
        let mut bytes = Vec::new();
        for (path, size) in entries {
            let mut header = tar::Header::new_old();
            header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
            header.set_size(size);
            header.set_cksum();
            bytes.extend(header.as_bytes());
        }
        let mut packed = Vec::new();
        std::io::copy(
            &mut flate2::read::GzEncoder::new(&bytes[..], flate2::Compression::fast()),
            &mut packed,
        )
        .unwrap();
        packed
    };
    let cases = [
        (
            archive(&mut [("c/../../escaped".into(), 0)].into_iter()),
            "reaches outside the chart",
        ),
        (
            archive(&mut [("/etc/escaped".into(), 0)].into_iter()),
            "reaches outside the chart",
        ),
        (
            archive(&mut [("c/huge".into(), 1 << 32)].into_iter()),
            "limit of 100 MiB",
        ),
        (
            archive(&mut (0..20_001).map(|n| (format!("c/{n}"), 0))),
            "limit of 20,000 files",
        ),
        (b"<html>".to_vec(), "not a gzipped tar archive"),
    ];
    for (bytes, message) in cases {
        Project::new(&format!("{NO_ARGOCD}charts: {{c: {{chart: c.tgz}}}}"))
            .write("c.tgz", bytes)
            .run("render")
            .exits(1)
            .says(message);
    }
}

#[test]
fn tera_is_stopped_within_a_cap_on_memory_and_time() {
    let all = "range(end=100000)";
    let big = "{% set s = range(end=100000) | join(sep='xy') %}";
    let repeated = |times: usize, body: &str| {
        format!("{{% set s = 'ab' %}}{{% for i in range(end={times}) %}}{body}{{% endfor %}}")
    };
    let cases = [
        (
            format!("{{% for a in {all} %}}{{% for b in {all} %}}{{% endfor %}}{{% endfor %}}"),
            "2 million turns",
        ),
        (
            format!("{{{{ [1 for a in {all} if [1 for b in {all} if false]] }}}}"),
            "2 million turns",
        ),
        (repeated(40, "{% set_global s = s ~ s %}"), "4 MiB"),
        (repeated(40, "{% set_global s = [s, s] %}"), "4 MiB"),
        (repeated(40, "{% set_global s %}{{ s }}{{ s }}{% endset %}"), "4 MiB"),
        (repeated(100_000, "{% set_global s = [s] %}"), "100 levels"),
        (repeated(100_000, &"x".repeat(10_000)), "64 MiB"),
        (
            format!(
                "{{% set all %}}{}{{% endset %}}",
                repeated(100_000, &"x".repeat(100_000))
            ),
            "64 MiB",
        ),
        (
            format!("{big}{{% for i in {all} %}}{{{{ s }}}}{{% endfor %}}"),
            "64 MiB",
        ),
        (format!("{big}{{{{ [s ~ i for i in {all}] }}}}"), "64 MiB"),
        (format!("{big}{{{{ s | replace(from='x', to=s) }}}}"), "4 MiB"),
        (format!("{big}{{{{ {all} | join(sep=s) }}}}"), "4 MiB"),
        (format!("{{{{ '\"'{} }}}}", " | json_encode".repeat(60)), "4 MiB"),
        (
            format!("{big}{{{{ s{} }}}}", " ~ s".repeat(200)),
            "limit of 64 in one tag",
        ),
        (
            "{% component c(s) %}{{ <c s={s ~ s ~ s ~ s ~ s ~ s}/> }}{% endcomponent %}{{ <c s=\"ab\"/> }}".into(),
            "4 MiB",
        ),
        (
            format!("{{% if false %}}{}{{% endif %}}", "{% elif false %}".repeat(50_000)),
            "limit of 500",
        ),
        ("{% if true %}".repeat(50_000), "template error"),
        (
            format!("{{{{ {}1{} }}}}", "(".repeat(50_000), ")".repeat(50_000)),
            "too complex",
        ),
        (format!("{{{{ 1{} }}}}", " + 1".repeat(50_000)), "too complex"),
        (format!("{{{{ vars{} }}}}", ".a".repeat(50_000)), "too complex"),
    ];
    for (template, message) in cases {
        let project = Project::new(&format!("{NO_ARGOCD}manifests: [m.yaml.tera]"));
        let mut capped = project.write("m.yaml.tera", &template).command("/bin/sh");
        // 2 GiB of address space, of which the allocator reserves half, and 20 s of processor time.
        capped
            .args(["-c", "ulimit -v 2097152; ulimit -t 20; exec \"$0\" render"])
            .arg(&project.binary);
        let outcome = project.start(&mut capped).finish();
        assert!(
            outcome.code == Some(1) && outcome.stderr.contains(message),
            "{template:.200}\n{:.500}",
            outcome.to_string()
        );
    }
}
