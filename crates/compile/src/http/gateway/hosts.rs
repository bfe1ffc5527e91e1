//! How the host names of listeners and routes relate.

use podwire_model::http::HostPattern;

/// Whether every host that `inner` matches is matched by `outer`.
pub fn covers(outer: &HostPattern, inner: &HostPattern) -> bool {
    match (outer, inner) {
        (HostPattern::Any, _) => true,
        (HostPattern::Below(parent), HostPattern::Exact(name) | HostPattern::Below(name)) => {
            outer == inner || name.strip_suffix(parent.as_str()).is_some_and(|labels| labels.ends_with('.'))
        }
        _ => outer == inner,
    }
}

/// Two patterns are either nested or apart.
pub fn intersection<'a>(one: &'a HostPattern, other: &'a HostPattern) -> Option<&'a HostPattern> {
    if covers(one, other) { Some(other) } else { covers(other, one).then_some(one) }
}

/// Of two patterns that match one host, the greater is the narrower.
pub fn specificity(pattern: &HostPattern) -> usize {
    match pattern {
        HostPattern::Exact(_) => usize::MAX,
        HostPattern::Below(name) | HostPattern::OneLabelBelow(name) => name.len(),
        HostPattern::Any => 0,
    }
}
