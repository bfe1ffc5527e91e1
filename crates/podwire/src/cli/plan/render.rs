//! A checked plan for people: the map, what fits, and each finding.

use podwire_diagnose::plan::{Capacity, Count, Finding, Report, Room, Severity};
use podwire_model::Family;
use podwire_model::plan::{AddressPlan, Installer, Range, Role};

use super::map;
use crate::cli::page::{BAD, DOUBTFUL, FAINT, GOOD, PLAIN, Page, STRONG, Text, counted, wrap};

/// Of the sentences in a finding.
const LINE: usize = 96;

pub fn report(page: &mut Page, report: &Report) {
    for family in Family::BOTH {
        draw(page, family, &Vec::from_iter(report.ranges.iter().filter(|range| range.family() == family)));
    }
    capacity(page, &report.capacity);
    let (notes, faults): (Vec<_>, Vec<_>) =
        report.findings.iter().partition(|finding| finding.severity == Severity::Note);
    faults.iter().for_each(|fault| finding(page, fault));
    page.rows(&Vec::from_iter(
        notes.iter().map(|note| vec![Text::new(STRONG, "note:"), Text::plain(&note.title)]),
    ));

    let count = |severity| faults.iter().filter(|fault| fault.severity == severity).count();
    page.say(match (count(Severity::Error), count(Severity::Warning)) {
        (0, 0) if notes.is_empty() => Text::new(GOOD, "The plan is sound."),
        (0, 0) => Text::new(GOOD, "The plan is sound, as far as it is known."),
        (0, warnings) => {
            Text::new(DOUBTFUL, format_args!("The plan has no errors, and {}.", counted(warnings, "warning")))
        }
        (errors, 0) => Text::new(BAD, format_args!("The plan has {}.", counted(errors, "error"))),
        (errors, warnings) => Text::new(
            BAD,
            format_args!("The plan has {} and {}.", counted(errors, "error"), counted(warnings, "warning")),
        ),
    });
}

fn draw(page: &mut Page, family: Family, ranges: &[&Range]) {
    let row = |(range, bar): (&&Range, String)| {
        vec![
            Text::plain(range.role),
            Text::plain(range.range),
            Text::new(FAINT, range.range.broadcast()),
            Text::new(if bar.contains(map::SHARED) { BAD } else { PLAIN }, bar),
            Text::new(FAINT, &range.origin),
        ]
    };
    if !ranges.is_empty() {
        let headings = [&family.to_string(), "RANGE", "UP TO", "NOT TO SCALE", "FROM"];
        page.table(&headings, ranges.iter().zip(map::bars(ranges)).map(row).collect());
    }
}

fn capacity(page: &mut Page, capacity: &Capacity) {
    let rooms = capacity.rooms();
    let in_use = rooms.iter().any(|(_, room)| room.used.is_some());
    let mut rows = Vec::new();
    for (name, room) in rooms {
        let mut row = vec![
            Text::plain(name),
            room.fits.map_or(Text::new(FAINT, "unknown"), |fits| Text::new(STRONG, fits)),
        ];
        row.extend(in_use.then(|| Text::plain(used(room))));
        let blanks = row.len();
        let mut limits = room.limits.iter();
        row.extend(room.fits.and_then(|_| limits.next()).map(|first| Text::plain(&first.reason)));
        rows.push(row);
        for later in limits {
            let mut row = vec![Text::plain(""); blanks];
            row.push(Text::new(FAINT, format_args!("then {}: {}", later.count, later.reason)));
            rows.push(row);
        }
    }
    let headings =
        ["", "ROOM FOR", "IN USE", "LIMITED BY"].into_iter().filter(|&heading| in_use || heading != "IN USE");
    page.table(&Vec::from_iter(headings), rows);
}

fn used(room: &Room) -> String {
    match (room.used.map(u128::from), room.fits) {
        (Some(used), Some(Count(fits @ 1..))) => format!("{} ({}%)", Count(used), used * 100 / fits),
        (Some(used), _) => Count(used).to_string(),
        (None, _) => "-".into(),
    }
}

