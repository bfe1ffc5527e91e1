//! The manifest reader, on files as people and their tools write them.
#![allow(clippy::unwrap_used)]

use std::fs;

use podwire_model::Family;
use podwire_model::cluster::Change;
use podwire_source::manifests::{self, Errors, Input, Manifest};
use podwire_source::simulate::{Layout, Simulation};

const SERVICE: &str = "\
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  ports:
    - port: 80
";
const JSON: &str = r#"{"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": {"ports": [{"port": 80}]}}"#;

fn cluster(manifests: &[Manifest]) -> Result<Vec<Change>, Errors> {
    let mut cluster = Simulation::new(Layout::new(1, &[Family::V4]))?;
    cluster.apply(manifests)?;
    Ok(cluster.changes())
}

fn read_bytes(bytes: impl AsRef<[u8]>) -> Result<Vec<Change>, Errors> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    cluster(&manifests::read(&[file.path()])?)
}

fn fault(text: &str) -> String {
    manifests::parse(&[Input::new("app.yaml", text)]).and_then(|read| cluster(&read)).unwrap_err().to_string()
}

#[test]
fn def_6_every_spelling_of_one_service_means_the_same() {
    let expected = read_bytes(SERVICE).unwrap();
    assert_ne!(expected, cluster(&[]).unwrap());
    let marked = format!("\u{feff}{}", SERVICE.replace('\n', "\r\n"));
    let spellings: [(&str, Vec<u8>); 14] = [
        ("BOM and CRLF", marked.clone().into()),
        ("UTF-16LE", marked.encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("UTF-16BE", marked.encode_utf16().flat_map(u16::to_be_bytes).collect()),
        ("a Latin-1 comment", [b"# caf\xe9\n", SERVICE.as_bytes()].concat()),
        ("empty documents", format!("---\n# none\n---\n\n---\n{SERVICE}...\n---\nnull\n---\n").into()),
        ("files with a BOM, joined", format!("\u{feff}kind: Secret\n---\n\u{feff}{SERVICE}").into()),
        ("a quoted number", SERVICE.replace("80", "'80'").into()),
        ("a merged anchor", format!("x: &p {{port: 80}}\n{}", SERVICE.replace("port: 80", "<<: *p")).into()),
        ("JSON", JSON.into()),
        ("JSON with tabs", JSON.replace(", ", ",\n\t").into()),
        ("a JSON stream", format!("{{\"kind\": \"Secret\"}}\n{JSON}{{\"kind\": \"Role\"}}\n").into()),
        ("a JSON array", format!("[{JSON}]").into()),
        ("nested Lists", format!("kind: List\nitems: [{{kind: List, items: [{JSON}]}}]").into()),
        (
            "a typed List",
            format!("kind: ServiceList\nitems: [{}]", JSON.replace(r#""kind": "Service","#, "")).into(),
        ),
    ];
    for (spelling, bytes) in spellings {
        assert_eq!(read_bytes(bytes).as_ref(), Ok(&expected), "{spelling}");
    }
}

#[test]
fn a_broken_manifest_gets_file_line_and_cause() {
    let second = format!("{SERVICE}---\n{}", SERVICE.replace("80", "http"));
    let stream = format!("{JSON}\n\n{}", JSON.replace("80", "0"));
    for (text, place, cause) in [
        (
            second,
            "app.yaml:15: ",
            "Service default/web: spec.ports[0].port is \"http\"; it must be a whole number",
        ),
        (stream, "app.yaml:3: ", "port is 0"),
        (SERVICE.replace("  name", "\tname"), "app.yaml:4: ", "tab"),
        (
            format!("{SERVICE}kind: Pod\n"),
            "app.yaml:8: ",
            "the key kind is a duplicate; remove one, or put a line with ---",
        ),
        (SERVICE.replace("kind: Service\n", ""), "app.yaml:1: ", "has no kind"),
        (SERVICE.replace("web", "{{ .Release.Name }}"), "app.yaml:4: ", "helm template"),
        (SERVICE.replace("web", "*nowhere"), "app.yaml:4: ", "anchor"),
        (SERVICE.replace("web", "\"\\e[2J\""), "app.yaml:4: ", "\\u{1b}[2J"),
        (SERVICE.replace("Service", "Service."), "app.yaml:2: ", "one word"),
        (SERVICE.replacen(": ", ":\u{a0}", 1), "app.yaml:2: ", "no-break spaces"),
        (format!("```yaml\n{SERVICE}```"), "app.yaml:1: ", "Markdown"),
        (format!("// web\n{}", JSON.replace(", ", ",\n").replace('{', "{\n")), "app.yaml:", "starts with #"),
        (
            SERVICE.chars().flat_map(|letter| [letter, '\0']).collect(),
            "app.yaml:1: ",
            "UTF-16 without a byte",
        ),
        ("just words".into(), "app.yaml:1: ", "not a manifest"),
    ] {
        let told = fault(&text);
        assert!(told.starts_with(place) && told.contains(cause), "{told}");
    }
}

#[test]
fn nesting_aliases_and_size_have_limits() {
    let nested = |depth| format!("kind: Secret\ndata: {}{}", "[".repeat(depth), "]".repeat(depth));
    assert!(read_bytes(nested(98)).is_ok());
    assert!(fault(&nested(100_000)).contains("100 levels of nesting"), "{}", fault(&nested(100_000)));

    let level = |n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9));
    let laughs = format!("kind: Secret\na0: &a0 x\n{}", (1..20).map(level).collect::<String>());
    assert!(fault(&laughs).contains("limit"), "{}", fault(&laughs));

    let pods =
        "{kind: Job, metadata: {name: j}, spec: {parallelism: 2000, template: {metadata: {labels: {a: b}}}}}";
    let service = |n| {
        format!(
            "\n--- {{kind: Service, metadata: {{name: s{n}}}, spec: {{clusterIP: None, selector: {{a: b}}}}}}"
        )
    };
    let product = format!("{pods}{}", (0..101).map(service).collect::<String>());
    assert!(fault(&product).contains("s100: the cluster would have over 200000 endpoints"));

    let wide = pods.replace("a: b", &String::from_iter((0..1000).map(|n| format!("a{n}: b,"))));
    assert!(fault(&wide).contains("Job default/j: the pods' labels and ports would take over 128 MiB"));
    let long_key =
        format!("kind: Pod\nmetadata:\n  name: p\n  labels:\n    ? {}\n    : []", "k".repeat(100_000));
    assert!(fault(&long_key).ends_with("kk is a list; it must be text") && fault(&long_key).len() < 500);

    let endless = manifests::read(&["/dev/zero"]).unwrap_err().to_string();
    assert!(endless.starts_with("/dev/zero: ") && endless.contains("64 MiB"), "{endless}");
}

#[test]
fn a_folder_is_read_with_all_below_it_but_for_what_is_no_manifest() {
    let dir = tempfile::tempdir().unwrap();
    for (name, text) in [
        ("b/deep.YML", "kind: B"),
        ("a.json", r#"{"kind": "A"}"#),
        ("values.yaml", "replicas: 3"),
        ("README.md", "# not: [yaml"),
        (".git/x.yaml", "["),
    ] {
        let path = dir.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    std::os::unix::fs::symlink("..", dir.path().join("b/loop")).unwrap();
    let kinds: Vec<_> = manifests::read(&[dir.path()]).unwrap().into_iter().map(|it| it.kind).collect();
    assert_eq!(kinds, ["A", "B"]);

    let errors = manifests::read(&[dir.path().join("absent"), dir.path().join("also")]).unwrap_err();
    assert!(errors.to_string().contains("absent: cannot read it: No such file"), "{errors}");
    assert_eq!(errors.0.len(), 2);
}
