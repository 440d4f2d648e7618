//! The real session, login, cookie and CSRF crates, outside the cache and inside it.

use std::convert::Infallible;

use axum::extract::{Path, Request};
use axum::middleware::map_request;
use axum::{Extension, Router, routing};
use axum_csrf::{CsrfConfig, CsrfLayer, CsrfToken};
use axum_login::{AuthManagerLayerBuilder, AuthSession, AuthUser, AuthnBackend};
use herd_tests::logs::Logs;
use herd_tests::{HOUR, Reply, copies, get, get_with, hourly, replies, send, settle, start};
use tower_cookies::{Cookie, CookieManagerLayer, Cookies};
use tower_herd::Served::{Bypass, Hit, Miss};
use tower_herd::{CacheLayer, Reason, Ttl};
use tower_sessions::{MemoryStore, Session, SessionManagerLayer};

#[derive(Clone, Debug)]
struct Person(String);

impl AuthUser for Person {
    type Id = String;

    fn id(&self) -> String {
        self.0.clone()
    }

    fn session_auth_hash(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

#[derive(Clone)]
struct People;

impl AuthnBackend for People {
    type User = Person;
    type Credentials = String;
    type Error = Infallible;

    async fn authenticate(&self, name: String) -> Result<Option<Person>, Infallible> {
        Ok(Some(Person(name)))
    }

    async fn get_user(&self, name: &String) -> Result<Option<Person>, Infallible> {
        Ok(Some(Person(name.clone())))
    }
}

fn sessions() -> SessionManagerLayer<MemoryStore> {
    SessionManagerLayer::new(MemoryStore::default())
}

/// Slow, so that visitors who come together overlap.
async fn new_token() -> String {
    settle().await;
    settle().await;
    rand::random::<u64>().to_string()
}

async fn session_form(session: Session) -> String {
    let token = new_token().await;
    session.insert("token", &token).await.unwrap();
    token
}

async fn cookie_form(cookies: Cookies) -> String {
    let token = new_token().await;
    cookies.add(Cookie::new("token", token.clone()));
    token
}

async fn csrf_form(token: CsrfToken) -> (CsrfToken, String) {
    new_token().await;
    let text = token.authenticity_token().unwrap();
    (token, text)
}

fn forms() -> Router {
    Router::new()
        .route("/session", routing::get(session_form))
        .route("/cookie", routing::get(cookie_form))
        .route("/csrf", routing::get(csrf_form))
        .route("/about", routing::get(async || (Extension(Ttl(HOUR)), "about")))
}

/// Each crate around `app`, with the path of the form that uses it.
fn with_each_crate(app: Router) -> [(Router, &'static str); 4] {
    [
        (app.clone().layer(sessions()), "/session"),
        (app.clone().layer(AuthManagerLayerBuilder::new(People, sessions()).build()), "/session"),
        (app.clone().layer(CookieManagerLayer::new()), "/cookie"),
        (app.layer(CsrfLayer::new(CsrfConfig::default())), "/csrf"),
    ]
}

fn cookie_of(reply: &Reply) -> &str {
    reply.header("set-cookie").expect("a cookie").split(';').next().unwrap()
}

async fn assert_each_visitor_has_their_own(app: &Router, form: &str) {
    let mut visitors = replies(start(app, copies(3, form)).await).await;
    visitors.extend([send(app, get(form)).await, send(app, get(form)).await]);
    for (index, one) in visitors.iter().enumerate() {
        for other in &visitors[..index] {
            assert!(one.text() != other.text() && cookie_of(one) != cookie_of(other), "{one:?} {other:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn with_the_crates_outside_no_visitor_gets_what_was_made_for_another() {
    for (app, form) in with_each_crate(forms().layer(hourly())) {
        assert_each_visitor_has_their_own(&app, form).await;
        assert_eq!(send(&app, get(form)).await.reason(), Some(Reason::Personal));
    }
}

#[tokio::test(start_paused = true)]
async fn with_the_cache_outermost_forms_are_personal_and_other_pages_are_hits() {
    for cache in [hourly, CacheLayer::public] {
        for (app, form) in with_each_crate(forms()) {
            let app = app.layer(cache());
            assert_each_visitor_has_their_own(&app, form).await;
            for served in [Miss, Hit] {
                assert_eq!(send(&app, get("/about")).await.served(), served, "{form}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn with_their_extensions_ignored_other_pages_are_hits_and_a_form_fails_loudly() {
    for index in 0..4 {
        let cache = hourly().ignore_extension::<Session>().ignore_extension::<Cookies>();
        let cache = cache.ignore_extension::<AuthSession<People>>().ignore_extension::<CsrfToken>();
        let (app, form) = &with_each_crate(forms().layer(cache))[index];
        for served in [Miss, Hit] {
            assert_eq!(send(app, get("/about")).await.served(), served, "{form}");
        }
        assert_eq!(send(app, get(form)).await.status, 500);
    }
}

fn with_login(pages: Router) -> Router {
    let login = async |auth: AuthSession<People>, Path(name): Path<String>| auth.login(&Person(name)).await.unwrap();
    let logout = async |auth: AuthSession<People>| drop(auth.logout().await.unwrap());
    let pages = pages.route("/login/{name}", routing::get(login)).route("/logout", routing::get(logout));
    pages.layer(AuthManagerLayerBuilder::new(People, sessions()).build())
}

async fn greet(auth: AuthSession<People>) -> String {
    auth.user().await.map_or("stranger".into(), |person| person.0)
}

#[tokio::test(start_paused = true)]
async fn under_ignore_credentials_nobody_is_greeted_as_the_first_user() {
    let app = with_login(Router::new().route("/", routing::get(greet).route_layer(hourly().ignore_credentials())));
    for name in ["ann", "bob"] {
        let login = send(&app, get(&format!("/login/{name}"))).await;
        assert_eq!(send(&app, get_with("/", "cookie", cookie_of(&login))).await.text(), name);
    }
    assert_eq!(send(&app, get("/")).await.text(), "stranger");
}

#[tokio::test(start_paused = true)]
async fn keyed_by_a_verified_user_the_old_cookie_gets_nothing_after_signing_out() {
    let verify = async |auth: AuthSession<People>, mut request: Request| {
        request.extensions_mut().insert(auth.user().await);
        request
    };
    let cache = CacheLayer::per_user(|extensions| Some(extensions.get::<Option<Person>>()?.as_ref()?.id())).ttl(HOUR);
    let app = with_login(Router::new().route("/", routing::get(greet).route_layer((map_request(verify), cache))));
    let login = send(&app, get("/login/ann")).await;
    let visit = async |uri: &str| send(&app, get_with(uri, "cookie", cookie_of(&login))).await;
    assert_eq!([visit("/").await.served(), visit("/").await.served()], [Miss, Hit]);
    visit("/logout").await;
    let after = visit("/").await;
    assert_eq!((after.served(), after.text()), (Bypass, "stranger"));
}

#[tokio::test(start_paused = true)]
async fn a_route_with_its_own_cache_under_a_sites_cache_is_no_mistake_until_both_would_store() {
    let (logs, mine) = (Logs::capture(), CacheLayer::per_user(|extensions| extensions.get::<u32>().copied()).ttl(HOUR));
    let app = Router::new()
        .route("/account", routing::get(async || "Sign in").route_layer(mine.clone()))
        .route("/both", routing::get(async || (Extension(Ttl(HOUR)), "Sign in")).route_layer(mine))
        .layer(CacheLayer::public());
    for (path, reason, errors) in [("/account", Reason::NoLifetime, 0), ("/both", Reason::LayerOrder, 1)] {
        assert_eq!((send(&app, get(path)).await.reason(), logs.lines_with("ERROR").len()), (Some(reason), errors));
    }
}
