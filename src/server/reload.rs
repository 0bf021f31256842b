//! Settings that are read again when their files change.

use std::{fs, path::PathBuf, sync::Arc, time::Duration};

use arc_swap::ArcSwap;

use crate::api::{Invalid, Within};

/// Contents are compared, since a Kubernetes Secret changes by a swap of links that file events miss.
const INTERVAL: Duration = Duration::from_secs(1);

/// Files, each with the flag that names it.
pub type Files = Vec<(&'static str, PathBuf)>;

pub struct Reloaded<T>(Arc<ArcSwap<T>>);

impl<T> Clone for Reloaded<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

fn contents(files: &Files) -> Result<Vec<Vec<u8>>, Invalid> {
    files.iter().map(|(flag, path)| fs::read(path).within(format_args!("{flag} {}", path.display()))).collect()
}

impl<T: Send + Sync + 'static> Reloaded<T> {
    /// The files must be right now. If they are wrong later, the last value that was right stays.
    pub fn start(
        files: Files,
        parse: impl Fn(&[Vec<u8>]) -> Result<T, Invalid> + Send + 'static,
    ) -> Result<Self, Invalid> {
        let mut seen = contents(&files);
        let value = Arc::new(ArcSwap::from_pointee(parse(&seen.clone()?)?));
        let shared = Arc::downgrade(&value);
        std::thread::spawn(move || {
            while let Some(value) = shared.upgrade() {
                std::thread::sleep(INTERVAL);
                let latest = contents(&files);
                if latest == seen {
                    continue;
                }
                seen = latest;
                match seen.clone().and_then(|contents| parse(&contents)) {
                    Ok(parsed) => {
                        value.store(Arc::new(parsed));
                        tracing::info!("reloaded {}", files[0].0);
                    }
                    Err(error) => tracing::error!("not reloaded, so the earlier setting holds: {error}"),
                }
            }
        });
        Ok(Self(value))
    }

    pub fn current(&self) -> Arc<T> {
        self.0.load_full()
    }
}
