//! Work on the store of a ResourceManager that does not run.

use std::path::PathBuf;

use ryarn_process::home::create_private_dir;

use super::start::candidate_addresses;
use super::{Builder, STORE_FILE};
use crate::store::{EmbeddedStore, Records, Store};
use crate::transfer::{self, Transfer};
use crate::uploads::Uploads;
use crate::zookeeper::{self, Settings};

impl Builder {
    /// Internal: `ryarn rmadmin export`.
    #[doc(hidden)]
    pub async fn export(self, file: PathBuf) -> anyhow::Result<Transfer> {
        let (settings, folder) = (self.configure()?.1, self.state_dir.clone());
        anyhow::ensure!(
            settings.zookeeper.is_some() || folder.join(STORE_FILE).exists(),
            "there is no state in {}; name its place with --state-dir or --zookeeper",
            folder.display()
        );
        self.with_store(move |store| {
            transfer::export(&mut Records::open(store)?, &Uploads::open(&settings, &folder)?, &file)
        })
        .await
    }

    /// Internal: `ryarn rmadmin import`.
    #[doc(hidden)]
    pub async fn import(self, file: PathBuf, replace: bool) -> anyhow::Result<Transfer> {
        let (settings, folder) = (self.configure()?.1, self.state_dir.clone());
        self.with_store(move |store| {
            let (mut records, uploads) =
                (Records::open(store)?, Uploads::open(&settings, &folder)?);
            transfer::import(&mut records, &uploads, &file, replace.then_some(&folder))
        })
        .await
    }

    /// Runs `work` off the runtime's thread, as the only user of the store that this
    /// ResourceManager would use. It fails while one runs there.
    async fn with_store<T: Send + 'static>(
        &self,
        work: impl FnOnce(Box<dyn Store>) -> anyhow::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        create_private_dir(&self.state_dir)?;
        let file = self.state_dir.join(STORE_FILE);
        let (config, settings) = self.configure()?;
        let addresses = candidate_addresses(&settings);
        match Settings::read(&config, &settings, &self.state_dir, addresses)? {
            Some(zookeeper) => zookeeper::with_store(&zookeeper, work).await,
            None => {
                tokio::task::spawn_blocking(move || work(Box::new(EmbeddedStore::open(&file)?)))
                    .await?
            }
        }
    }
}
