//! The form in which the studio sends sample files.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use actix_web::{HttpRequest, web};
use futures_util::TryStreamExt;
use millrace_runtime::RequestError;
use serde::de::DeserializeOwned;
use tempfile::TempDir;

use super::studio::MAX_JSON_BYTES;
use super::{Problem, upload};
use crate::authoring::SampleFiles;

pub(super) const MAX_SAMPLE_BYTES: u64 = 1 << 30;
const MAX_FILES: usize = 100;

/// The part `request` is JSON. Each part `input` is a sample file, and each `lookup.SEGMENT` has a segment's rows.
pub(super) struct SampleForm<T> {
    pub(super) request: T,
    pub(super) files: SampleFiles,
    pub(super) scratch: Scratch,
}

/// The files are deleted when this is dropped.
pub(super) struct Scratch(TempDir);

impl Scratch {
    fn create(&self, directory: &str, name: &str) -> Result<(PathBuf, File), Problem> {
        let name = Path::new(name).file_name().ok_or_else(|| Problem::bad_request("each file needs a name"))?;
        let directory = self.0.path().join(directory);
        let path = directory.join(name);
        let file = fs::create_dir_all(&directory).and_then(|()| File::create_new(&path));
        Ok((path, file.map_err(|error| Problem::bad_request(format!("{name:?} cannot be stored: {error}")))?))
    }

    /// Messages then name each file as the user does.
    pub(super) fn hide_in(&self, error: RequestError) -> RequestError {
        let RequestError::BadBody(why) = error else { return error };
        let hidden = why.replace(&format!("{}/input/", self.0.path().display()), "");
        RequestError::BadBody(hidden.replace(&format!("{}/", self.0.path().display()), ""))
    }
}

impl<T: DeserializeOwned> SampleForm<T> {
    pub(super) async fn read(request: &HttpRequest, body: web::Payload) -> Result<Self, Problem> {
        let scratch = tempfile::Builder::new().prefix("millrace-").permissions(Permissions::from_mode(0o700)).tempdir();
        let scratch =
            Scratch(scratch.map_err(|error| Problem::unavailable(format!("cannot store the body: {error}")))?);
        let mut parts = upload::form(request, body, MAX_SAMPLE_BYTES)?;
        let mut files = SampleFiles::default();
        let mut request = None;
        while let Some(mut part) = parts.try_next().await.map_err(upload::unreadable_form)? {
            let name = part.name().unwrap_or_default().to_owned();
            let file_name = part.content_disposition().and_then(|it| it.get_filename()).unwrap_or_default();
            let file = match name.split_once('.') {
                _ if files.inputs.len() + files.lookups.len() == MAX_FILES => {
                    return Err(Problem::bad_request(format!("a form may have {MAX_FILES} files at most")));
                }
                None if name == "request" => {
                    let bytes = part.bytes(MAX_JSON_BYTES as usize).await;
                    let bytes = bytes.map_err(|_| Problem::bad_request("the part `request` is too long"))?;
                    request =
                        Some(upload::json(futures_util::stream::iter([bytes.map_err(upload::unreadable_form)])).await?);
                    continue;
                }
                None if name == "input" => {
                    let (path, file) = scratch.create(&name, file_name)?;
                    files.inputs.push(path);
                    file
                }
                Some(("lookup", segment)) if crate::cli::is_name(segment) => {
                    let (path, file) = scratch.create(&name, file_name)?;
                    files.lookups.push((segment.to_owned(), path));
                    file
                }
                _ => return Err(Problem::bad_request("a part is named request, input or lookup.SEGMENT")),
            };
            upload::spool(part.map_err(upload::unreadable_form), file).await?;
        }
        files.inputs.sort();
        Ok(Self {
            request: request.ok_or_else(|| Problem::bad_request("the part `request` is missing"))?,
            files,
            scratch,
        })
    }
}
