//! Every decision about caching.
//!
//! - Visitors with no session share whole pages, one copy for each language.
//! - A visitor with a session gets a page of their own, made from cached values.
//! - A page that reads a value is purged with it, so a new price needs one purge and no list of pages.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderValue, header};
use axum::middleware::{map_request, map_response, map_response_with_state};
use axum::response::Response;
use tower_herd::{FillConcurrencyLayer, Herd, Outcome, PurgeError, Ttl, Values};

use crate::database::{self, Database, Product};
use crate::error::Error;
use crate::language::Language;
use crate::price::Price;
use crate::visitor::SESSION_COOKIE;

/// Purges keep the copies current. This only bounds how long a change made behind the shop's back goes unseen.
const LIFETIME: Duration = Duration::from_hours(1);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);

/// The database as handlers see it: through the cache.
#[derive(Clone)]
pub struct Shop {
    database: Database,
    herd: Herd,
    /// `None` is cached too, so that a dead link does not reach the database every time.
    products: Values<u32, Option<Product>>,
    /// Only ids, so that a new price leaves the searches cached.
    searches: Values<String, Vec<u32>>,
}

impl Shop {
    pub fn new(database: Database) -> Self {
        // One connection is left over, so that a cold cache cannot keep a write waiting.
        let herd = Herd::new().fill_limit(FillConcurrencyLayer::new(database::CONNECTIONS as usize - 1));
        let products = herd.values("product").ttl(LIFETIME);
        let searches = herd.values("search").ttl(LIFETIME);
        Self { database, herd, products, searches }
    }

    pub async fn product(&self, id: u32) -> Result<Product, Error> {
        let database = self.database.clone();
        let found = self.products.get_or_fill(id, move || async move { database.product(id).await }).await?;
        Arc::unwrap_or_clone(found).ok_or(Error::NotFound)
    }

    pub async fn search(&self, text: &str) -> Result<Vec<Product>, Error> {
        let (database, text) = (self.database.clone(), text.trim().to_lowercase());
        let ids = self.searches.get_or_fill(text.clone(), move || async move { database.search(&text).await }).await?;
        self.products(&ids).await
    }

    pub async fn products(&self, ids: &[u32]) -> Result<Vec<Product>, Error> {
        let mut products = Vec::new();
        for &id in ids {
            products.push(self.product(id).await?);
        }
        Ok(products)
    }

    pub async fn set_price(&self, id: u32, price: Price) -> Result<(), Error> {
        if !self.database.set_price(id, price).await? {
            return Err(Error::NotFound);
        }
        // After the commit: a fill between an earlier purge and the commit would keep the old price.
        Ok(self.products.purge(id).await?)
    }

    /// Lets writes whose clients have left reach their purges. With Redis, other replicas depend on it.
    pub async fn flush(&self) -> Result<(), PurgeError> {
        self.herd.handle().flush(FLUSH_TIMEOUT).await
    }

    /// Caches `pages`, which must have their session layer already: from outside it, the cache sees
    /// each `Set-Cookie`. The layer has no `ttl`, so it keeps only the routes that are [`shared`].
    pub fn cache_pages(&self, pages: Router<Self>, session_forms: Router<Self>) -> Router<Self> {
        let cache = (self.herd.public().name("pages"))
            // All other cookies, such as those of analytics, are taken off the request that fills.
            .session_cookies([SESSION_COOKIE])
            .ignore_tracking_params()
            // Two copies, where `Accept-Language` would make one for each way to spell a preference.
            // htmx's fragments need no setting: its headers are in the key.
            .key_with(|request| request.extensions.get::<Language>().map(|language| language.code()));
        // A write through the layer purges the page that it redirects to. Signing in and out change no
        // shared page and lead to the front page, so they go around it.
        let site = pages.layer(cache).layer(map_request(forget_address)).merge(session_forms);
        site.layer(map_response_with_state(self.clone(), tell_the_browser))
    }

    /// Caches files that are the same for everyone, signed in or not.
    pub fn cache_assets(&self, assets: Router<Self>) -> Router<Self> {
        let cache = self.herd.public().name("assets").ttl(LIFETIME).ignore_credentials().ignore_extension::<Language>();
        assets.layer(cache.generate_etag())
    }
}

/// Lets visitors with no session share the pages of `routes`.
pub fn shared(routes: Router<Shop>) -> Router<Shop> {
    routes.layer(map_response(async |mut response: Response| {
        if response.status().is_success() {
            response.extensions_mut().insert(Ttl(LIFETIME));
        }
        response
    }))
}

/// No handler reads the visitor's address, and with it in the key each campaign link would have its own fragments.
async fn forget_address(mut request: Request) -> Request {
    request.headers_mut().remove("hx-current-url");
    request
}

/// Runs outside the cache, so nothing that it adds is stored.
async fn tell_the_browser(State(shop): State<Shop>, mut response: Response) -> Response {
    // A stored body cannot say that it is a hit. `Server-Timing` is the header that a page's script may read.
    let served = Outcome::of(&response).map_or("none", |outcome| outcome.served().as_str());
    let timing = format!("cache;desc={served}, queries;desc={}", shop.database.queries());
    let headers = response.headers_mut();
    headers.insert("server-timing", HeaderValue::try_from(timing).expect("words and digits"));
    // No purge reaches a browser or a CDN, so they must ask each time.
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("private, no-cache"));
    // The Back button does not ask, and would show a fragment in place of the page at its URL.
    headers.append(header::VARY, HeaderValue::from_static("hx-request"));
    response
}
