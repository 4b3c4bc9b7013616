//! What a client uploads: the rows of a large `createDataFrame`, and Python modules.

use bytes::Bytes;
use headrace_plan::{Error, Result};

use crate::session::State;
use crate::wire::add_artifacts_request::{ArtifactChunk, Payload};
use crate::wire::add_artifacts_response::ArtifactSummary;

/// A session's uploads stay in the server's memory.
const MOST_BYTES: usize = 2 << 30;

/// One call's artifacts, as they arrive.
#[derive(Default)]
pub struct Upload {
    pub summaries: Vec<ArtifactSummary>,
    /// The name, the bytes so far and the chunks to come.
    open: Option<(String, Vec<u8>, i64)>,
}

impl Upload {
    pub fn receive(&mut self, payload: Payload, state: &mut State) -> Result<()> {
        match payload {
            Payload::Batch(batch) => batch.artifacts.into_iter().try_for_each(|artifact| {
                self.open = Some((artifact.name, Vec::new(), 1));
                self.add(artifact.data.unwrap_or_default(), state)
            }),
            Payload::BeginChunk(begin) => {
                self.open = Some((begin.name, Vec::new(), begin.num_chunks));
                self.add(begin.initial_chunk.unwrap_or_default(), state)
            }
            Payload::Chunk(chunk) => self.add(chunk, state),
        }
    }

    fn add(&mut self, chunk: ArtifactChunk, state: &mut State) -> Result<()> {
        let (name, mut bytes, chunks) = self.open.take().ok_or_else(|| Error::invalid("A chunk is of no artifact."))?;
        check_name(&name)?;
        if i64::from(crc32fast::hash(&chunk.data)) != chunk.crc {
            return Err(Error::failed(format!("The artifact `{name}` was damaged on its way.")));
        }
        bytes.extend_from_slice(&chunk.data);
        if bytes.len() + state.artifacts.values().map(Bytes::len).sum::<usize>() > MOST_BYTES {
            return Err(Error::unsupported(format!(
                "A session can upload at most {} GiB of rows and modules. Write the rows to files and read those.",
                MOST_BYTES >> 30
            )));
        }
        if chunks > 1 {
            self.open = Some((name, bytes, chunks - 1));
        } else {
            state.artifacts.insert(name.clone(), bytes.into());
            self.summaries.push(ArtifactSummary { name, is_crc_successful: true });
        }
        Ok(())
    }
}

fn check_name(name: &str) -> Result<()> {
    match name.split_once('/') {
        Some(("cache" | "pyfiles", file)) if !file.contains(['/', '\\', '\0']) && !matches!(file, "" | "." | "..") => {
            Ok(())
        }
        _ => Err(Error::unsupported(format!(
            "Headrace takes only Python modules as artifacts (pyfile=True), and `{name}` is not one. \
             Put other files where every node can read them."
        ))),
    }
}
