//! Switch the cache off in every pod with one `kubectl` command, and no restart.
//!
//! ```text
//! kubectl patch configmap shop -p '{"data":{"cache":"off"}}'
//! ```
//!
//! Mount the ConfigMap as a folder: a `subPath` mount is never updated. Given a file as its
//! argument, this recipe only says how it reads that file.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use axum::Router;
use axum::routing::get;
use tokio::time::{sleep, timeout};
use tower_herd::{CacheLayer, Handle, Served};

use crate::client::read;

async fn read_switch(file: &Path) -> Result<bool> {
    let bytes = tokio::fs::read(file).await.with_context(|| format!("cannot read {}", file.display()))?;
    let (text, _, _) = encoding_rs::UTF_8.decode(&bytes);
    match text.trim().to_lowercase().as_str() {
        "on" | "true" => Ok(true),
        "off" | "false" => Ok(false),
        _ => bail!("{} holds {:?}, and must hold on, off, true or false", file.display(), text.trim()),
    }
}

/// Applies the file now, so that a new pod never serves from a cache that is meant to be off, and
/// then follows it. A file that goes wrong later leaves the switch as it is, and is logged once.
async fn follow_switch(file: PathBuf, cache: Handle, period: Duration) -> Result<()> {
    let switch = move |is_on: bool| if is_on { cache.enable() } else { cache.disable() };
    let mut last = Ok(read_switch(&file).await?);
    last.iter().copied().for_each(&switch);
    // Kubernetes swaps a link to the file's folder, which a watch on the file itself would miss.
    tokio::spawn(async move {
        loop {
            sleep(period).await;
            let now = read_switch(&file).await.map_err(|error| format!("{error:#}"));
            match &now {
                _ if now == last => {}
                Ok(is_on) => switch(*is_on),
                Err(error) => eprintln!("the cache switch stays as it is: {error}"),
            }
            last = now;
        }
    });
    Ok(())
}

#[tokio::main]
pub async fn main() -> Result<()> {
    if let Some(file) = std::env::args_os().nth(2) {
        println!("the cache is {}", if read_switch(file.as_ref()).await? { "on" } else { "off" });
        return Ok(());
    }
    let mount = tempfile::tempdir()?;
    publish(mount.path(), "on\n")?;
    symlink("..data/cache", mount.path().join("cache"))?;

    let cache = CacheLayer::public().ttl(Duration::from_hours(1));
    let handle = cache.handle(); // `Handle::group` makes one switch of several layers
    follow_switch(mount.path().join("cache"), handle.clone(), Duration::from_millis(100)).await?;
    let app = Router::new().route("/rates", get(async || "1.08").route_layer(cache));

    assert_eq!(read(&app, "/rates").await?.0, Served::Miss);
    for (text, served) in [("Off\r\n", Served::Bypass), ("on", Served::Hit)] {
        publish(mount.path(), text)?;
        let noticed = async {
            while handle.is_enabled() != (served == Served::Hit) {
                sleep(Duration::from_millis(10)).await;
            }
        };
        timeout(Duration::from_mins(1), noticed).await?;
        assert_eq!(read(&app, "/rates").await?.0, served);
    }
    Ok(())
}

/// Updates a mounted ConfigMap as the kubelet does.
fn publish(mount: &Path, text: &str) -> Result<()> {
    let revision = tempfile::tempdir_in(mount)?.keep();
    std::fs::write(revision.join("cache"), text)?;
    symlink(revision, mount.join("..data_tmp"))?;
    Ok(std::fs::rename(mount.join("..data_tmp"), mount.join("..data"))?)
}
