//! A written file as a manifest lists it.

use std::collections::HashMap;

use headrace_plan::{Error, Result};
use headrace_storage::write::{ChunkSummary, WrittenFile};
use iceberg::spec::{DataContentType, DataFile, DataFileBuilder, DataFileFormat, Datum, Literal, Struct, Transform};
use itertools::Itertools;

use crate::table::IcebergTable;
use crate::{schema, values};

const METRICS: &str = "write.metadata.metrics";

impl IcebergTable {
    /// In the table's own spelling, which other readers may depend on.
    pub(super) fn data_folder(&self) -> String {
        match self.property("write.data.path") {
            Some(folder) => folder.trim_end_matches('/').to_owned(),
            None => format!("{}/data", self.metadata.location()),
        }
    }

    pub(super) fn listed(&self, written: &WrittenFile) -> Result<DataFile> {
        let chunks: Vec<ChunkSummary> =
            serde_json::from_str(written.statistics.as_deref().unwrap_or("[]")).map_err(Error::internal)?;
        let [mut sizes, mut counts, mut nulls] = [(); 3].map(|()| HashMap::new());
        let [mut least, mut greatest] = [(); 2].map(|()| HashMap::new());
        for (id, chunks) in chunks.into_iter().into_group_map_by(|chunk| chunk.field_id) {
            sizes.insert(id, chunks.iter().map(|chunk| chunk.bytes).sum::<u64>());
            let mode = self.metrics_mode(id);
            if mode != "none" {
                counts.insert(id, chunks.iter().map(|chunk| chunk.values).sum());
                nulls.extend(chunks.iter().map(|chunk| chunk.nulls).sum::<Option<u64>>().map(|count| (id, count)));
            }
            if let Some((low, high)) = self.bounds_of(id, &chunks).filter(|_| mode != "none" && mode != "counts") {
                least.insert(id, low);
                greatest.insert(id, high);
            }
        }
        DataFileBuilder::default()
            .content(DataContentType::Data)
            .file_path(format!("{}/{}", self.data_folder(), written.path))
            .file_format(DataFileFormat::Parquet)
            .partition_spec_id(self.metadata.default_partition_spec_id())
            .partition(self.partition_of_written(written)?)
            .record_count(written.rows)
            .file_size_in_bytes(written.size)
            .column_sizes(sizes)
            .value_counts(counts)
            .null_value_counts(nulls)
            .lower_bounds(least)
            .upper_bounds(greatest)
            .build()
            .map_err(Error::internal)
    }

    fn metrics_mode(&self, id: i32) -> String {
        let own = self.schema.name_by_field_id(id).and_then(|name| self.property(&format!("{METRICS}.column.{name}")));
        own.or(self.property(&format!("{METRICS}.default"))).unwrap_or_default().trim().to_lowercase()
    }

    fn bounds_of(&self, id: i32, chunks: &[ChunkSummary]) -> Option<(Datum, Datum)> {
        let own = self.schema.field_by_id(id)?.field_type.as_primitive_type()?;
        let datum = |bytes: &[u8]| Datum::try_from_bytes(bytes, own.clone()).ok().filter(|datum| !datum.is_nan());
        let with_values = chunks.iter().filter(|chunk| chunk.nulls != Some(chunk.values));
        let each = with_values.map(|chunk| chunk.bounds.as_ref().and_then(|(low, high)| datum(low).zip(datum(high))));
        let outer = |all: (Datum, Datum), one: (Datum, Datum)| {
            (if one.0 < all.0 { one.0 } else { all.0 }, if one.1 > all.1 { one.1 } else { all.1 })
        };
        each.collect::<Option<Vec<_>>>()?.into_iter().reduce(outer)
    }

    fn partition_of_written(&self, written: &WrittenFile) -> Result<Struct> {
        let mut texts = written.partition_values.iter();
        let types = self.metadata.default_partition_type().fields();
        let fields = self.metadata.default_partition_spec().fields().iter().zip(types);
        fields
            .map(|(field, own)| {
                let text =
                    if field.transform == Transform::Void { None } else { texts.next().and_then(Option::as_ref) };
                let value = |text: &String| values::from_text(text, &schema::field(own)?.data_type);
                Ok(text.map(value).transpose()?.map(Literal::Primitive))
            })
            .collect()
    }
}
