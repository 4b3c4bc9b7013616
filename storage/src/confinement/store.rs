//! A store that asks the rule before each request, for libraries that find paths on their own, as delta-rs does.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, future};
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, PutMultipartOptions,
    PutOptions, PutPayload, PutResult, RenameOptions, Result,
};

use crate::location::Location;

/// `bucket` is any location in `store`.
pub(crate) fn confine(store: Arc<dyn ObjectStore>, bucket: Location) -> Arc<dyn ObjectStore> {
    if super::ENFORCED.get().is_some() { Arc::new(Confined { store, bucket }) } else { store }
}

#[derive(Debug, Clone)]
struct Confined {
    store: Arc<dyn ObjectStore>,
    bucket: Location,
}

impl Confined {
    fn check(&self, path: &Path) -> Result<()> {
        super::check(&self.bucket.with_path(path.clone()))
            .map_err(|refusal| object_store::Error::Generic { store: "confined", source: Box::new(refusal) })
    }

    fn check_prefix(&self, prefix: Option<&Path>) -> Result<()> {
        self.check(prefix.unwrap_or(&Path::ROOT))
    }
}

impl fmt::Display for Confined {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.store.fmt(f)
    }
}

#[async_trait]
impl ObjectStore for Confined {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        self.check(path)?;
        self.store.put_opts(path, payload, options).await
    }

    async fn put_multipart_opts(&self, path: &Path, options: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        self.check(path)?;
        self.store.put_multipart_opts(path, options).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.check(path)?;
        self.store.get_opts(path, options).await
    }

    async fn get_ranges(&self, path: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.check(path)?;
        self.store.get_ranges(path, ranges).await
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let this = self.clone();
        self.store.delete_stream(paths.map(move |path| path.and_then(|path| this.check(&path).map(|()| path))).boxed())
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.check_prefix(prefix).map_or_else(refused, |()| self.store.list(prefix))
    }

    fn list_with_offset(&self, prefix: Option<&Path>, offset: &Path) -> BoxStream<'static, Result<ObjectMeta>> {
        self.check_prefix(prefix).map_or_else(refused, |()| self.store.list_with_offset(prefix, offset))
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.check_prefix(prefix)?;
        self.store.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.check(from).and(self.check(to))?;
        self.store.copy_opts(from, to, options).await
    }

    async fn rename_opts(&self, from: &Path, to: &Path, options: RenameOptions) -> Result<()> {
        self.check(from).and(self.check(to))?;
        self.store.rename_opts(from, to, options).await
    }
}

fn refused(error: object_store::Error) -> BoxStream<'static, Result<ObjectMeta>> {
    stream::once(future::err(error)).boxed()
}
