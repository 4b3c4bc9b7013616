//! What a table demands of its writers.

use headrace_plan::{Error, Result};
use serde::{Deserialize, Serialize};

pub(super) const CHECK_CONSTRAINTS: &str = "checkConstraints";
pub(super) const TIMESTAMP_NTZ: &str = "timestampNtz";

/// The features that each numbered writer version adds.
const NUMBERED: [(u32, &str); 7] = [
    (2, "appendOnly"),
    (2, "invariants"),
    (3, CHECK_CONSTRAINTS),
    (4, "changeDataFeed"),
    (4, "generatedColumns"),
    (5, "columnMapping"),
    (6, "identityColumns"),
];
/// With [`NUMBERED`], whose use [`Definition`](super::Definition) checks, these are all that we write.
const HONOURED: [&str; 5] = [TIMESTAMP_NTZ, "deletionVectors", "vacuumProtocolCheck", "domainMetadata", "variantType"];
const READER_FEATURES_VERSION: u32 = 3;
const WRITER_FEATURES_VERSION: u32 = 7;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Protocol {
    min_reader_version: u32,
    min_writer_version: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    reader_features: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    writer_features: Option<Vec<String>>,
}

impl Default for Protocol {
    fn default() -> Self {
        Self { min_reader_version: 1, min_writer_version: 2, reader_features: None, writer_features: None }
    }
}

impl Protocol {
    pub(super) fn check(&self) -> Result<()> {
        if self.min_writer_version > WRITER_FEATURES_VERSION {
            return Err(unsupported_feature(&format!("writer version {}", self.min_writer_version)));
        }
        let is_known = |name: &str| HONOURED.contains(&name) || NUMBERED.iter().any(|(_, known)| *known == name);
        self.writer_features
            .iter()
            .flatten()
            .find(|name| !is_known(name))
            .map_or(Ok(()), |name| Err(unsupported_feature(name)))
    }

    /// Raises the protocol as little as `feature` needs.
    pub(super) fn require(&mut self, feature: &str) {
        let version = NUMBERED.iter().find(|(_, name)| *name == feature).map(|(version, _)| *version);
        if let (Some(version), None) = (version, &self.writer_features) {
            self.min_writer_version = self.min_writer_version.max(version);
            return;
        }
        let implied = NUMBERED.iter().filter(|(version, _)| *version <= self.min_writer_version);
        let implied = implied.map(|(_, name)| (*name).to_owned()).collect();
        add(self.writer_features.get_or_insert(implied), feature);
        self.min_writer_version = WRITER_FEATURES_VERSION;
        if feature == TIMESTAMP_NTZ {
            let implied = (self.min_reader_version == 2).then(|| "columnMapping".to_owned());
            add(self.reader_features.get_or_insert(implied.into_iter().collect()), feature);
            self.min_reader_version = READER_FEATURES_VERSION;
        }
    }
}

fn add(features: &mut Vec<String>, feature: &str) {
    if !features.iter().any(|known| known == feature) {
        features.push(feature.to_owned());
    }
}

pub(super) fn unsupported_feature(name: &str) -> Error {
    Error::unsupported(format!("Headrace cannot write Delta tables that use `{name}`."))
        .with_class("DELTA_UNSUPPORTED_FEATURES_FOR_WRITE")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn raising_keeps_the_features_of_the_old_version() {
        let mut protocol = Protocol::default();
        protocol.require(CHECK_CONSTRAINTS);
        assert_eq!(json!(protocol), json!({"minReaderVersion": 1, "minWriterVersion": 3}));
        protocol.require(TIMESTAMP_NTZ);
        let features = ["appendOnly", "invariants", "checkConstraints", "timestampNtz"];
        assert_eq!(
            json!(protocol),
            json!({
                "minReaderVersion": 3,
                "minWriterVersion": 7,
                "readerFeatures": ["timestampNtz"],
                "writerFeatures": features,
            })
        );
        protocol.require("rowTracking");
        assert!(protocol.check().unwrap_err().message.contains("`rowTracking`"));
    }
}
