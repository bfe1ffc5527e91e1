//! HTTP policy between pods.

use serde_json::json;

use super::{Site, settings};

pub const READ_ONLY: &str = "
{apiVersion: podwire.io/v1alpha1, kind: HTTPPolicy, metadata: {name: reads}, spec: {podSelector: {matchLabels: {app: web}},
 ports: [http], rules: [{from: [{podSelector: {matchLabels: {app: client}}}], methods: [GET], paths: [{prefix: /cart}]}]}}";

#[test]
fn a_verdict_names_its_rule_and_a_fix_opens_no_more_than_was_asked() {
    let mut site = Site::new();
    site.add(READ_ONLY);
    site.add("{kind: Pod, metadata: {name: stranger}}");
    site.why("client http://web/cart/1", 0, &["HTTPPolicy default/reads rules[0] allows GET /cart/1"]);
    site.why("client web", 0, &["give a URL", "allows it GET on /cart/..."]);
    site.why("client http://web/cart/../admin", 1, &["GET /admin from pod/client gets 403"]);
    site.why("client https://web:80/cart", 1, &["cannot read TLS"]);
    site.cure("client http://web/cart -X POST", "http-policy", &["POST /cart from pod/client gets 403"]);
    site.cure("client http://web/files/*", "http-policy", &[]);
    site.why("client http://web/cart -X DELETE", 1, &[]);
    site.why("stranger http://web/cart -X POST", 1, &["none of the rules is for this client"]);
    site.cure("stranger web", "http-policy", &["every request from pod/stranger gets 403"]);
    site.set("reads", "/spec/ports", json!([]));
    site.why("client web", 1, &["blocked at http-policy", "HTTPPolicy default/reads cannot be read"]);
}

#[test]
fn a_policy_that_is_switched_off_is_no_verdict() {
    let mut site = Site::new();
    site.objects.retain(|it| ["Deployment", "Service", "Pod"].contains(&it["kind"].as_str().unwrap()));
    assert!(!site.doctor().0["layers"].to_string().contains("\"http\""));
    site.add(READ_ONLY);
    site.put(settings(json!({})));
    site.why("client http://web/admin", 0, &["! http-policy", "httpPolicy.enabled=false"]);
    site.heal("policy-unenforced", &["HTTPPolicy default/reads"]);
    site.why("client http://web/admin", 1, &["gets 403"]);
}
