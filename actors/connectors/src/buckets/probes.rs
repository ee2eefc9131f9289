//! What `check --connect` tries with a bucket.

use object_store::{GetOptions, ObjectStoreExt};

use super::{Client, Provider};
use crate::api::Probe;
use crate::fault::DynError;
use crate::net::{block_on, within};

pub(super) fn probe_reading(provider: &impl Provider) -> Probe {
    let location = provider.location();
    let attempt = async {
        let client = provider.client()?;
        let page = client.page(&location.folder(), None).await?;
        let Some(object) = page.objects.iter().find(|object| object.size > 0) else {
            return Ok("it can be listed, and has no object to read");
        };
        let options = GetOptions { head: true, ..GetOptions::default() };
        client.store().get_opts(&object.key.as_str().into(), options).await?;
        Ok::<_, DynError>("it can be listed and read")
    };
    Probe::new(location, block_on(within(location.timeout, attempt)))
}

/// It begins an upload and gives it up, so no object appears and no right to delete is needed.
pub fn probe_writing(provider: &impl Provider) -> Probe {
    let location = provider.location();
    let attempt = async {
        let client = provider.client()?;
        let key = location.key(".millrace-check");
        match client.store().head(&key).await {
            Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
            Err(error) => return Err(DynError::from(error)),
        }
        let mut upload = client.store().put_multipart(&key).await?;
        let put = upload.put_part(vec![0].into()).await;
        let _ = upload.abort().await;
        Ok(put.map(|()| "it can be read and written")?)
    };
    Probe::new(location, block_on(within(location.timeout, attempt)))
}