fn finding(page: &mut Page, finding: &Finding) {
    let (style, severity) =
        if finding.severity == Severity::Error { (BAD, "error") } else { (DOUBTFUL, "warning") };
    let mut rows = vec![vec![Text::new(style.bold(), format_args!("{severity}: {}", finding.title))]];
    for evidence in &finding.evidence {
        let what = Text::plain(format_args!("  {}", evidence.what));
        rows.push(vec![what, Text::new(STRONG, &evidence.value), Text::new(FAINT, &evidence.origin)]);
    }
    for (label, text) in [("  symptom", &finding.symptom), ("  fix", &finding.fix)] {
        for (index, line) in text.iter().flat_map(|text| wrap(text, LINE)).enumerate() {
            rows.push(vec![Text::new(STRONG, if index == 0 { label } else { "" }), Text::plain(line)]);
        }
    }
    page.rows(&rows);
}

/// A suggested plan in the words of its installer, which is kubeadm unless a file says otherwise.
pub fn configuration(page: &mut Page, report: &Report, plan: &AddressPlan) {
    let of = |role| report.ranges.iter().filter(move |range| range.role == role);
    let joined = |role| of(role).map(|range| range.range.to_string()).collect::<Vec<_>>().join(",");
    let blocks = || of(Role::Pods).filter_map(|range| Some((range, range.node_prefix.as_ref()?.value)));
    let mut yaml = String::from("networking:\n");
    let file = if plan.installer == Some(Installer::OpenShift) {
        yaml += "  clusterNetwork:\n";
        yaml.extend(
            blocks().map(|(range, prefix)| {
                format!("    - {{cidr: \"{}\", hostPrefix: {prefix}}}\n", range.range)
            }),
        );
        yaml += "  serviceNetwork:\n";
        yaml.extend(of(Role::Services).map(|range| format!("    - \"{}\"\n", range.range)));
        "install-config.yaml"
    } else {
        let is_kind = plan.installer == Some(Installer::Kind);
        if is_kind {
            let families: Vec<_> =
                blocks().map(|(range, _)| range.family().to_string().to_lowercase()).collect();
            yaml += &format!("  ipFamily: {}\n", if families.len() > 1 { "dual" } else { &families[0] });
        }
        yaml +=
            &format!("  podSubnet: {}\n  serviceSubnet: {}\n", joined(Role::Pods), joined(Role::Services));
        let unusual = blocks().filter(|(range, prefix)| {
            !matches!((range.family(), prefix), (Family::V4, 24) | (Family::V6, 64))
        });
        let masks: Vec<_> = unusual
            .map(|(range, prefix)| (format!("node-cidr-mask-size-{}", range.family()).to_lowercase(), prefix))
            .collect();
        if !masks.is_empty() && is_kind {
            yaml += "kubeadmConfigPatches:\n  - |\n    kind: ClusterConfiguration\n    controllerManager:\n      extraArgs:\n";
            yaml.extend(masks.iter().map(|(flag, prefix)| format!("        {flag}: \"{prefix}\"\n")));
        } else if !masks.is_empty() {
            yaml += "controllerManager:\n  extraArgs:\n";
            yaml.extend(
                masks.iter().map(|(flag, prefix)| format!("    - {{name: {flag}, value: \"{prefix}\"}}\n")),
            );
        }
        if is_kind { "kind's Cluster" } else { "kubeadm's ClusterConfiguration" }
    };
    page.say(Text::new(STRONG, format_args!("In {file}:")));
    page.rows(&Vec::from_iter(yaml.lines().map(|line| vec![Text::plain(line)])));
    if let Some(limit) = plan.max_pods.as_ref().filter(|limit| limit.origin.starts_with("--")) {
        page.say(Text::plain(format_args!("Set maxPods: {} in the KubeletConfiguration.", limit.value)));
    }
}
