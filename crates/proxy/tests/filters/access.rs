use base64::prelude::{BASE64_STANDARD, Engine};
use podwire_model::Kind;

use crate::client::{Answer, Wire};
use crate::shop::{Pairs, Shop, ask_from, get, ingress};

const BASIC: Pairs = &[("auth-type", "basic"), ("auth-secret", "users"), ("auth-realm", r#"Say "friend""#)];
const RIGHT: &str = "open sesame";

fn basic(user: &str, password: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
}

async fn log_in(from: &str, user: &str, password: &str) -> Answer {
    ask_from(from, "GET", "/", &[("authorization", &basic(user, password))]).await
}

async fn guarded() -> Shop {
    let mut shop = Shop::open(BASIC).await;
    shop.users(include_str!("htpasswd"));
    shop
}

#[tokio::test]
async fn ing_17_only_the_listed_addresses_come_in_whatever_they_claim() {
    let mut shop = Shop::open(&[]).await;
    for name in ["whitelist-source-range", "allowlist-source-range"] {
        shop.annotate(&[(name, "127.1.0.0/16,\n ::1,"), ("denylist-source-range", "127.1.0.13")]);
        for (from, status) in [("127.1.2.3", 200), ("::1", 200), ("127.1.0.13", 403), ("127.2.0.1", 403)] {
            let claims = [("x-forwarded-for", "127.1.2.3"), ("x-real-ip", "127.1.2.3")];
            assert_eq!(ask_from(from, "GET", "/", &claims).await.status, status, "{from}");
        }
    }
}

#[tokio::test]
async fn ing_18_f32_a_guard_that_cannot_be_kept_closes_its_own_route_and_no_other() {
    let mut shop = Shop::open(&[]).await;
    shop.service("admin", &[shop.web.address]);
    for (annotation, status) in [
        (("whitelist-source-range", "127.0.0.0/8; allow all"), 503),
        (("auth-tls-secret", "shop/ca"), 503),
        (("configuration-snippet", "deny all;\n}"), 503),
        (("auth-jwt", "on"), 503),
        (("rewrite-target", "/x\" break; }\n"), 503),
        (("x-forwarded-prefix", "/a\r\nX-Admin: yes"), 200),
        (("colour", "{{blue}}"), 200),
    ] {
        shop.put(Kind::Ingress, ingress("admin", "/admin", &[annotation]));
        assert_eq!((get("/admin", &[]).await.status, shop.reasons().len()), (status, 1), "{annotation:?}");
        assert_eq!(get("/", &[]).await.status, 200);
    }
}

#[tokio::test]
async fn ing_18_each_usual_hash_takes_its_password_and_no_other() {
    let _shop = guarded().await;
    let asked = get("/", &[]).await;
    assert_eq!((asked.status, asked.header("www-authenticate")), (401, r#"Basic realm="Say \"friend\"""#));
    for user in ["apr1", "bcrypt", "md5", "plain", "sha", "sha256", "sha512", "ssha"] {
        assert!(log_in("127.0.0.1", user, RIGHT).await.seen()["headers"]["authorization"].is_null());
        assert_eq!(log_in("127.0.0.1", user, "open sesam").await.status, 401, "{user}");
    }
    for (user, password) in [("des", RIGHT), ("nobody", RIGHT), ("", RIGHT), ("apr1", "")] {
        assert_eq!(log_in("127.0.0.1", user, password).await.status, 401, "{user}");
    }
    for header in ["Basic", "Basic !", "Basic YXByMQ==", "Bearer x", &basic("sha512", &"x".repeat(4000))] {
        assert_eq!(get("/", &[("authorization", header)]).await.status, 401);
    }
}

#[tokio::test]
async fn ing_18_without_users_the_route_is_closed_and_a_changed_password_holds_at_once() {
    let mut shop = Shop::open(BASIC).await;
    assert_eq!((get("/", &[]).await.status, shop.reasons()), (503, vec!["MissingAuthSecret"]));
    shop.users("ann:{PLAIN}first\r\n");
    assert_eq!(log_in("127.0.0.1", "ann", "first").await.status, 200);
    shop.users("ann:{PLAIN}second");
    assert_eq!(log_in("127.0.0.1", "ann", "first").await.status, 401);
    shop.users(&format!("ann:$2y$31${}", "a".repeat(53)));
    assert_eq!(log_in("127.0.0.1", "ann", "second").await.status, 503);
}

#[tokio::test]
async fn guessing_is_stopped_for_that_client_and_that_user_only() {
    let _shop = guarded().await;
    assert_eq!(log_in("127.0.0.2", "sha", RIGHT).await.status, 200);
    for _ in 0..20 {
        assert_eq!(log_in("127.0.0.2", "sha", "stale").await.status, 401);
    }
    let mut guesses = 0;
    while log_in("127.0.0.2", "sha", &format!("guess {guesses}")).await.status == 401 {
        guesses += 1;
        assert!(guesses < 30);
    }
    assert!(guesses >= 9);
    // The bucket may leak between any two requests, but not twice in a row.
    let mut statuses = Vec::new();
    for password in ["one more", RIGHT, "and another", RIGHT] {
        statuses.push(log_in("127.0.0.2", "sha", password).await.status);
    }
    assert!(statuses[1] == 429 || statuses[3] == 429, "{statuses:?}");
    assert_eq!(log_in("127.0.0.2", "plain", RIGHT).await.status, 200);
    assert_eq!(log_in("127.0.0.3", "sha", RIGHT).await.status, 200);
}

#[tokio::test]
async fn trying_many_users_is_stopped_and_spares_those_who_are_logged_in() {
    let mut shop = guarded().await;
    shop.users("ann:{PLAIN}right");
    assert_eq!(log_in("127.0.0.2", "ann", "right").await.status, 200);
    let mut tried = 0;
    while log_in("127.0.0.2", &format!("user{tried}"), "x").await.status == 401 {
        tried += 1;
        assert!(tried < 200);
    }
    assert_eq!(log_in("127.0.0.2", "ann", "right").await.status, 200);
}

#[tokio::test]
async fn many_first_requests_share_one_hash_and_count_as_no_guess() {
    let _shop = guarded().await;
    let request = format!("GET / HTTP/1.1\r\nHost: web\r\nAuthorization: {}\r\n\r\n", basic("costly", RIGHT));
    let mut waiting = Vec::new();
    for _ in 0..40 {
        waiting.push(Wire::saying(&request).await);
    }
    for wire in &mut waiting {
        assert_eq!(wire.status().await, 200);
    }
}

#[tokio::test]
async fn a_hash_that_takes_long_holds_up_no_other_request() {
    let mut shop = guarded().await;
    shop.users(&format!("slow:$2y$14${}", ".".repeat(53)));
    let request = format!("GET / HTTP/1.1\r\nHost: web\r\nAuthorization: {}\r\n\r\n", basic("slow", "x"));
    let waiting = Wire::saying(request).await;
    // These reach both workers.
    let mut others = Vec::new();
    for _ in 0..6 {
        others.push(Wire::saying("GET / HTTP/1.1\r\nHost: web\r\n\r\n").await);
        assert_eq!(others.last_mut().unwrap().status().await, 401);
    }
    assert!(waiting.0.try_read(&mut [0]).is_err(), "the hash was done first");
}

#[tokio::test]
async fn one_namespace_cannot_fill_the_queue_of_passwords() {
    let mut shop = Shop::open(BASIC).await;
    shop.users(&format!("ann:$2y$11${}", ".".repeat(53)));
    let (local, mut logins) = (tokio::task::LocalSet::new(), tokio::task::JoinSet::new());
    for client in 1..=100 {
        let login =
            async move { log_in(&format!("127.3.0.{client}"), "ann", &client.to_string()).await.status };
        logins.spawn_local_on(login, &local);
    }
    while local.run_until(logins.join_next()).await.expect("all found a place").unwrap() != 503 {}
}
