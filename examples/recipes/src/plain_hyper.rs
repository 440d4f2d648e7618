//! Cache a service that runs on hyper, with no axum.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use http_body_util::{BodyExt, Empty, Full};
use hyper::body::Incoming;
use hyper::{Request, Response};
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tower::{Layer, service_fn};
use tower_herd::CacheLayer;

async fn greet(request: Request<Incoming>) -> Result<Response<Full<Bytes>>, Infallible> {
    Ok(Response::new(format!("Hello from {}", request.uri().path()).into()))
}

async fn serve(listener: TcpListener) -> Result<()> {
    // Built once, outside the loop, so that all connections share one cache.
    let service = CacheLayer::public().ttl(Duration::from_mins(1)).layer(service_fn(greet));
    loop {
        let (stream, _) = listener.accept().await?;
        let service = TowerToHyperService::new(service.clone());
        tokio::spawn(async move {
            if let Err(error) = auto::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), service).await {
                eprintln!("a connection failed: {error}");
            }
        });
    }
}

#[tokio::main]
pub async fn main() -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/hyper", listener.local_addr()?);
    tokio::spawn(serve(listener));

    for status in ["herd; fwd=uri-miss; stored", "herd; hit"] {
        let response = Client::builder(TokioExecutor::new()).build_http::<Empty<Bytes>>().get(url.parse()?).await?;
        println!("GET {url} -> {:?}", response.headers()["cache-status"]);
        assert_eq!(response.headers()["cache-status"], status);
        assert_eq!(response.into_body().collect().await?.to_bytes(), "Hello from /hyper");
    }
    Ok(())
}
